"""The function app's work: load rows, ask `core` what to do, commit the result, and then act on it.

A message, a timer or an agent's call arrives in `triggers`, and an admin's in `api`. Both use `engine` for the
load-decide-commit step, and that calls Azure through `cloud`. All I/O goes through the interfaces in `ports`.
"""
