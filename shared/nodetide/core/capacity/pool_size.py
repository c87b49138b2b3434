"""Keeping each pool's `min` up."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from nodetide.core.capacity.admission import free_slots, taken_nodes
from nodetide.core.capacity.back_off import pool_obstacle
from nodetide.core.facts import Asked
from nodetide.core.state import State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.nodes import Head, Ledger, PoolLedger


def kept_nodes(spec: ClusterSpec, pool: str) -> list[str]:
    """Where the head decides, the minimum is these names, which the scheduler is told never to suspend."""
    return list(islice(spec.node_names(pool), spec.pools[pool].min))


def shortfall(spec: ClusterSpec, ledger: Ledger, head: Head | None, pool: str) -> int:
    if spec.head_decides:
        return len(set(kept_nodes(spec, pool)) - taken_nodes(ledger, pool) - (head.unavailable if head else set()))
    limits, counts, free = spec.pools[pool], ledger.pools.get(pool, PoolLedger()), free_slots(spec, ledger, pool)
    staying = limits.max - free - len(counts.draining) - counts.extra_draining
    return max(min(limits.min - staying, free), 0) if free >= limits.fewest_slots else 0


def top_ups(state: State, now: datetime) -> Iterator[Asked]:
    """The count is worked out again on admission, so two passes that both ask do not double it."""
    spec = state.cluster.spec
    if state.cluster.deleting or (spec.head_decides and state.head is None):
        return
    for pool in spec.pools:
        pause = state.ledger.pools.get(pool, PoolLedger()).no_top_up_before
        is_due = (pause is None or now >= pause) and shortfall(spec, state.ledger, state.head, pool)
        if is_due and not pool_obstacle(state, pool, now):
            yield Asked(id=f"min-{pool}-{now:%Y%m%dT%H%M%S.%f}", at=now, origin="min", pool=pool)
