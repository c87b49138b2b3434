"""One step on one cluster: load, decide, commit, act.

Start at `executor`. It has `store` commit each decision, and only then carries out the decision's actions through
`launching`, `deleting` and `sending`. `index` hands a reconcile its nodes, `maintenance` looks at whole pools, and
`hosts` keeps the host list. `ledger_check` and `retention` are the scan's housekeeping.
"""
