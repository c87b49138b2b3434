"""The data that crosses a boundary, and its validation.

`config` is what an admin writes, `messages` what travels on queues, `records` what is stored, and `api` what travels
over HTTP. The files here are the names, host lists and errors that those share.
"""
