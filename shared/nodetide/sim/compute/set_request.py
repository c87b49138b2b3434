"""A Flexible scale set's body, as far as the model knows it."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from nodetide.sim.compute.arm import ArmError
from nodetide.sim.compute.vm_request import VmRequest, read_body

_MOST, _MOST_OF_A_MANAGED_IMAGE = 1000, 600


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")


class _Sku(_Part):
    name: str
    capacity: int = Field(ge=0, le=_MOST)


class _Properties(_Part):
    orchestration_mode: Literal["Flexible"]
    platform_fault_domain_count: Literal[1]
    virtual_machine_profile: dict[str, Any]
    proximity_placement_group: dict[str, str] | None = None


class _SetRequest(_Part):
    # The rest is checked as a VM's.
    model_config = ConfigDict(extra="allow")
    sku: _Sku
    properties: _Properties


def read_set_request(name: str, body: Any) -> tuple[VmRequest, int]:
    """What each instance is, and how many."""
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,33}\w)?", name):
        raise _refused("The name of a Flexible set leaves its instances no more than 44 characters.")
    request = read_body(_SetRequest, body)
    profile, near = request.properties.virtual_machine_profile, request.properties.proximity_placement_group
    storage, system = dict(profile.get("storageProfile", {})), dict(profile.get("osProfile", {}))
    disks = [storage.get("osDisk", {}), *storage.get("dataDisks", [])]
    if any("name" in disk for disk in disks) or "computerName" in system:
        raise _refused("A set names its instances and their disks itself.")
    if profile.keys() & {"hardwareProfile", "availabilitySet", "proximityPlacementGroup"}:
        raise _refused("The profile has a property that is a single VM's.")

    storage["osDisk"], *storage["dataDisks"] = (disk | {"name": f"disk{n}_0f0f"} for n, disk in enumerate(disks, 1))
    system["computerName"] = system.pop("computerNamePrefix", "") + "0F0F0F"
    own = {"hardwareProfile": {"vmSize": request.sku.name}, "storageProfile": storage, "osProfile": system}
    vm = read_body(
        VmRequest, (request.model_extra or {}) | {"properties": profile | own | {"proximityPlacementGroup": near}}
    )
    if vm.identity and vm.identity.type == "SystemAssigned":
        raise _refused("A Flexible set has no system-assigned identity.")
    if (
        "/microsoft.compute/images/" in str(storage["imageReference"]).lower()
        and request.sku.capacity > _MOST_OF_A_MANAGED_IMAGE
    ):
        raise _refused(f"A set of a managed image holds {_MOST_OF_A_MANAGED_IMAGE} instances.")
    return vm, request.sku.capacity


def _refused(message: str) -> ArmError:
    return ArmError(400, "InvalidParameter", message)
