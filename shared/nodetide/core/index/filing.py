"""Taking nodes from the index under a lease, and filing them again."""

from collections import defaultdict
from collections.abc import Mapping, Set
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from math import floor, log2
from typing import TypeVar

from nodetide.core.index.entries import Entry
from nodetide.core.recovery.restore import awaits_adoption
from nodetide.core.reports.problems import scan_interval
from nodetide.core.state import State
from nodetide.model.hostlist import expand, fold
from nodetide.model.records.index import Lease, NodeIndex
from nodetide.model.records.ledger import Ledger

# For a worker that dies. One that is only slow does no harm by going on. Lists and shared rows grow with the cluster.
_LEASE, _LEASE_PER_NODE = timedelta(seconds=15), timedelta(milliseconds=3)
_LONGEST_FUNCTION = timedelta(minutes=5)
_MOST_NODES_OF_A_SMALL_CLUSTER = 100
# The timer is not on the second.
_TIMER_SLACK = timedelta(seconds=30)
_NEAR_SECONDS, _NEAR_STEP = 90, 0.25
# About two minutes of ten jobs a second.
_RECENT_CHARACTERS = 12_000

Key = TypeVar("Key")


def is_current(index: NodeIndex, ledger: Ledger) -> bool:
    scan = index.last_scan
    return scan is not None and (scan.revision, scan.restored_at) == (ledger.revision, ledger.restored_at)


def needs_scan(state: State, index: NodeIndex, by_timer: bool, now: datetime) -> bool:
    ledger, scan = state.ledger, index.last_scan
    if index.scan_lease and now < index.scan_lease.until:
        return False
    # A cluster's last look at Azure, before it is removed.
    is_emptied = state.cluster.deleting and not ledger.held.cores
    if (
        scan is None
        or not is_current(index, ledger)
        or is_emptied
        or ledger.is_repricing
        or awaits_adoption(ledger, now)
    ):
        return True
    interval = scan_interval(max(scan.rows, ledger.nodes))
    return by_timer and (interval <= timedelta(minutes=1) or now >= scan.at + interval - _TIMER_SLACK)


def due_now(index: NodeIndex, now: datetime) -> set[str]:
    expired = (lease.nodes for lease in index.leases.values() if lease.until <= now)
    return set[str]().union(*(nodes for time, nodes in index.due.items() if time <= now), *expired)


def is_occupied(index: NodeIndex, now: datetime) -> bool:
    """Side by side, reconciles spoil each other's commits, and so take longer until more of them overlap."""
    return any(now < lease.until for lease in index.leases.values())


def is_large(ledger: Ledger) -> bool:
    """There, even the timer would do more harm beside another reconcile than good."""
    return _nodes_in(ledger) > _MOST_NODES_OF_A_SMALL_CLUSTER


def lease_length(ledger: Ledger, rows: int = 0) -> timedelta:
    return min(_LEASE + max(_nodes_in(ledger), rows) * _LEASE_PER_NODE, _LONGEST_FUNCTION)


def leased_to(index: NodeIndex, holder: str, names: Set[str], now: datetime, length: timedelta) -> NodeIndex:
    """They pass from any other holder, who has seen less of them."""
    rests = {other: each.model_copy(update={"nodes": each.nodes - names}) for other, each in index.leases.items()}
    leases = {other: lease for other, lease in rests.items() if lease.nodes or now < lease.until}
    own = leases[holder].nodes if holder in leases else set()
    leases[holder] = Lease(since=now, until=now + length, nodes=own | names)
    scan = index.scan_lease and index.scan_lease.model_copy(update={"nodes": index.scan_lease.nodes | names})
    return index.model_copy(update={"due": _without(index.due, names), "leases": leases, "scan_lease": scan})


def scan_lease(index: NodeIndex, ledger: Ledger, now: datetime) -> Lease:
    """If the last one ran out, it may have been too short for all the rows."""
    until = now + lease_length(ledger, index.last_scan.rows if index.last_scan else 0)
    if last := index.scan_lease:
        until = max(until, now + min(2 * (last.until - last.since), _LONGEST_FUNCTION))
    return Lease(since=now, until=until)


def filed(index: NodeIndex, entries: Mapping[str, Entry], now: datetime) -> NodeIndex:
    due, labels = defaultdict(set), defaultdict(set)
    for name, entry in entries.items():
        if entry.due_at:
            due[_rounded(entry.due_at, now)].add(name)
        for label in entry.labels:
            labels[label].add(name)
    names = set(entries)
    return index.model_copy(
        update={
            "due": _joined(_without(index.due, names), due),
            "labels": _joined(_without(index.labels, names), labels),
        }
    )


def with_changes(index: NodeIndex, mark: str, names: Set[str] | None) -> NodeIndex:
    """None says that any node may have changed."""
    kept = [*(() if names is None else index.recent_changes.items()), (mark, fold(names or ()))]
    lengths = accumulate(len(key) + len(hosts) for key, hosts in reversed(kept))
    count = sum(length <= _RECENT_CHARACTERS for length in lengths)
    return index.model_copy(update={"recent_changes": dict(kept[-max(count, 1) :])})


def changed_since(index: NodeIndex, mark: str) -> set[str] | None:
    """None if that is too long ago to tell."""
    if mark not in index.recent_changes:
        return None
    later = list(index.recent_changes.values())[list(index.recent_changes).index(mark) + 1 :]
    return set[str]().union(*map(expand, filter(None, later)))


def names_in(index: NodeIndex) -> set[str]:
    return set[str]().union(*index.due.values(), *index.labels.values())


def _nodes_in(ledger: Ledger) -> int:
    deleting = sum(count.deleting for pool in ledger.pools.values() for count in pool.vms.values())
    return ledger.nodes + deleting + sum(len(reservation.nodes) for reservation in ledger.grants)


def _rounded(time: datetime, now: datetime) -> datetime:
    """Down, so that nodes share their times. One that is far off gets a finer time when this one comes."""
    distance = (time - now).total_seconds()
    step = _NEAR_STEP if distance <= _NEAR_SECONDS else 2 ** floor(log2(distance / 4))
    return datetime.fromtimestamp(time.timestamp() // step * step, UTC)


def _without(groups: Mapping[Key, set[str]], names: Set[str]) -> dict[Key, set[str]]:
    rests = ((key, nodes if nodes.isdisjoint(names) else nodes - names) for key, nodes in groups.items())
    return {key: nodes for key, nodes in rests if nodes}


def _joined(groups: Mapping[Key, set[str]], more: Mapping[Key, set[str]]) -> dict[Key, set[str]]:
    return {**groups, **{key: groups.get(key, set()) | nodes for key, nodes in more.items()}}
