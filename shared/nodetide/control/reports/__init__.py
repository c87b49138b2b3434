"""Answers to an admin's questions, from what is stored.

Each scan writes a `summary`. With that and the index, `status`, `costs`, `gauges` and `alerts` need not read a large
cluster's node rows. `queries` and `why` do read them. `history` and `logs` hold what outlasts a VM, until `pruning`.
"""
