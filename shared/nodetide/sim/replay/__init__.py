"""`nodetide replay`: a job log, a backfilling scheduler, and the real rules on a virtual clock.

`runs` feeds the jobs of `traces` to the `scheduler`, which gets its nodes from the `fleet`.
"""
