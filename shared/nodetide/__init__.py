"""A serverless autoscaler for batch clusters on Azure.

`model` has the data and `core` the rules. `control` runs those rules in the function app, and reaches Azure through
`adapters`. `head` runs on a head node and `node` on a VM. `cli`, `deploy` and `doctor` are an admin's tools. `sim` and
`local` stand in for Azure. docs/internals/architecture.md says how they work together.
"""
