"""Commands that create, check, back up and delete a deployment in Azure.

These files hold the options and the output. The work is in `nodetide.deploy` and `nodetide.doctor`.
"""
