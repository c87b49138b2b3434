"""The routes, with one file for each resource.

A route only translates HTTP. Its work is in `control.admin`, `control.reports`, `control.schedulers` or
`control.triggers`. `agents` and `heads` have credentials of their own, and `health` and `page` need none.
"""
