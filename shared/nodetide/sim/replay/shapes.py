"""A cluster file's pools as a replay takes them: each with its first size, of which Azure never runs short."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nodetide.core.capacity.offerings import millionths, offerings_of, price_of
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.errors import BadInput
from nodetide.model.records.cluster import Cluster, SizeFacts
from nodetide.model.records.ledger import Offering, Resources
from nodetide.sim.compute.catalogue import SKUS

# From version 3 on, and in the GPU and HPC families, a size's name has its vCPUs, and then any constrained count.
_NAMED_FOR_ITS_CORES = re.compile(r"standard_(?:(?=[fhlmn]|.*_v[3-9])[a-z]+)(\d+)(?:-(\d+))?[a-z]*(?:_.*)?")


@dataclass(frozen=True)
class Shape:
    pool: str
    size: str
    cores: int
    # Within the pool's max, and what the other pools' minimums leave of the limits.
    most_nodes: int
    fewest_nodes: int
    # Of a node, for an hour.
    price: float | None


def cluster_for(spec: ClusterSpec, given_cores: Mapping[str, int]) -> Cluster:
    """With no scheduler of its own, so that the rules release idle nodes."""
    pools = {
        name: pool.model_copy(update={"sizes": pool.sizes[:1], "zones": [], "strategy": None})
        for name, pool in spec.pools.items()
    }
    names = [pool.sizes[0].name for pool in pools.values()]
    if strangers := given_cores.keys() - {name.lower() for name in names}:
        raise BadInput(f"--cores names {min(strangers)[:60]}, but the pools use {', '.join(dict.fromkeys(names))}.")
    sizes = {
        name: SizeFacts(name=name, vcpus=_cores_of(name, given_cores), threads_per_core=1, memory_gib=0)
        for name in names
    }
    return Cluster(
        spec=spec.model_copy(update={"scheduler": "none", "pools": pools}), uid="replay", revision=0, sizes=sizes
    )


def shapes_of(cluster: Cluster) -> list[Shape]:
    spec, found = cluster.spec, []
    first: dict[str, Offering] = {pool: offerings_of(cluster, pool)[0] for pool in spec.pools}
    for pool, offering in first.items():
        held = sum(
            (
                each.room * -(-spec.pools[other].highest_min // each.slots)
                for other, each in first.items()
                if other != pool
            ),
            Resources(),
        )
        most = [spec.pools[pool].max // offering.slots]
        if spec.limits.max_cores is not None:
            most.append((spec.limits.max_cores - held.cores) // offering.room.cores)
        if spec.limits.max_hourly_cost is not None and offering.room.cost:
            most.append((millionths(spec.limits.max_hourly_cost) - held.cost) // offering.room.cost)
        price, nodes = price_of(cluster, pool, offering), max(min(most), 0)
        fewest = min(-(-spec.pools[pool].min // offering.slots), nodes)
        hourly = None if price is None else price / 1e6
        found.append(Shape(pool, offering.size, offering.room.cores, nodes, fewest, hourly))
    return found


def _cores_of(size: str, given: Mapping[str, int]) -> int:
    name = size.lower()
    if name in given or name in SKUS:
        return given[name] if name in given else SKUS[name].vcpus
    if (match := _NAMED_FOR_ITS_CORES.fullmatch(name)) and int(match[2] or match[1]):
        return int(match[2] or match[1])
    raise BadInput(f"The name {size} does not tell its vCPUs. Give them: --cores {size}=N")
