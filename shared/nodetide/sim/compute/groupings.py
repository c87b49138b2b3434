"""Availability sets and proximity groups, and the rules for the VMs in them."""

from collections.abc import Iterable
from typing import Any

from nodetide.sim.compute.arm import ArmError
from nodetide.sim.compute.vm import AVAILABILITY_SET, ModelPart, ModelVm
from nodetide.sim.compute.vm_request import GroupingRequest, VmRequest, read_body

_MOST_IN_A_SET = 200


def new_grouping(subscription: str, group: str, resource_type: str, name: str, body: Any) -> ModelPart:
    request = read_body(GroupingRequest, body)
    if resource_type == AVAILABILITY_SET and request.sku is None:
        raise ArmError(400, "InvalidParameter", "A set for VMs with managed disks needs the sku Aligned.")
    near = request.properties.proximity_placement_group
    return ModelPart(
        name=name,
        type=resource_type,
        subscription=subscription,
        group=group,
        tags=request.tags,
        outlives_its_vm=True,
        within=near.id if near else None,
    )


def check_joining(request: VmRequest, groupings: dict[str, ModelPart], vms: Iterable[ModelVm]) -> None:
    """Like a subnet, a proximity group of the admin's own is taken to exist."""
    joined, near = request.properties.availability_set, request.properties.proximity_placement_group
    if joined is None:
        return
    if joined.id not in groupings:
        raise ArmError(404, "NotFound", f"The availability set {joined.id} was not found.")
    if request.zones:
        raise ArmError(400, "BadRequest", "A VM cannot be both in an availability set and in a zone.")
    if request.properties.priority == "Spot":
        raise ArmError(400, "AzureSpotVMNotSupportedInAvailabilitySet", "A spot VM cannot be in an availability set.")
    if near and near.id != groupings[joined.id].within:
        raise ArmError(400, "BadRequest", "The VM and its availability set name different proximity groups.")
    if sum(vm.request.properties.availability_set == joined for vm in vms) >= _MOST_IN_A_SET:
        raise ArmError(409, "OperationNotAllowed", f"An availability set holds {_MOST_IN_A_SET} VMs.")


def is_in_use(grouping: ModelPart, groupings: dict[str, ModelPart], vms: Iterable[ModelVm]) -> bool:
    profiles = (vm.request.properties for vm in vms)
    links = (link for p in profiles for link in (p.availability_set, p.proximity_placement_group) if link)
    return grouping.id in {link.id for link in links} | {other.within for other in groupings.values()}
