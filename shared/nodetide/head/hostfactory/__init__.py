"""The provider for Symphony's HostFactory and for LSF's resource connector, which share a protocol.

`install` writes five scripts, and each runs `__main__`. That reads the `inputs`, and calls `templates`, `asking` or
`returning`. `tickets` keeps on disk what has been promised, for when the function app is away.
"""
