"""A pool as Grid Engine sees it: its host group, its queues, and what its hosts have."""

import hashlib
from dataclasses import dataclass, field

from nodetide.head.gridengine.configuration import Configuration, amount
from nodetide.head.gridengine.demand import Capacity
from nodetide.model.api.head_views import HostView, PoolOffer, SizeOffer
from nodetide.model.names import node_name

MEMORY = ("h_vmem", "s_vmem", "mem_free", "m_mem_free", "virtual_free", "mem_total", "virtual_total", "h_rss")
_GPUS = ("gpu", "gpus", "ngpus")


@dataclass(frozen=True)
class Place:
    """Hosts that a job may use all of, or none."""

    name: str
    groups: frozenset[str]
    queues: list[str]
    # Its first and last hosts, and then one that no job names. A pattern must match those two, or this one.
    sample_hosts: tuple[str, ...] = ()
    resources: dict[str, str] = field(default_factory=dict)


def host_group_of(cluster: str, pool: PoolOffer) -> str:
    return pool.host_group or f"@{cluster}-{pool.name}"


def standby_of(cluster: str) -> HostView:
    """A host that never comes. It holds a place in each group, since qsub refuses a queue or group that has no host."""
    digest = hashlib.sha256(cluster.encode()).digest()
    return HostView(names=[f"{cluster}-standby"], address=f"127.254.{digest[0]}.{digest[1]}", host_key=None, since=0)


def any_host_of(cluster: str, pool: str) -> str:
    return node_name(cluster, pool, 9_999_999)


def queue_of(pool: PoolOffer) -> str:
    return pool.queue or "all.q"


def trouble_with(pool: PoolOffer, configuration: Configuration) -> str | None:
    if queue_of(pool) not in configuration.queues:
        return f"pool {pool.name} is to serve the queue {queue_of(pool)}, which does not exist"
    if unknown := sorted(pool.attributes.keys() - configuration.complexes.keys()):
        return f"pool {pool.name} has the attribute {unknown[0]}, which `qconf -sc` does not list"
    return None


def place_of(cluster: str, pool: PoolOffer, configuration: Configuration) -> Place:
    groups = configuration.groups_around(host_group_of(cluster, pool))
    ends = (node_name(cluster, pool.name, number) for number in (1, max(pool.max, 1)))
    samples = (*ends, any_host_of(cluster, pool.name))
    largest = max(pool.sizes, key=lambda size: (size.gpus, size.vcpus))
    resources = resources_of(pool, largest, configuration) | {"num_proc": str(largest.vcpus)}
    return Place(pool.name, groups, configuration.queues_of(groups), samples, resources)


def resources_of(pool: PoolOffer, size: SizeOffer, configuration: Configuration) -> dict[str, str]:
    """An exec host's complex_values. With `slots` among them, two queues cannot both fill the host."""
    found = {"slots": str(slots_of(pool, size))}
    for name, kind in configuration.complexes.items():
        # h_vmem has no load value, so without this a host would take a job of any size.
        if name in MEMORY and (kind.consumable != "NO" or name == "h_vmem"):
            found[name] = f"{size.memory_mib}M"
        elif name in _GPUS and size.gpus and kind.type in ("INT", "DOUBLE"):
            found[name] = str(size.gpus)
        elif kind.relation == "EXCL":
            found[name] = "true"
    return found | {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in pool.attributes.items()}


def slots_of(pool: PoolOffer, size: SizeOffer) -> int:
    return size.slots if pool.has_slots else size.vcpus


def capacity_of(pool: PoolOffer, size: SizeOffer, configuration: Configuration) -> Capacity:
    resources = resources_of(pool, size, configuration)
    used_up = {name for name, kind in configuration.complexes.items() if kind.consumable != "NO"} - {"slots", *MEMORY}
    others = {name: amount(value) for name, value in resources.items() if name in used_up}
    return Capacity(int(amount(resources["slots"])), size.memory_mib, others)
