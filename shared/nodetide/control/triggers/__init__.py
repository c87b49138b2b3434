"""Everything but an admin that makes the function app run.

`events` takes a head node's messages, `agents` and `bootstrap` a VM's calls, and `timers` the clock. Each leaves what
it cannot finish to the reconcile in `work`. A message that fails goes to `retries`, and one that is refused to
`poison_messages`.
"""
