"""Every decision, as pure functions with no I/O, clock or randomness.

Start at `decide`. It takes the stored `state` and one of the `facts`, and returns the changed rows and the `actions`
to carry out. It hands each fact to the folder for its subject. When a VM is deleted is decided in `machines`,
and what holds that back after an outage in `recovery`.
"""
