"""What Grid Engine's service and the provider for Symphony and LSF ask of the API.

They read the `overview` to decide what they need, and then borrow machines through `lending`. Both read nodes through
`polled_nodes`. Slurm uses none of this: it sends events, which arrive in `control.triggers`.
"""
