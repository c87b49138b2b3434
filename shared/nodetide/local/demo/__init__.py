"""`make demo`: jobs get their VMs and release them, starting from nothing and leaving nothing.

`run` picks a flow for the scheduler, and cleans up after it. The flows run real commands through `stage`.
"""
