"""The nodes that are worth reading though their own rows have not changed, and their times have not come."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from nodetide.core.capacity.schedule import min_at
from nodetide.core.state import State
from nodetide.model.hostlist import in_order
from nodetide.model.messages.events import NodeHealth
from nodetide.model.names import node_of, number_of, pool_of
from nodetide.model.records.index import Label, NodeIndex
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.requests import Request

# Of many nodes that wait for the same thing, so many show whether it has come.
SAMPLE = 8


def by_pool(state: State, names: Iterable[str]) -> dict[str, list[str]]:
    pools = defaultdict(list)
    for name in in_order(names):
        pools[pool_of(state.cluster.spec.name, name) or ""].append(name)
    return pools


def held_by(running: Iterable[Request]) -> set[str]:
    """The first nodes of a request wait for its last."""
    return set[str]().union(*(request.starting | request.ready for request in running))


def freed(state: State, index: NodeIndex, running: Sequence[Request], now: datetime) -> Iterator[str]:
    """By what has happened to other nodes, to the ledger, or to a pool's `min`."""
    spec, ledger = state.cluster.spec, state.ledger
    yield from (node_of(entry.probe) for entry in ledger.set_aside if entry.probe)
    if not ledger.why_none_starts:
        yield from index.having(Label.AWAITS_SUCCESSOR)
    if overdue := index.having(Label.IDLE_TOO_LONG):
        for pool, names in by_pool(state, overdue - held_by(running)).items():
            least = min_at(spec.pools[pool], now) if pool in spec.pools else 0
            if spec.head_decides:
                yield from (name for name in names if number_of(name) > least)
            elif (spare := ledger.of_pool(pool).in_service - least) > 0:
                yield from names[: max(spare, SAMPLE)]


def by_reservation(state: State, names: set[str]) -> list[list[str]]:
    """Nodes that share a reservation wait for the same thing. Each of the others stands alone."""
    groups = [reservation.nodes & names for reservation in state.ledger.grants]
    return [in_order(group) for group in groups if group] + [[name] for name in in_order(names.difference(*groups))]


def agreeing_with(snapshot: NodeHealth, index: NodeIndex, ledger: Ledger) -> set[str]:
    """The nodes about which a snapshot has no news, and for which there is no order."""
    in_service = (snapshot.busy & index.having("busy")) | (snapshot.idle & index.having("idle"))
    on_their_way = (snapshot.starting & index.having("booting", "waiting")) - (
        index.having(Label.ENROLLED) - snapshot.addressed
    )
    in_use = index.having("waiting", "booting", "busy", "idle", "unhealthy", "draining", "kept")
    off = snapshot.off.difference(in_use, *(reservation.nodes for reservation in ledger.grants))
    closed = (each.nodes for each in snapshot.out_of_service if each.state == "invalid")
    found = (in_service & snapshot.addressed) | on_their_way | off
    return found.difference(snapshot.paused, index.having(Label.AWAITS_SNAPSHOT), *closed)
