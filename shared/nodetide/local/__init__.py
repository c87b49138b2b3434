"""The whole product on one machine, with no Azure account.

`stack` starts Azurite, the `runner` for the function app, and the `stand_in` for Azure. `private_slurm` and
`private_cell` run real schedulers beside them. `provision` fetches all those programs, and `demo` shows them at work.
"""
