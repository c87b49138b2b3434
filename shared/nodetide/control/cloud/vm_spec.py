"""What makes a VM ours, what a new one is given, and the availability set or proximity group that it joins."""

import hashlib
import re
from collections.abc import Mapping

from nodetide.control.context import Context
from nodetide.control.ports import CloudError, Group, Grouping, NewVm, Part, PartKind, Vm
from nodetide.core.capacity.offerings import facts_of
from nodetide.model.config.cluster import ClusterSpec, Placement
from nodetide.model.keys import derive_key
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.nodes import Machine
from nodetide.model.records.scale_sets import Batch, ScaleSet
from nodetide.node.cloud_init import custom_data
from nodetide.node.planning import Launch

DEPLOYMENT_TAG = "nodetide-deployment"
CLUSTER_TAG = "nodetide-cluster"
POOL_TAG = "nodetide-pool"
NODE_TAG = "nodetide-node"

_PART_NAME = re.compile(r"(.+)-(nic|os|data\d+)")


def is_ours(context: Context, cluster: str, found: Vm | Part) -> bool:
    return found.tags.get(DEPLOYMENT_TAG) == context.deployment and found.tags.get(CLUSTER_TAG) == cluster


def group_of(place: Machine | Batch | Placement) -> Group:
    return Group(place.subscription, place.resource_group)


def groups_of(spec: ClusterSpec) -> set[Group]:
    return {group_of(spec.placement(pool)) for pool in spec.pools}


def listed_in(context: Context, group: Group) -> list[Vm]:
    try:
        return context.cloud.vms_in(group)
    except CloudError as error:
        if error.reason.code != "ResourceGroupNotFound":
            raise
        return []


def vm_of(part: Part) -> str | None:
    """By the names that `adapters.vm_body` gives a VM's NIC and disks."""
    match = _PART_NAME.fullmatch(part.name)
    return match[1] if match and part.kind in ("nic", "disk") else None


def enrolment_token(context: Context, machine: Machine) -> str:
    """The same each time, because a repeated creation call must carry the same custom data."""
    return derive_key(context.secret, "enrol", machine.vm)


def set_token(context: Context, scale_set: str) -> str:
    return derive_key(context.secret, "set", scale_set)


def new_set_name(context: Context, cluster: str) -> str:
    """At most 35 characters, so that an instance's name has at most Azure's 44."""
    seed = f"{context.runtime.unique_id()}/{context.runtime.now()}"
    return f"{cluster[:22]}-{hashlib.sha256(seed.encode()).hexdigest()[:12]}"


def set_of(cluster: str, name: str) -> str | None:
    """Azure begins the names of an instance, its NIC and its disks with the set's."""
    match = re.match(rf"{cluster[:22]}-[0-9a-f]{{12}}(?=$|_|-nic)", name.lower())
    return match[0] if match else None


def own_tags(context: Context, cluster: str, pool: str) -> dict[str, str]:
    return {DEPLOYMENT_TAG: context.deployment, CLUSTER_TAG: cluster, POOL_TAG: pool}


def groupings_for(context: Context, spec: ClusterSpec, pool: str) -> list[Grouping]:
    return groupings_of(spec, pool, spec.setup_of(pool).tags | own_tags(context, spec.name, pool))


def agents_url(context: Context, cluster: str, machine: Machine) -> str:
    return f"{context.api_url}/agents/{cluster}/{machine.node}/{machine.vm}"


def new_vm(context: Context, cluster: Cluster, machine: Machine) -> NewVm:
    url, token = agents_url(context, cluster.spec.name, machine), enrolment_token(context, machine)
    return _new(context, cluster, Batch.of(machine), machine.vm, machine.node, url, token)


def model_for(context: Context, cluster: Cluster, found: ScaleSet) -> NewVm:
    """What each of a set's instances is made from. It names no node."""
    url = f"{context.api_url}/agents/{cluster.spec.name}/sets/{found.name}"
    return _new(context, cluster, found.batch, found.name, "", url, set_token(context, found.name))


def groupings_of(spec: ClusterSpec, pool: str, tags: Mapping[str, str]) -> list[Grouping]:
    """In the order in which they must be made."""
    place, near = spec.placement(pool), spec.setup_of(pool).proximity_group
    group, found = Group(place.subscription, place.resource_group), []

    def add(kind: PartKind, within: str | None) -> None:
        # Neither can be moved, so a pool that moves gets one of another name.
        digest = hashlib.sha256(f"{spec.name}/{pool}/{place.location}/{within}".lower().encode()).hexdigest()[:6]
        found.append(Grouping(group, kind, f"{spec.name}-{pool}-{digest}", tags, place.location, within))

    if near is True:
        add("proximity group", None)
    if spec.pools[pool].infiniband:
        add("availability set", proximity_group_of(spec, pool, found))
    return found


def proximity_group_of(spec: ClusterSpec, pool: str, groupings: list[Grouping]) -> str | None:
    near = spec.setup_of(pool).proximity_group
    return near if isinstance(near, str) else id_of("proximity group", groupings)


def id_of(kind: PartKind, groupings: list[Grouping]) -> str | None:
    return next((grouping.id for grouping in groupings if grouping.kind == kind), None)


def _new(context: Context, cluster: Cluster, batch: Batch, name: str, node: str, url: str, token: str) -> NewVm:
    spec, pool = cluster.spec, cluster.spec.pools[batch.pool]
    setup, groupings = spec.setup_of(batch.pool), groupings_for(context, spec, batch.pool)
    recorded_place = {"subscription": batch.subscription, "resource_group": batch.resource_group}
    metadata_url, is_spot = (
        context.metadata_url.replace("{vm}", name if node else "{vm}"),
        batch.offering.priority == "spot",
    )
    launch = Launch(node, name, url, token, metadata_url, is_spot, facts_of(cluster, batch.offering.size))
    return NewVm(
        name=name,
        host_name=node or name,
        placement=spec.placement(batch.pool).model_copy(update=recorded_place),
        offering=batch.offering,
        image=pool.image,
        ssh_public_key=spec.ssh_public_key,
        tags=setup.tags | batch.tags | own_tags(context, spec.name, batch.pool) | ({NODE_TAG: node} if node else {}),
        custom_data=custom_data(spec, batch.pool, launch),
        setup=setup,
        plan=pool.plan,
        availability_set=id_of("availability set", groupings),
        proximity_group=proximity_group_of(spec, batch.pool, groupings),
    )
