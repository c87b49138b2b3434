"""A model of Azure Compute, written from its documentation.

Start at `cloud`, which joins `virtual_machines` and `scale_sets`. `vm_request` and `set_request` refuse what Azure
would, and `faults` holds what is wrong at present. `local.stand_in` serves this model over HTTP.
"""
