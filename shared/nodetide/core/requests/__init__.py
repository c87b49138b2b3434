"""A request for nodes, from its arrival to its outcome.

`admit` reserves its capacity, `progress` gives its nodes their machines, and `outcome` ends it. `shares` splits it
among sizes, and `admin` has the commands that pause or cancel it.
"""
