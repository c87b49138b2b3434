"""Keeps each pool between its `min` and its `max`: which nodes it lacks, and which are too many."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from nodetide.core.capacity.admission import free_slots, taken_nodes
from nodetide.core.capacity.back_off import pool_obstacle
from nodetide.core.capacity.schedule import min_at
from nodetide.core.facts import Asked, Surplus
from nodetide.core.schedulers.warm_machines import warm_environment
from nodetide.core.state import State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.names import number_of
from nodetide.model.records.cluster import Head
from nodetide.model.records.ledger import Ledger


def kept_nodes(spec: ClusterSpec, pool: str, now: datetime) -> list[str]:
    """Where the head decides, the minimum is these names, which the scheduler is told never to suspend."""
    return list(islice(spec.node_names(pool), min_at(spec.pools[pool], now)))


def unknown_to_slurm(spec: ClusterSpec, head: Head | None, pool: str) -> set[str]:
    """None of them, unless a head service says otherwise."""
    conf = head.slurm_conf if head and spec.head_decides else None
    return set(spec.node_names(pool)) - conf.nodes if conf else set()


def shortfall(spec: ClusterSpec, ledger: Ledger, head: Head | None, pool: str, now: datetime) -> int:
    if spec.head_decides:
        barred = ledger.quarantined | (head.unavailable if head else set())
        wanted, conf = set(kept_nodes(spec, pool, now)), head.slurm_conf if head else None
        if conf:
            # Slurm would suspend any other again as soon as it had idled.
            wanted &= conf.nodes if conf.kept is None else conf.nodes & conf.kept
        return len(wanted - taken_nodes(ledger, pool) - barred)
    limits, counts, free = spec.pools[pool], ledger.of_pool(pool), free_slots(spec, ledger, pool)
    staying = limits.max - free - len(counts.draining) - counts.extra_draining
    return max(min(min_at(limits, now) - staying, free), 0) if free >= limits.fewest_slots else 0


def top_ups(state: State, now: datetime) -> Iterator[Asked]:
    """The count is worked out again on admission, so two reconciles that both ask do not double it."""
    spec = state.cluster.spec
    if state.cluster.deleting or (spec.head_decides and state.head is None):
        return
    for pool in spec.pools:
        pause = state.ledger.of_pool(pool).no_top_up_before
        is_due = (pause is None or now >= pause) and shortfall(spec, state.ledger, state.head, pool, now)
        if is_due and not pool_obstacle(state, pool, now):
            name, environment = (
                f"min-{pool}-{now:%Y%m%dT%H%M%S.%f}",
                warm_environment(pool) if spec.head_borrows else {},
            )
            yield Asked(id=name, at=now, origin="min", pool=pool, environment=environment)


def surplus(state: State) -> Surplus:
    """Idle nodes first, and of those the last. The state must hold all nodes of the pools that have too many."""
    spec, chosen = state.cluster.spec, []
    pools = spec.pools.keys() & state.ledger.pools.keys()
    excess = {name: state.ledger.pools[name].in_service - spec.pools[name].max for name in pools}
    for node in state.nodes.values():
        # One that was released while it booted counts as in service until it can be deleted.
        if node.machine and node.machine.is_starting and not node.wanted and node.pool in excess:
            excess[node.pool] -= node.machine.offering.slots
    wanted = [node for node in state.nodes.values() if node.wanted and excess.get(node.pool, 0) > 0]
    for node in sorted(wanted, key=lambda node: (spec.defines(node.name), node.busy, -number_of(node.name))):
        if node.machine and excess[node.pool] > 0:
            excess[node.pool] -= node.machine.offering.slots
            chosen.append(node.name)
    return Surplus(nodes=chosen)
