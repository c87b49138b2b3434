"""Commands that need no Azure account: the local stack, its faults, the demo and the simulation.

The work is in `nodetide.local` and `nodetide.sim`.
"""
