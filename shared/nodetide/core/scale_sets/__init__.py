"""Launching many machines with one call, as a Flexible scale set.

`bulk` chooses the machines, `launch` pairs them with the set's instances, and `teardown` decides when the set may be
deleted. Once it has its instance, a machine follows `core.machines` like any other.
"""
