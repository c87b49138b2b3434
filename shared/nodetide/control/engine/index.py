"""The index as a work queue: a reconcile takes the nodes that are due, and files them again when it is done."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import MAX_TRANSACTION_ROWS, Conflict, in_transactions
from nodetide.core.index import filing
from nodetide.core.index.entries import Entry, entries_of
from nodetide.core.state import State
from nodetide.model.errors import NotFound, OperationFailed
from nodetide.model.records import rows
from nodetide.model.records.index import Changed, Lease, NodeIndex, Scan
from nodetide.model.records.nodes import Node

_UNREADABLE_TRIED_AFTER = timedelta(minutes=1)


def stored_index(records: ClusterRecords) -> NodeIndex:
    return records.get(rows.INDEX, NodeIndex) or NodeIndex()


def index_and_changes(records: ClusterRecords) -> tuple[NodeIndex, set[str]]:
    """Also the nodes whose changes no reconcile has taken yet."""
    # A reconcile moves names from these rows into the index, so they are read first.
    changed = _names_in(records.scan_by_key(rows.CHANGED, Changed).values())
    return records.get(rows.INDEX, NodeIndex, afresh=True) or NodeIndex(), changed


def current_index(records: ClusterRecords) -> NodeIndex:
    """With the changes that no reconcile has filed yet. It is for reading."""
    ledger, (index, changed) = records.state().ledger, index_and_changes(records)
    if not filing.is_current(index, ledger):
        return _with_entries(records, NodeIndex(), records.whole_state().nodes)
    unfiled = changed | index.leased()
    records.fresh_nodes(unfiled)
    return _with_entries(records, index, unfiled)


class Occupied(Exception):
    pass


class Worklist:
    """One reconcile's nodes. They are under its lease, so that reconciles which overlap share the work."""

    def __init__(self, records: ClusterRecords, by_timer: bool, may_wait: bool) -> None:
        """With `may_wait`, and for a large cluster's timer, it raises `Occupied` while another reconcile is at work."""
        self._records, self._now = records, records.context.runtime.now
        self._holder, self._is_timers_own = records.context.runtime.unique_id(), by_timer
        # For a timer that has found the cluster occupied.
        self._stands_in = False
        # Its size sets the length of the leases.
        self._ledger = records.state().ledger
        self._renew_at: datetime | None = None
        # Set if it falls to this reconcile to scan.
        self._scan_until: datetime | None = None
        records.retrying(partial(self._take_what_is_due, may_wait))
        # All that this reconcile looks at, with or without a lease.
        self._view, self._in_view = stored_index(records), dict[str, Node | None]()
        self.nodes = set(self._own(self._view))

    @property
    def by_timer(self) -> bool:
        return self._is_timers_own or self._stands_in

    @property
    def is_scan(self) -> bool:
        return self._scan_until is not None

    def index(self) -> NodeIndex:
        """With what this reconcile has seen."""
        seen = {node.name: node for node in self._records.last_seen(self.nodes)}
        news = [name for name in self.nodes if self._in_view.get(name, False) is not seen.get(name)]
        self._in_view |= {name: seen.get(name) for name in news}
        self._view = _with_entries(self._records, self._view, news)
        return self._view

    def free_among(self, names: Iterable[str]) -> set[str]:
        leases = stored_index(self._records).leases
        return set(names).difference(*(lease.nodes for holder, lease in leases.items() if holder != self._holder))

    def add(self, names: Iterable[str]) -> State:
        """Reads them, and leaves out those that another reconcile has."""
        free = self.free_among(names)
        self.nodes |= free
        return self._records.state(free)

    def take(self, names: Collection[str]) -> set[str]:
        """For work that is too much to do twice."""
        self.change(lambda index: self._leased(index, self.free_among(names)))
        own = self._own(stored_index(self._records)).intersection(names)
        self._records.fresh_nodes(own)
        self.nodes |= own
        return own

    def renew(self) -> None:
        """So that a lease can be short, and a worker that dies is soon replaced."""
        if self._renew_at and self._now() >= self._renew_at:
            self._renew_at = None
            self.change(lambda index: self._leased(index, set()) if self._holder in index.leases else index)

    def take_the_list(self, pause: timedelta) -> bool:
        """Whether this reconcile may list the VMs. If so, no other may for that long."""
        until = self._now() + pause

        def claimed(index: NodeIndex) -> NodeIndex:
            if index.no_list_before and self._now() < index.no_list_before:
                return index
            return self._leased(index, set()).model_copy(update={"no_list_before": until})

        return stored_index(self._records).no_list_before != until == self.change(claimed).no_list_before

    def file_scan(self, state: State, read_at: datetime) -> None:
        """The state has all nodes, as read from `read_at` on."""

        def repaired(index: NodeIndex) -> NodeIndex:
            if index.scan_lease is None or index.scan_lease.until != self._scan_until:
                return index
            names = (filing.names_in(index) | state.nodes.keys() | state.quarantined) - index.scan_lease.nodes
            entries = _entries(state, names, state.nodes, self._now())
            revision, restored_at = state.ledger.revision, state.ledger.restored_at
            scan = Scan(at=read_at, rows=len(state.nodes), revision=revision, restored_at=restored_at)
            filed = filing.filed(index, entries, self._now())
            if filed.labels != index.labels or not (index.recent_changes and filing.is_current(index, state.ledger)):
                filed = filing.with_changes(filed, self._records.context.runtime.unique_id(), None)
            return filed.model_copy(update={"scan_lease": None, "last_scan": scan})

        self._view = self.change(repaired)
        if self._view.last_scan and self._view.last_scan.at == read_at:
            self._in_view = {name: state.nodes[name] for name in state.nodes.keys() - self._view.leased()}

    def file(self, has_moving_set: bool) -> NodeIndex:
        def with_own_entries(index: NodeIndex) -> NodeIndex:
            leases = {holder: lease for holder, lease in index.leases.items() if holder != self._holder}
            filed = _with_entries(self._records, index, self._own(index))
            return filed.model_copy(update={"leases": leases, "has_moving_set": has_moving_set})

        return self.change(with_own_entries)

    def give_back(self) -> None:
        """After a failure, so that the next reconcile need not wait. The scan's lease stays, and paces its retries."""

        def ended(index: NodeIndex) -> NodeIndex:
            # The nodes stay under it, since their entries may be out of date.
            own = {self._holder: Lease(since=self._now(), until=self._now(), nodes=self._own(index))}
            leases = index.leases | own if self._holder in index.leases else index.leases
            is_timer_waiting = index.is_timer_waiting or self._stands_in
            return index.model_copy(update={"leases": leases, "is_timer_waiting": is_timer_waiting})

        with suppress(OperationFailed, NotFound):
            self.change(ended)

    def change(self, step: Callable[[NodeIndex], NodeIndex]) -> NodeIndex:
        def attempt() -> NodeIndex:
            # Or the write would bring a row of a cluster back that has just been removed.
            self._records.cluster()
            before = stored_index(self._records)
            if (after := step(before)) != before:
                self._records.write({rows.INDEX: after})
            return after

        return self._records.retrying(attempt)

    def _take_what_is_due(self, may_wait: bool) -> None:
        records = self._records
        state, index = records.state(), stored_index(records)
        may_wait |= self.by_timer and filing.is_large(state.ledger)
        if may_wait and self._holder not in index.leases and filing.is_occupied(index, self._now()):
            if self.by_timer and not index.is_timer_waiting:
                records.write({rows.INDEX: index.model_copy(update={"is_timer_waiting": True})})
            raise Occupied
        before, changes, now = index, records.scan_by_key(rows.CHANGED, Changed), self._now()
        self._stands_in |= index.is_timer_waiting
        index = index.model_copy(update={"is_timer_waiting": False})
        names = _names_in(changes.values()) | filing.due_now(index, now)
        if names or any(lease.until <= now for lease in index.leases.values()):
            index = self._leased(index, names)
        if changes:
            # Only a scan can find the nodes of a row that cannot be read.
            last_scan = None if None in changes.values() else index.last_scan
            index = filing.with_changes(index, records.context.runtime.unique_id(), _names_in(changes.values()))
            index = index.model_copy(update={"changed_at": now, "last_scan": last_scan})
        if filing.needs_scan(state, index, self.by_timer, now):
            lease = filing.scan_lease(index, state.ledger, now)
            index, self._scan_until = self._leased(index, set()).model_copy(update={"scan_lease": lease}), lease.until
        elif not (index.scan_lease and index.scan_lease.until == self._scan_until):
            self._scan_until = None
        if index != before:
            keys = list(changes)
            records.write({rows.INDEX: index}, keys[: MAX_TRANSACTION_ROWS - 1])
            # Any that stay only make the next reconcile look again.
            with suppress(Conflict):
                for batch in in_transactions(keys[MAX_TRANSACTION_ROWS - 1 :]):
                    records.write({}, batch)

    def _leased(self, index: NodeIndex, names: set[str]) -> NodeIndex:
        length = filing.lease_length(self._ledger)
        self._renew_at = self._now() + length / 2
        return filing.leased_to(index, self._holder, names, self._now(), length)

    def _own(self, index: NodeIndex) -> set[str]:
        return index.leases[self._holder].nodes if self._holder in index.leases else set()


def _names_in(changes: Iterable[Changed | None]) -> set[str]:
    return set[str]().union(*(change.nodes for change in changes if change))


def _with_entries(records: ClusterRecords, index: NodeIndex, names: Collection[str]) -> NodeIndex:
    if not names:
        return index
    now, seen = records.context.runtime.now(), {node.name: node for node in records.last_seen(names)}
    return filing.filed(index, _entries(records.state(), names, seen, now), now)


def _entries(state: State, names: Collection[str], nodes: Mapping[str, Node], now: datetime) -> dict[str, Entry]:
    unreadable = dict.fromkeys(state.quarantined.intersection(names), Entry(due_at=now + _UNREADABLE_TRIED_AFTER))
    known = entries_of(state, (nodes[name] for name in names if name in nodes), now)
    return dict.fromkeys(names, Entry()) | unreadable | known
