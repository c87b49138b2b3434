"""One step on one cluster: load, decide, commit, act.

Start at `executor`. It has `store` commit each decision, and only then carries out the decision's actions through
`launching`, `deleting` and `sending`. `ledger_check` and `retention` are the timers' housekeeping.
"""
