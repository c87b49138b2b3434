"""What the HTTP API takes and gives. These shapes are public, so fields are only ever added.

`views`, `status` and `reports` are for admins, and `head_views` and `layout` for head nodes.
"""
