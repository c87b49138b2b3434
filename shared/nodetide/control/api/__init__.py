"""The HTTP API, and the route that serves the web page.

`app` builds it from `routes`. An admin's call passes `edge` and then `guard`, which checks the caller with `auth` and
writes the `idempotency` record and the `audit_log`. Errors leave through `problems`.
"""
