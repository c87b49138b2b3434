"""The lines that define a cluster's nodes and partitions."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from nodetide.core.slurm import hardware
from nodetide.model.config.cluster import ClusterSpec, Pool
from nodetide.model.config.slurm_options import is_yes
from nodetide.model.config.values import NEVER
from nodetide.model.hostlist import fold
from nodetide.model.records.cluster import Cluster, SizeFacts
from nodetide.model.slurm_syntax import Settings, items_of, line_of

# Without the prolog, a job can sit on a booted node for 30 s, and after a requeue that node may show as idle.
SHORTEST_SUSPEND_TIME = 31
# With only INFINITE in its configuration, Slurm would turn power saving off, and start no node either.
LONGEST_SUSPEND_TIME = 1_000_000_000
# A node that is resumed sooner than about 15 s after a requeue can be suspended under its job.
SUSPEND_TIMEOUT = 20
# nodetide gives up first, since it knows why.
RESUME_SLACK = 60
# Each of our defaults gives way to any of these, on the partition or for the whole site.
_GIVES_WAY_TO = {
    "DefMemPerCPU": {"defmempercpu", "defmempernode", "defmempergpu", "maxmempercpu", "maxmempernode"},
    "DefCpuPerGPU": {"defcpupergpu"},
}


class Definition(NamedTuple):
    """A line's nodes, and its other settings."""

    nodes: frozenset[str]
    settings: Settings


@dataclass(frozen=True)
class Definitions:
    nodes: list[Definition] = field(default_factory=list)
    partitions: dict[str, Definition] = field(default_factory=dict)
    # For gres.conf.
    gres: list[Definition] = field(default_factory=list)

    @property
    def node_names(self) -> frozenset[str]:
        return frozenset[str]().union(*(each.nodes for each in self.nodes))

    def lines(self) -> list[str]:
        """Each partition follows the last of its nodes."""
        lines, waiting, defined = [], dict(self.partitions), set[str]()
        for each in self.nodes:
            lines += ["", line_of({"NodeName": fold(each.nodes)} | each.settings)]
            defined |= each.nodes
            for name in [name for name, partition in waiting.items() if partition.nodes <= defined]:
                lines.append(_partition_line(name, waiting.pop(name)))
        return lines + [_partition_line(name, partition) for name, partition in waiting.items()]

    def gres_lines(self) -> list[str]:
        return [line_of({"NodeName": fold(each.nodes)} | each.settings) for each in self.gres]


@dataclass(frozen=True)
class SiteChoices:
    """What the site's own configuration has settled."""

    # Those that slurm.conf sets itself, in lower case.
    own_keys: Collection[str] = ()
    # A pool with one of these names gets the partition CLUSTER-POOL.
    taken_partitions: Collection[str] = ()
    # Unless the cluster file names one.
    default_partition: str | None = None
    # Slurm drains a node whose GPUs have a type in slurm.conf, and none in gres.conf.
    untyped_gpu_pools: Collection[str] = ()
    gpu_files: str = "/dev/nvidia"


def definitions_of(
    spec: ClusterSpec, sizes: Mapping[str, SizeFacts], has_details: bool, site: SiteChoices = SiteChoices()
) -> Definitions:
    weights, nodes, gres = hardware.weights_of(spec, sizes) if has_details else {}, {}, list[Definition]()
    for name, pool in spec.pools.items():
        if pool.max:
            facts, is_typed = [sizes[size.name] for size in pool.sizes], name not in site.untyped_gpu_pools
            settings = _node_settings(pool, facts, has_details, is_typed, weights.get(name))
            nodes[name] = Definition(frozenset(spec.node_names(name)), settings)
            gres += _gres_of(nodes[name], pool, site)
    members = {partition_of(spec.name, name, site.taken_partitions): [name] for name in nodes}
    options = {
        name: _timeouts(spec, pool) | spec.pools[pool].slurm.partition_options for name, [pool] in members.items()
    }
    for name, shared in spec.slurm.partitions.items():
        members[name], options[name] = [pool for pool in shared.pools if pool in nodes], shared.all_options
    if site.default_partition in options and not any(is_yes(each.get("Default")) for each in options.values()):
        options[site.default_partition] = options[site.default_partition].copy()
        options[site.default_partition].setdefault("Default", "YES")
    partitions = {}
    for name, pools in members.items():
        own, given = [nodes[pool] for pool in pools], {*site.own_keys, *map(str.lower, options[name])}
        defaults = {key: value for key, value in _job_defaults(own) if has_details and not given & _GIVES_WAY_TO[key]}
        names = frozenset[str]().union(*(each.nodes for each in own))
        partitions[name] = Definition(names, {"State": "UP"} | options[name] | defaults)
    return Definitions(list(nodes.values()), partitions, gres)


def partition_of(cluster: str, pool: str, taken: Collection[str] = ()) -> str:
    # To Slurm, a partition called DEFAULT is the template for the others.
    return f"{cluster}-{pool}" if pool == "default" or pool in taken else pool


def resume_timeout(pool: Pool) -> int:
    return int(pool.boot_timeout.total_seconds()) + RESUME_SLACK


def never_suspended(spec: ClusterSpec) -> list[str]:
    """Also those that only a schedule keeps, so that the lines need not follow the clock. We release those."""
    return [node for name, pool in spec.pools.items() for node in islice(spec.node_names(name), pool.highest_min)]


def fabrics_of(spec: ClusterSpec, has_details: bool) -> list[str]:
    """The pools that are each on an InfiniBand fabric of their own."""
    return [name for name, pool in spec.pools.items() if has_details and pool.infiniband and pool.max]


def could_span_fabrics(spec: ClusterSpec, has_details: bool) -> bool:
    fabrics = set(fabrics_of(spec, has_details))
    shared = (set(partition.pools) for partition in spec.slurm.partitions.values())
    return len(fabrics) > 1 or any(len(pools) > 1 and pools & fabrics for pools in shared)


def lines_for_any_site(spec: ClusterSpec, sizes: Mapping[str, SizeFacts], has_details: bool) -> list[str]:
    """All that a cluster file says to Slurm."""
    if not spec.head_decides:
        return []
    lines = ["SlurmctldParameters=enable_configless"] * bool(spec.slurm.configless)
    if could_span_fabrics(spec, has_details):
        lines.append("TopologyPlugin=topology/tree")
    if kept := never_suspended(spec):
        lines.append(f"SuspendExcNodes={fold(kept)}")
    return lines + list(filter(None, definitions_of(spec, sizes, has_details).lines()))


def changed_lines(before: Cluster | None, after: Cluster) -> list[str]:
    old, new = (lines_for_any_site(c.spec, c.sizes, c.node_details) if c else [] for c in (before, after))
    return difference(old, new)


def difference(old: Sequence[str], new: Sequence[str]) -> list[str]:
    rows = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
    return [f"{row[0]} {row[1:]}" for row in rows if row[0] != "@" and row[1:]]


def _node_settings(
    pool: Pool, sizes: Sequence[SizeFacts], has_details: bool, is_typed: bool, weight: int | None
) -> Settings:
    options, models = pool.slurm.node_options, {hardware.gpu_model(size.name) for size in sizes}
    model = models.pop() if has_details and is_typed and len(models) == 1 else None
    gpus, gres = min(size.gpus for size in sizes), items_of(options.get("Gres", ""))
    if gpus and not any(each.lower().partition(":")[0] == "gpu" for each in gres):
        gres.insert(0, f"gpu:{model}:{gpus}" if model else f"gpu:{gpus}")
    features = hardware.features_of(pool, sizes) if has_details else []
    features += [*pool.slurm.features, *items_of(options.get("Features", ""))]
    weight = weight if pool.slurm.weight is None else pool.slurm.weight
    settings = {"State": "CLOUD", **hardware.cpu_settings(pool, sizes, has_details)}
    settings["RealMemory"] = str(min(size.usable_memory_mib for size in sizes))
    settings |= {"Gres": "", "Features": "", "Weight": "" if weight is None else str(weight), **options}
    settings |= {"Gres": ",".join(gres), "Features": ",".join(dict.fromkeys(features))}
    return {key: value for key, value in settings.items() if value}


def _gres_of(node: Definition, pool: Pool, site: SiteChoices) -> Iterator[Definition]:
    """Slurm drains a node whose gres.conf names fewer GPUs than slurm.conf does."""
    if hardware.gpus_in(node.settings) and hardware.has_amd_gpus(pool.sizes[0].name):
        # Their device files have no fixed numbers.
        yield Definition(node.nodes, {"AutoDetect": "rsmi"})
        return
    first = 0
    for each in items_of(node.settings.get("Gres", "")):
        if count := hardware.gpus_in({"Gres": each}):
            model = [part for part in each.split(":")[1:2] if not part.isdecimal()]
            numbers = f"[{first}-{first + count - 1}]" if count > 1 else first
            typed = {"Name": "gpu"} | ({"Type": model[0]} if model else {})
            yield Definition(node.nodes, typed | {"File": f"{site.gpu_files}{numbers}"})
            first += count


def _timeouts(spec: ClusterSpec, name: str) -> Settings:
    """Only on a pool's own partition. A node gets the longest of all its partitions'."""
    pool = spec.pools[name]
    idle = str(min(max(int(pool.idle_timeout.total_seconds()), SHORTEST_SUSPEND_TIME), LONGEST_SUSPEND_TIME))
    if pool.idle_timeout == NEVER and any(each.max and each.idle_timeout != NEVER for each in spec.pools.values()):
        idle = "INFINITE"
    return {"SuspendTime": idle, "SuspendTimeout": str(SUSPEND_TIMEOUT), "ResumeTimeout": str(resume_timeout(pool))}


def _job_defaults(nodes: Sequence[Definition]) -> Iterator[tuple[str, str]]:
    """The least among the partition's pools, so that a job which asks for nothing fits all of them."""
    lines = [each.settings for each in nodes]
    if lines:
        reserved = (int(text) if (text := line.get("MemSpecLimit", "")).isdecimal() else 0 for line in lines)
        shares = (
            (int(line["RealMemory"]) - less) // hardware.cpus_in(line)
            for line, less in zip(lines, reserved, strict=True)
        )
        yield "DefMemPerCPU", str(max(min(shares), 1))
    if with_gpus := [line for line in lines if hardware.gpus_in(line)]:
        yield "DefCpuPerGPU", str(max(min(_cpus_for_jobs(line) // hardware.gpus_in(line) for line in with_gpus), 1))


def _cpus_for_jobs(node: Settings) -> int:
    cores = int(text) if (text := node.get("CoreSpecCount", "")).isdecimal() else 0
    return hardware.cpus_in(node) - cores * int(node.get("ThreadsPerCore", 1))


def _partition_line(name: str, partition: Definition) -> str:
    return line_of({"PartitionName": name, "Nodes": fold(partition.nodes)} | partition.settings)
