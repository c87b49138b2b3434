"""Grid Engine: the service reads the waiting jobs, asks for their nodes, and adds and removes the exec hosts.

Start at `scheduler`, which is one round. `listings` reads the cell, `planning` and `packing` work out the nodes that
are needed, and `membership` decides when a host is added, and when an idle one goes.
"""
