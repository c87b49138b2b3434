"""The `nodetide` command, with a folder for each group of commands.

`app` maps each command's name to its module, and imports only the one that was asked for. A command reads its
options, calls `head.client`, `deploy`, `doctor` or `local`, and prints through `output` and `table`.
"""
