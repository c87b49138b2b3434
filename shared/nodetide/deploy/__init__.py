"""From nothing to a deployment in Azure, and back.

`rollout` deploys the template and publishes what `packing` builds, and `teardown` undoes that. `grants` admits a
cluster, and `remote_install` takes nodetide to its head node.
"""
