"""What runs on a VM, and how it gets there.

In the function app, `planning` turns a pool's set-up into a plan, and `cloud_init` packs that with the `agent` into the
VM's custom data. Only `agent` runs on the VM itself.
"""
