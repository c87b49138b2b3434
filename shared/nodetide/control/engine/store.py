"""Load, decide, commit: one invocation's view of one cluster's rows.

Rows are kept between steps, since an ETag guards every write. They are read in a fixed order: ledger, request,
nodes. So a request is never newer than the nodes it is judged by, and a ledger that is older fails to commit.
Where the ledger or a request has changed since, the nodes on which a change to it would rest are read again.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from nodetide.control.context import Context
from nodetide.control.engine.backlog import backlog_of
from nodetide.control.ports import Conflict, put_one
from nodetide.control.telemetry import note_changes
from nodetide.core.decide import decide
from nodetide.core.facts import Fact
from nodetide.core.index.entries import with_news
from nodetide.core.reasons import OUTCOME_LOST
from nodetide.core.state import Backlog, Outcome, State
from nodetide.model.errors import NotFound, OperationFailed
from nodetide.model.hostlist import fold
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.names import is_name, pool_of
from nodetide.model.records import rows
from nodetide.model.records.cluster import Canary, Cluster, Head, Orphans
from nodetide.model.records.hosts import HostChanges, host_changes
from nodetide.model.records.index import Changed, NodeIndex
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.nodes import Node
from nodetide.model.records.requests import Request
from nodetide.model.records.rows import RecordT, Row, UnreadableRow
from nodetide.model.records.scale_sets import ScaleSet

_ATTEMPTS = 40
# One of these that cannot be read is written anew.
_DISPOSABLE = (rows.HEAD, rows.NEXT_RECONCILE, rows.INDEX, rows.ORPHANS, rows.SIGNING_KEY)
# In a burst, thousands of agents' calls would each read these.
_READ_BY_ALL = (
    *(rows.CANARY, rows.CLUSTER, rows.LEDGER, rows.HEAD, rows.NEXT_RECONCILE),
    *(rows.SIGNING_KEY, rows.RUNNING, rows.SCALE_SETS),
)
# In case the store has named the wrong row as the cause.
_CONFLICTS_BEFORE_REREADING = 3
# The batches of one fact share a look at the queue.
_BACKLOG_KEEPS = timedelta(seconds=2)

Result = TypeVar("Result")


class _Version(NamedTuple):
    etag: str | None
    # None if it cannot be read.
    record: BaseModel | None


class TooBusy(OperationFailed):
    pass


class UnknownCluster(NotFound):
    def __init__(self, name: str) -> None:
        super().__init__(f"Unknown cluster {name[:60]!r}. See `nodetide cluster list`, or apply its file first.")


def _opened_anew(row: Row, shape: type[BaseModel]) -> BaseModel:
    return row.open(shape)


# Many invocations read the same version of these rows. Few are kept of those that may list thousands of nodes.
_OPENERS: dict[type[BaseModel], Callable[[Row, type[BaseModel]], BaseModel]] = {
    shape: lru_cache(2)(_opened_anew) for shape in (Ledger, Head, Request, ScaleSet, NodeIndex)
}
_OPENERS[Cluster] = lru_cache(64)(_opened_anew)


class ClusterRecords:
    def __init__(self, context: Context, name: str, shares_reads: bool = False) -> None:
        """
        With `shares_reads`, it takes rows that are no node's as this process has just read them. That is as if it
        had read them itself and then stalled, which any function may do.
        """
        if not is_name(name):
            raise UnknownCluster(name)
        self.context = context
        self.name = name
        self._shares_reads = shares_reads
        # None marks a row that is known to be absent.
        self._known: dict[str, _Version | None] = {}
        # Outlasts `forget`, so that a row which is read again unchanged is not parsed and held a second time.
        self._opened: dict[str, _Version] = {}
        # The keys of the nodes that were read before the ledger or a request that is known now.
        self._older: set[str] = set()
        self._conflicts = 0
        # Why each row cannot be read, of those that were tried.
        self.unreadable: dict[str, str] = {}
        self._canary: Row | None = None
        self._backlog: tuple[datetime, Backlog] | None = None

    def cluster(self) -> Cluster:
        cluster = self.get(rows.CLUSTER, Cluster)
        if cluster is None:
            raise UnknownCluster(self.name)
        return cluster

    def state(self, nodes: Iterable[str] = (), request: str | None = None, scale_set: str | None = None) -> State:
        ledger = self.get(rows.LEDGER, Ledger)
        if ledger is None or ledger.revision != self.cluster().revision:
            self.forget()
            ledger = self.get(rows.LEDGER, Ledger) or Ledger()
        cluster = self.cluster()
        head = self.get(rows.HEAD, Head) if cluster.spec.head_decides or cluster.spec.head_packs else None
        found = self.request(request) if request else None
        launch = self.get(rows.SCALE_SETS + scale_set, ScaleSet) if scale_set else None
        return State(cluster, ledger, head, found, self.nodes(nodes), launch, quarantined=self.quarantined())

    def orphans(self) -> Orphans:
        return self.get(rows.ORPHANS, Orphans) or Orphans()

    def nodes(self, names: Iterable[str]) -> dict[str, Node]:
        """Leaves out those that cannot be read."""
        keys = [rows.node_key(name) for name in names if pool_of(self.name, name)]
        return {node.name: node for node in self._get_all(keys, Node)}

    def fresh_nodes(self, names: Collection[str]) -> dict[str, Node]:
        self._drop(map(rows.node_key, names))
        return self.nodes(names)

    def last_seen(self, names: Iterable[str]) -> list[Node]:
        """Reads nothing, however long ago that was."""
        versions = (self._opened.get(rows.node_key(name)) for name in names)
        return [version.record for version in versions if version and isinstance(version.record, Node)]

    def quarantined(self) -> frozenset[str]:
        return rows.nodes_among(self.unreadable)

    def check_readable(self, names: Iterable[str]) -> None:
        """Of nodes that have been read."""
        if found := self.quarantined().intersection(names):
            raise UnreadableRow(f"{shortened(fold(found))}: {self.unreadable[rows.node_key(min(found))]}", found)

    def canary(self) -> Row:
        """It is made at its first use, and always read back, since only then is its ETag spelt the same each time."""
        while self._canary is None:
            self._canary = self._read([rows.CANARY]).get(rows.CANARY)
            if self._canary is None:
                with suppress(Conflict):
                    put_one(self.context.store, self.name, Row(rows.CANARY, ""), Canary(is_second=self._had_a_canary()))
        return self._canary

    def whole_state(self) -> State:
        state = self.state()
        nodes = {node.name: node for node in self.scan(rows.NODES, Node) if pool_of(self.name, node.name)}
        return replace(state, nodes=nodes, quarantined=self.quarantined())

    def request(self, key: str) -> Request | None:
        return self.get(rows.RUNNING + key, Request) or self.get(rows.FINISHED + key, Request)

    def running_requests(self) -> list[Request]:
        return sorted(self.scan(rows.RUNNING, Request), key=lambda request: request.created_at)

    def apply(self, fact: Fact) -> Outcome:
        def attempt() -> Outcome:
            state, outcome = self._decide(fact)
            unguarded = set(map(rows.node_key, fact.nodes)) - {rows.node_key(node.name) for node in outcome.nodes}
            if (outcome.ledger or outcome.request or outcome.scale_set) and unguarded & self._older:
                self._drop(unguarded & self._older)
                state, outcome = self._decide(fact)
            self._commit(state, outcome)
            note_changes(state, outcome)
            return outcome

        return self.retrying(attempt)

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        for count in range(_ATTEMPTS):
            try:
                return attempt()
            except Conflict:
                self.forget_shared()
                self.context.runtime.back_off(count)
        raise TooBusy(f"The records of {self.name} are too busy to change. Try again.")

    def get(self, key: str, shape: type[RecordT], afresh: bool = False) -> RecordT | None:
        if afresh:
            self._drop([key])
            self.context.recent_rows.drop(self.name, [key])
        found = next(iter(self._get_all([key], shape)), None)
        if found is None and key in self.unreadable:
            raise UnreadableRow(self.unreadable[key])
        return found

    def scan(self, prefix: str, shape: type[RecordT]) -> list[RecordT]:
        """Leaves out the rows that cannot be read."""
        return [record for record in self.scan_by_key(prefix, shape).values() if record]

    def scan_by_key(self, prefix: str, shape: type[RecordT]) -> dict[str, RecordT | None]:
        found = self.context.store.scan(self.name, prefix)
        self._take(found, shape)
        records = {row.key: self._opened[row.key].record for row in found}
        return {key: record if isinstance(record, shape) else None for key, record in records.items()}

    def write(self, put: dict[str, BaseModel], remove: Sequence[str] = ()) -> None:
        """Commit, on condition that each row is as this view last saw it."""
        written = {key: Row(key, record.model_dump_json(), etag=self._etag(key)) for key, record in put.items()}
        removed = [Row(key, "", etag=self._etag(key)) for key in remove if self._etag(key)]
        if not written and not removed:
            return
        self.context.recent_rows.drop(self.name, [*put, *remove])
        try:
            etags = self.context.store.commit(self.name, list(written.values()), removed)
        except Conflict as conflict:
            self._conflicts += 1
            if (conflict.key or rows.NODES).startswith(rows.NODES) or self._conflicts >= _CONFLICTS_BEFORE_REREADING:
                self._drop([*put, *remove])
                self._conflicts = 0
            self.forget_shared()
            raise
        self._conflicts = 0
        self._older.difference_update(put)
        for key, record in put.items():
            self._known[key] = self._opened[key] = _Version(etags[key], record)
        self._note_absent(remove)

    def forget(self) -> None:
        self._known.clear()
        self._older.clear()
        self.forget_shared()

    def forget_shared(self) -> None:
        """Every row but the nodes'."""
        self._known = {key: entry for key, entry in self._known.items() if key.startswith(rows.NODES)}
        self._canary, self._shares_reads = None, False

    def _decide(self, fact: Fact) -> tuple[State, Outcome]:
        if self._shares_reads and self.state().ledger.canary != self.canary().etag:
            # The canary may merely be the older of the two.
            self.forget_shared()
        state = replace(self.state(fact.nodes, fact.request, fact.scale_set), canary=self.canary())
        outcome = decide(state, fact, self.context.runtime.now())
        if outcome.needs_backlog:
            # An event that is handled from here on changes its node's ETag.
            outcome = decide(replace(state, backlog=self._recent_backlog()), fact, self.context.runtime.now())
        return state, outcome

    def _had_a_canary(self) -> bool:
        """The summary is in another table, and its format shows which release has been at work."""
        ledger = self.context.store.read(self.name, [rows.LEDGER]).get(rows.LEDGER)
        key = rows.SUMMARY + self.name
        summary = self.context.history.read(rows.METERS, [key]).get(key)
        return bool(ledger and summary and ledger.format < rows.FIRST_FORMAT_WITH_CANARY <= summary.format)

    def _recent_backlog(self) -> Backlog:
        now = self.context.runtime.now()
        if self._backlog is None or now > self._backlog[0] + _BACKLOG_KEEPS:
            self._backlog = now, backlog_of(self.context, self.name)
        return self._backlog[1]

    def _commit(self, state: State, outcome: Outcome) -> None:
        put: dict[str, BaseModel] = {}
        remove = []
        if outcome.ledger:
            put[rows.LEDGER] = outcome.ledger
        if outcome.head:
            put[rows.HEAD] = outcome.head
        if outcome.scale_set:
            put[rows.SCALE_SETS + outcome.scale_set.name] = outcome.scale_set
        if request := outcome.request:
            if request.state == "running":
                put[rows.RUNNING + request.key] = request
            else:
                # A copy that was put back over newer rows may have brought back a request whose end is still known.
                if not (request.reason == OUTCOME_LOST and self.get(rows.FINISHED + request.key, Request)):
                    put[rows.FINISHED + request.key] = request
                remove.append(rows.RUNNING + request.key)
        put |= {rows.node_key(node.name): node for node in outcome.nodes}
        now = self.context.runtime.now()
        if names := with_news(state, outcome.nodes, now):
            put[rows.CHANGED + self.context.runtime.unique_id()] = Changed(nodes=names)
        if hosts := host_changes(state.nodes, outcome.nodes):
            put[f"{rows.HOST_CHANGES}{rows.time_key(now)}-{self.context.runtime.unique_id()}"] = HostChanges(
                hosts=hosts
            )
        self.write(put, remove)

    def _get_all(self, keys: Sequence[str], shape: type[RecordT]) -> list[RecordT]:
        if missing := [key for key in keys if key not in self._known]:
            found = self._read(missing)
            self._note_absent([key for key in missing if key not in found])
            self._take(found.values(), shape)
        entries = (self._known[key] for key in keys)
        return [entry.record for entry in entries if entry and isinstance(entry.record, shape)]

    def _read(self, keys: Sequence[str]) -> dict[str, Row]:
        context = self.context
        if self._shares_reads and keys[0].startswith(_READ_BY_ALL):
            return context.recent_rows.read(context.store, self.name, keys[0], context.runtime.now())
        return context.store.read(self.name, keys)

    def _take(self, found: Iterable[Row], shape: type[BaseModel]) -> None:
        is_news = False
        for row in found:
            if row.key not in self._opened or self._opened[row.key].etag != row.etag:
                self._opened[row.key], is_news = _Version(row.etag, self._open(row, shape)), True
            self._known[row.key] = self._opened[row.key]
            self._older.discard(row.key)
        if is_news and shape in (Ledger, Request):
            self._older = {key for key in self._known if key.startswith(rows.NODES)}

    def _open(self, row: Row, shape: type[BaseModel]) -> BaseModel | None:
        self.unreadable.pop(row.key, None)
        try:
            return _OPENERS.get(shape, _opened_anew)(row, shape)
        except UnreadableRow as error:
            if not row.key.startswith(_DISPOSABLE):
                self.unreadable[row.key] = str(error)
            return None

    def _etag(self, key: str) -> str | None:
        entry = self._known.get(key)
        return entry.etag if entry else None

    def _note_absent(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._known[key] = None
            self._opened.pop(key, None)
            self._older.discard(key)

    def _drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._known.pop(key, None)
