"""Commands that run on a head node: installing it, its service, and each scheduler's hooks and scripts.

Installed scripts and units call these, so their names and options never change. The work is in `nodetide.head`.
"""
