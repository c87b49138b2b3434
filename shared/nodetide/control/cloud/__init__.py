"""Talking to Azure about a cluster's VMs.

Every call goes through `calls`, within the budget of `rate_limits`. `vm_spec` says what to create. `observe` and
`watch` find out what exists, and `scale_sets` and `garbage` tidy up after it, in each of the `groups`.
"""
