"""The cluster file.

`cluster` and `setup` define its keys, and their descriptions are the source of docs/reference/cluster-keys.md.
`cluster_file` reads a file through `yaml_file` and `attachments`. The two `_checks` files find errors that span keys.
"""
