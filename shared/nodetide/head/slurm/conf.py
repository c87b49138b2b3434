"""The lines for slurm.conf and gres.conf."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nodetide.core.capacity.pool_size import kept_nodes
from nodetide.head.slurm.commands import Release
from nodetide.head.slurm.site import UNLESS_THE_SITE_HAS_ONE
from nodetide.model.config.cluster import ClusterSpec, Pool
from nodetide.model.hostlist import fold
from nodetide.model.records.cluster import SizeFacts

OLDEST_RELEASE = (22, 5)
SHOWS_CLOUD_NODES_FROM, FORWARDS_TO_CLOUD_NODES_FROM, REQUEUES_ANY_JOB_FROM = (23, 2), (23, 11), (25, 5)
# Slurm then requeues even a --no-requeue job whose node does not come up, with no help from the service.
REQUEUE_ANY_JOB = "requeue_on_resume_failure"
# Without the prolog, a job can sit on a booted node for 30 s, and after a requeue that node may show as idle.
SHORTEST_SUSPEND_TIME = 31
# A node that is resumed sooner than about 15 s after a requeue can be suspended under its job.
SUSPEND_TIMEOUT = 20
# nodetide gives up first, since it knows why.
_RESUME_SLACK = 60
# The catalogue does not name the maker. Their device files have no fixed numbers.
_AMD_GPUS = re.compile(r"_(MI\d+X?|V620|V710)_|_NV\d+as_v4")


@dataclass(frozen=True)
class Site:
    """What the lines depend on at the head node. Where that is not known, they suit every supported release."""

    release: Release = OLDEST_RELEASE
    # The keys that slurm.conf sets itself, in lower case.
    own_keys: Collection[str] = ()
    prolog: Path | None = None
    has_real_vms: bool = True


def slurm_conf(
    spec: ClusterSpec,
    sizes: Mapping[str, SizeFacts],
    hooks: Mapping[str, Path],
    default_pool: str | None = None,
    site: Site = Site(),
) -> str:
    lines = [
        f"# Cluster {spec.name}, from `nodetide slurm conf`. The timeouts stand on the partitions,",
        "# so that the site's own nodes are never suspended.",
        f"ResumeProgram={_path(hooks['resume'])}",
        f"SuspendProgram={_path(hooks['suspend'])}",
        f"ResumeFailProgram={_path(hooks['resume-fail'])}",
        *([f"PrologSlurmctld={_path(site.prolog)}"] if site.prolog else []),
        "ResumeRate=0",
        "SuspendRate=0",
        *["TreeWidth=65533"] * (site.release < FORWARDS_TO_CLOUD_NODES_FROM),
        *(f"{key}={value} {UNLESS_THE_SITE_HAS_ONE}" for key, value in _defaults(spec, site)),
        "",
        "# Slurm keeps only the last line for a key. If slurm.conf has one of these, join the two lists.",
        *["PrivateData=cloud"] * (site.release < SHOWS_CLOUD_NODES_FROM),
        "SlurmctldParameters=idle_on_node_suspend",
    ]
    if gres_lines(spec, sizes):
        lines.append("GresTypes=gpu")
    if kept := [node for pool in spec.pools for node in kept_nodes(spec, pool)]:
        lines.append(f"SuspendExcNodes={fold(kept)}")
    for name, pool in spec.pools.items():
        if pool.max:
            nodes = fold(spec.node_names(name))
            hardware = _hardware([sizes[size.name] for size in pool.sizes])
            lines += ["", f"NodeName={nodes} State=CLOUD {hardware}", _partition(spec, name, nodes, default_pool)]
    return "\n".join(lines) + "\n"


def gres_lines(spec: ClusterSpec, sizes: Mapping[str, SizeFacts]) -> list[str]:
    """For gres.conf. Slurm drains a node whose file names fewer GPUs than slurm.conf does."""
    lines = []
    for name, pool in spec.pools.items():
        if pool.max and (gpus := min(sizes[size.name].gpus for size in pool.sizes)):
            devices = f"Name=gpu File=/dev/nvidia{f'[0-{gpus - 1}]' if gpus > 1 else 0}"
            is_amd = _AMD_GPUS.search(pool.sizes[0].name)
            lines.append(f"NodeName={fold(spec.node_names(name))} {'AutoDetect=rsmi' if is_amd else devices}")
    return lines


def partition_of(cluster: str, pool: str) -> str:
    # To Slurm, a partition called DEFAULT is the template for the others.
    return f"{cluster}-{pool}" if pool == "default" else pool


def _defaults(spec: ClusterSpec, site: Site) -> Iterator[tuple[str, object]]:
    # Slurm gives a reboot the general ResumeTimeout, and not its partition's.
    defaults: dict[str, object] = {"ResumeTimeout": max(map(_resume_timeout, spec.pools.values()))}
    # A VM of the local stack is a process of this machine, which is not to be rebooted.
    if site.has_real_vms:
        defaults["RebootProgram"] = "/sbin/reboot"
    if site.release >= REQUEUES_ANY_JOB_FROM:
        defaults["SchedulerParameters"] = REQUEUE_ANY_JOB
    return ((key, value) for key, value in defaults.items() if key.lower() not in site.own_keys)


def _resume_timeout(pool: Pool) -> int:
    return int(pool.boot_timeout.total_seconds()) + _RESUME_SLACK


def _hardware(sizes: list[SizeFacts]) -> str:
    """The least of each, so that any of the pool's sizes can be any of its nodes."""
    cpus = min(size.vcpus for size in sizes)
    threads = min(size.threads_per_core for size in sizes)
    memory = min(size.usable_memory_mib for size in sizes)
    gres = f" Gres=gpu:{gpus}" if (gpus := min(size.gpus for size in sizes)) else ""
    return f"CPUs={cpus} ThreadsPerCore={threads if cpus % threads == 0 else 1} RealMemory={memory}" + gres


def _partition(spec: ClusterSpec, name: str, nodes: str, default_pool: str | None) -> str:
    pool = spec.pools[name]
    settings = {
        "PartitionName": partition_of(spec.name, name),
        "Nodes": nodes,
        "State": "UP",
        "SuspendTime": max(int(pool.idle_timeout.total_seconds()), SHORTEST_SUSPEND_TIME),
        "SuspendTimeout": SUSPEND_TIMEOUT,
        "ResumeTimeout": _resume_timeout(pool),
    }
    return " ".join(f"{key}={value}" for key, value in settings.items()) + " Default=YES" * (name == default_pool)


def _path(path: Path) -> str:
    text = str(path).replace("#", r"\#")
    return f'"{text}"' if " " in text else text
