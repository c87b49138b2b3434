"""Answers to an admin's questions, from what is stored.

Each reconcile writes a `summary`, from which `status`, `costs`, `gauges` and `alerts` work without reading node rows.
`queries` and `why` do read them, and `history` and `logs` hold what outlasts a VM.
"""
