"""Load, decide, commit: one invocation's view of one cluster's rows.

Rows are kept between steps, since an ETag guards every write. They are read in a fixed order: ledger, request,
nodes. So a request is never newer than the nodes it is judged by, and a ledger that is older fails to commit.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from nodetide.control.context import Context
from nodetide.control.ports import Conflict
from nodetide.control.telemetry import note_changes
from nodetide.core.decide import decide
from nodetide.core.facts import Fact
from nodetide.core.state import Outcome, State
from nodetide.model.errors import NotFound, OperationFailed
from nodetide.model.names import is_name, pool_of
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster, Head
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.nodes import Node
from nodetide.model.records.requests import Request
from nodetide.model.records.rows import RecordT, Row
from nodetide.model.records.scale_sets import ScaleSet

_ATTEMPTS = 40

Result = TypeVar("Result")


class _Version(NamedTuple):
    etag: str | None
    record: BaseModel


class UnknownCluster(NotFound):
    def __init__(self, name: str) -> None:
        super().__init__(f"Unknown cluster {name[:60]!r}. See `nodetide cluster list`, or apply its file first.")


@lru_cache(64)
def _cluster_in(row: Row) -> Cluster:
    """Every invocation reads this row, which seldom changes and is the slowest to check."""
    return row.open(Cluster)


class ClusterRecords:
    def __init__(self, context: Context, name: str) -> None:
        if not is_name(name):
            raise UnknownCluster(name)
        self.context = context
        self.name = name
        # None marks a row that is known to be absent.
        self._known: dict[str, _Version | None] = {}
        # Outlasts `forget`, so that a row which is read again unchanged is not parsed and held a second time.
        self._opened: dict[str, _Version] = {}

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
        keys = [rows.node_key(name) for name in nodes if pool_of(self.name, name)]
        return State(cluster, ledger, head, found, {node.name: node for node in self._get_all(keys, Node)}, launch)

    def whole_state(self) -> State:
        self.state()
        return self.state(node.name for node in self.scan(rows.NODES, Node))

    def request(self, key: str) -> Request | None:
        if rows.RUNNING + key not in self._known:
            self._forget_nodes()
        return self.get(rows.RUNNING + key, Request) or self.get(rows.FINISHED + key, Request)

    def running_requests(self) -> list[Request]:
        self._forget_nodes()
        return sorted(self.scan(rows.RUNNING, Request), key=lambda request: request.created_at)

    def apply(self, fact: Fact) -> Outcome:
        def attempt() -> Outcome:
            state = self.state(fact.nodes, fact.request, fact.scale_set)
            outcome = decide(state, fact, self.context.runtime.now())
            self._commit(outcome)
            note_changes(state, outcome)
            return outcome

        return self.retrying(attempt)

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        for count in range(_ATTEMPTS):
            try:
                return attempt()
            except Conflict:
                self.forget()
                self.context.runtime.back_off(count)
        raise OperationFailed(f"The records of {self.name} are too busy to change. Try again.")

    def get(self, key: str, shape: type[RecordT]) -> RecordT | None:
        return next(iter(self._get_all([key], shape)), None)

    def scan(self, prefix: str, shape: type[RecordT], written_since: datetime | None = None) -> list[RecordT]:
        found = self.context.store.scan(self.name, prefix, written_since)
        self._take(found, shape)
        return self._get_all([row.key for row in found], shape)

    def write(self, put: dict[str, BaseModel], remove: Sequence[str] = ()) -> None:
        """Commit, on condition that each row is as this view last saw it."""
        written = {key: Row(key, record.model_dump_json(), etag=self._etag(key)) for key, record in put.items()}
        removed = [Row(key, "", etag=self._etag(key)) for key in remove if self._etag(key)]
        if not written and not removed:
            return
        etags = self.context.store.commit(self.name, list(written.values()), removed)
        for key, record in put.items():
            self._known[key] = self._opened[key] = _Version(etags[key], record)
        self._known.update(dict.fromkeys(remove))

    def forget(self) -> None:
        self._known.clear()

    def _commit(self, outcome: Outcome) -> None:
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
                put[rows.FINISHED + request.key] = request
                remove.append(rows.RUNNING + request.key)
        self.write(put | {rows.node_key(node.name): node for node in outcome.nodes}, remove)

    def _get_all(self, keys: Sequence[str], shape: type[RecordT]) -> list[RecordT]:
        if missing := [key for key in keys if key not in self._known]:
            found = self.context.store.read(self.name, missing)
            self._known.update(dict.fromkeys(missing))
            self._take(found.values(), shape)
        entries = (self._known[key] for key in keys)
        return [entry.record for entry in entries if entry and isinstance(entry.record, shape)]

    def _take(self, found: Iterable[Row], shape: type[BaseModel]) -> None:
        for row in found:
            if row.key not in self._opened or self._opened[row.key].etag != row.etag:
                self._opened[row.key] = _Version(row.etag, _cluster_in(row) if shape is Cluster else row.open(shape))
            self._known[row.key] = self._opened[row.key]

    def _etag(self, key: str) -> str | None:
        entry = self._known.get(key)
        return entry.etag if entry else None

    def _forget_nodes(self) -> None:
        self._known = {key: entry for key, entry in self._known.items() if not key.startswith(rows.NODES)}
