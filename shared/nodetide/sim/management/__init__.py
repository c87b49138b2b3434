"""A model of Resource Manager as an admin meets it.

`manager` answers each call. It checks `rights`, keeps resources in the `estate`, and deploys `templates`, whose
`expressions` it evaluates.
"""
