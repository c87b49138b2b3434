"""What an admin's calls do, once `control.api` has checked who is calling.

`clusters` applies and deletes cluster files, and `commands` acts on nodes. `backups`, `orphans` and `dead_letters` are
for recovery after something was lost.
"""
