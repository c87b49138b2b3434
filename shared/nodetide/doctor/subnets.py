"""Checks that VMs can join their subnet, and that it has an address for each."""

from collections.abc import Iterator

from nodetide.doctor.findings import Finding, problem
from nodetide.doctor.lookups import Lookups
from nodetide.model.resource_ids import ResourceId


def subnets(lookups: Lookups) -> Iterator[Finding]:
    for name, _, place in lookups.pools():
        where, path = ResourceId(place.subnet), lookups.path_of(name, "subnet")
        subnet, title = lookups.subnet(place.subnet), f"Subnet {where.name}"
        if subnet is None:
            message = f"There is no subnet {where.name} in network {where.names[0]} of group {where.group}."
            yield problem("NoSubnet", message, "`az network vnet list --query [].subnets[].id` gives the ids.", path)
            continue
        if where.subscription != place.subscription:
            message = f"{title} is in subscription {where.subscription}, and the VMs in {place.subscription}."
            yield problem("SubnetElsewhere", message, "Give a subnet of the VMs' subscription.", path)
        if subnet.location.lower() != place.location:
            message = f"{title} is in {subnet.location}, and the VMs in {place.location}."
            yield problem("SubnetElsewhere", message, "Change the location, or give a subnet that lies there.", path)
        if subnet.delegated_to:
            message = f"{title} is delegated to {subnet.delegated_to[0]}, and takes no VMs."
            yield problem("SubnetDelegated", message, "Give a subnet with no delegation.", path)

        sharing = [(pool, other) for _, pool, other in lookups.pools() if other.subnet.lower() == where.lower()]
        own = {vm.nic or f"{vm.name}-nic".lower() for vm in lookups.own_vms([other for _, other in sharing])}
        taken = sum(holder.top().name.lower() not in own for holder in subnet.holders)
        free, wanted = subnet.addresses - taken, sum(pool.most_nodes for pool, _ in sharing)
        if free < wanted:
            message = f"{title} has {free} addresses for up to {wanted} nodes."
            yield problem("SubnetTooSmall", message, "Give a larger subnet, or lower the pools' max.", path)
