"""One machine, from its record to its deletion.

`lifecycle` has the states and their legal moves. A machine is created in `launch`, and becomes ready through `agents`
and `registration`. `timeouts` decides when an idle or slow one is given up, `release` drains it and decides when it is
safe to delete, and `observe` follows what Azure says of it. `leftovers` is for what outlives its record.
"""
