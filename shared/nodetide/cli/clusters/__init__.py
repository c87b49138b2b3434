"""Commands on a cluster and its file.

`validate` reads the file for all of them. `cluster` and `admin` change a live cluster through the API, while `prices`
and `replay` need only the file.
"""
