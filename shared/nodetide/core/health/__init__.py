"""Running machines that should be replaced.

`unhealthy` is for those that fail a check, and `drift` for those that a changed cluster file has outdated. Both leave
the draining and deleting to `core.machines.release`.
"""
