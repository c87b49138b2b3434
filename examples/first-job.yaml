# A small Slurm cluster. It runs as it is after `nodetide local up --slurm`.
name: lab
scheduler: slurm
azure:
  subscription: 00000000-0000-0000-0000-000000000000
  resource_group: lab-nodes
  location: westeurope
  subnet: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hpc/subnets/compute
# Put your own public key here.
ssh_public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA admin
limits:
  max_cores: 16
# After a shortage, Azure is asked again this soon.
capacity_timeout: 30s
pools:
  cpu:
    sizes: [Standard_D4s_v5]
    image: Canonical:ubuntu-24_04-lts:server:latest
    max: 10
