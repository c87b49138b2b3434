"""Commands on nodes and requests.

`scaling` and `orphans` change them. `listing`, `why`, `explain` and `ssh_and_logs` only look.
"""
