"""Whether a node may have a machine, and of which size, zone and priority.

`offerings` lists a pool's choices, and `fallback` takes the first that `admission` allows and `back_off` has not ruled
out. `job_fit` checks a whole job first, against the limits and `quotas`. `breaker` stops a pool that keeps failing to
boot, `pool_size` keeps `min` and `max`, and `mix` is for pools that count slots.
"""
