"""Jobs, as the head services report them.

`usage` stores the node time that they have used, and `budgets` counts it against the cluster file. `queue` keeps the
jobs that have not ended, for `why`.
"""
