"""Azure as an admin sees it, for `deploy`, `doctor` and `cluster grant`. The function app uses none of this.

`azure` signs in with the admin's own credential. Each other file wraps the SDK for one kind of resource.
"""
