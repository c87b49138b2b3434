"""Which nodes need attention, so that nothing but the scan has to read every node's row.

`entries` says what one node waits for, and until when. `filing` keeps that in the index, and `selection` picks from it
the nodes for a reconcile or a snapshot to read.
"""
