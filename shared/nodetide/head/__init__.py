"""What runs on a head node. Hooks import this package, so this file must import nothing.

A hook writes an event to the `outbox`. The `service` sends it over the `link`, and keeps the scheduler in step with the
function app. Each scheduler has a folder. `install` sets all this up, and `client` is the admin's way to the API.
"""
