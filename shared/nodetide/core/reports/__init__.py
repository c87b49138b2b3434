"""What to tell an admin, worked out from the records.

`summary` counts nodes and `usage` their time. `problems` turns a summary into the list that `status` shows, and
`alarms` finds what has lasted too long.
"""
