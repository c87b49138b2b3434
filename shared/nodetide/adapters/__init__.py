"""The interfaces of `control.ports`, implemented on Azure's SDKs. No other folder imports those SDKs.

`wiring` puts them together from the function app's `settings`. Storage is in `tables`, the two transports are in
`service_bus` and `storage_queues`, and VMs are in `compute`. `management` is for an admin's commands.
"""
