"""What travels on the queues.

A head node sends `events` and receives `replies`, both through `signing`. The function app sends `work` to itself, and
marks what it sends a second time as `retried`.
"""
