"""A lent machine's name rests after a loss, until the scheduler returns it or the grace period is over.

Used at once, it would hide the loss, and a return by name would take the next machine.
"""

from datetime import datetime, timedelta

from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.ledger import Ledger, Losses, PoolLedger

_GRACE_PERIOD = timedelta(minutes=10)
_TOGETHER = timedelta(minutes=1)


def grace_period(spec: ClusterSpec, pool: str) -> timedelta:
    given = spec.pools[pool].grace_period if pool in spec.pools else None
    return _GRACE_PERIOD if given is None else given


def resting(spec: ClusterSpec, ledger: Ledger, pool: str, now: datetime) -> set[str]:
    return set[str]().union(*(each.nodes for each in _recent(spec, ledger, pool, now)))


def note_loss(spec: ClusterSpec, ledger: Ledger, pool: str, node: str, now: datetime) -> None:
    losses = ledger.pools.setdefault(pool, PoolLedger()).losses = _recent(spec, ledger, pool, now)
    if not losses or now > losses[-1].at + _TOGETHER:
        losses.append(Losses(at=now, nodes=set()))
    losses[-1].nodes.add(node)


def note_return(pool: PoolLedger, node: str) -> None:
    for each in pool.losses:
        each.nodes.discard(node)


def _recent(spec: ClusterSpec, ledger: Ledger, pool: str, now: datetime) -> list[Losses]:
    losses = ledger.of_pool(pool).losses
    return [each for each in losses if each.nodes and now < each.at + _TOGETHER + grace_period(spec, pool)]
