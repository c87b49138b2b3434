"""What Azure's answers mean.

`errors` maps each code to what it rules out, and `root_cause` digs that code out of pasted text. `rate_limits` counts
Azure's token buckets.
"""
