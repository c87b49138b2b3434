"""What a scheduler's word means for our records.

`snapshots` compares its view of the nodes with ours, and gives its head node orders. `lending` and `name_reuse` are for
schedulers that run jobs on a machine without telling us, and `machine_views` is what those are told.
"""
