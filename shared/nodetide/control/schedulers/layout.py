"""What a head node is told of the cluster file, so that it can configure its scheduler."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from nodetide.control.admin.encrypted_files import EncryptedFiles
from nodetide.control.engine.store import ClusterRecords
from nodetide.core.slurm.definitions import Definition, definitions_of
from nodetide.core.slurm.hardware import cpus_in, gpus_in
from nodetide.model.api.layout import Layout
from nodetide.model.config.setup import Setup
from nodetide.model.config.slurm_options import spelt_settings
from nodetide.model.config.values import DEFAULT_CURRENCY
from nodetide.model.errors import BadInput
from nodetide.model.hostlist import expand
from nodetide.model.names import pool_of
from nodetide.model.records.cluster import Cluster
from nodetide.model.slurm_syntax import Settings, lines_in


def layout_of(records: ClusterRecords) -> Layout:
    state, no_setup = records.state(), dict(Setup())
    spec = state.cluster.spec
    # Earlier head services refuse these keys. Slurm's lines need only the highest `min`.
    no_money = {"budgets": [], "currency": DEFAULT_CURRENCY}
    pools = {
        name: pool.model_copy(update=no_setup | {"schedule": [], "min": pool.highest_min})
        for name, pool in spec.pools.items()
    }
    occupied = {node for pool in state.ledger.pools.values() for node in pool.occupied}
    return Layout(
        spec=spec.model_copy(update=no_setup | no_money | {"pools": pools}),
        sizes=state.cluster.sizes,
        surplus={node for node in occupied if not spec.defines(node)},
        revision=state.cluster.revision,
        node_details=state.cluster.node_details,
        occupied=occupied,
        unshipped=_unshipped(records, state.cluster) if spec.head_decides and not spec.slurm.configless else set(),
    )


def _unshipped(records: ClusterRecords, cluster: Cluster) -> set[str]:
    """slurmd ends if its name is not in its slurm.conf, and is refused if its line there has too few CPUs or GPUs."""
    spec, contents, lacking = cluster.spec, cache(EncryptedFiles(records).contents), set[str]()
    lines_of = cache(lambda digest: list(_node_lines(base64.b64decode(contents().get(digest, "")))))
    for wanted in definitions_of(spec, cluster.sizes, cluster.node_details).nodes:
        pool = spec.pools[pool_of(spec.name, min(wanted.nodes)) or ""]
        files = (file for file in (*spec.files, *pool.files) if file.path.endswith(".conf"))
        shipped = [line for file in files if not file.path.endswith("/gres.conf") for line in lines_of(file.digest)]
        if any(node.startswith(f"{spec.name}-") for line in shipped for node in line.nodes):
            lacking |= wanted.nodes.difference(*(e.nodes for e in shipped if _is_enough(e.settings, wanted.settings)))
    return lacking


def _node_lines(content: bytes) -> Iterator[Definition]:
    for line in lines_in(content.decode(errors="replace")):
        with suppress(BadInput):
            nodes = frozenset(expand(line.settings.get("nodename", "")))
            yield Definition(nodes, spelt_settings(line))


def _is_enough(shipped: Settings, wanted: Settings) -> bool:
    with suppress(ValueError):
        return cpus_in(shipped) >= cpus_in(wanted) and gpus_in(shipped) >= gpus_in(wanted)
    return True
