"""Slurm's jobs, for their cost, their budgets, and why they wait.

`commands` reads them. Each round of the `watcher` gives their `runs` to the meter, and has `waits` write each cause
where its user can see it. `over_budget` stops a job that Slurm has placed before any round saw it. `why` is what a user
runs, and needs only Slurm's commands.
"""
