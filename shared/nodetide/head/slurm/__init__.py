"""Slurm: its configuration lines, its hooks, and what the service does with it.

`config` keeps its lines, and `setup` the `scripts`. Slurm then calls the `hooks` when it wants a node started, or one
has been idle for SuspendTime. `scheduler` is the service's round: it sends a `snapshot`, and carries out the reply.
`jobs`, `deferred`, `no_requeue` and `prolog` look after jobs that wait for nodes. `queue` watches all jobs, for
their cost and for why they wait.
"""
