"""How records are keyed and written. To change a format, raise FORMAT and add a migration."""

import hashlib
import json
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import BaseModel

from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)

RECORDS_TABLE = "nodetide"
HISTORY_TABLE = "nodetidehistory"

FORMAT = 8
FIRST_FORMAT_WITH_CANARY = 5
FIRST_FORMAT_WITH_DAYS = 7


def _note_vanished(shape: str, document: dict[str, Any]) -> dict[str, Any]:
    """Up to format 5, only a machine's reason says so."""
    for machine in {"Machine": [document], "Node": document.get("machines", [])}.get(shape, []):
        reason = machine.get("reason") or {}
        machine["has_vanished"] = reason.get("kind") == "evicted" and "gave notice" not in reason["message"]
    return document


# Entry n rewrites the JSON of a format-n record, given the name of its class, as format n + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], dict[str, Any]]] = {
    # Formats 2 to 5, 7 and 8 only added fields, each with a default.
    1: lambda _, document: document,
    2: lambda _, document: document,
    3: lambda _, document: document,
    4: lambda _, document: document,
    5: _note_vanished,
    6: lambda _, document: document,
    7: lambda _, document: document,
}

CANARY = "canary"
CLUSTER = "cluster"
LEDGER = "ledger"
HEAD = "head"
NEXT_RECONCILE = "next-pass"
INDEX = "index"
CHANGED = "index|"
ORPHANS = "orphans"
JOB_QUEUE = "job-queue"
FILES = "files"
HOSTS = "hosts|"
# In this order, so that one scan reads the changes and then the list that may have taken them in.
HOST_CHANGES, HOST_LIST = "hosts|changes|", "hosts|list"
HOST_LIST_PARTS = "host-list|"
SIGNING_KEY = "signing-key"
NODES = "node|"
RUNNING = "request|"
FINISHED = "finished|"
# Also in the history table, once the set is gone.
SCALE_SETS = "set|"
# Before the key of a row from a backup, until its restore ends.
STAGED = "staged|"
# Under NO_CLUSTER:
BUDGETS = "budget|"
# In the history table:
MACHINES = "machine|"
# The same machines, by when they existed.
DAYS, MONTHS = "day|", "month|"
LOGS = "log|"
DEAD_LETTERS = "dead-letter|"
NO_CLUSTER = "_deployment"
# There, under NO_CLUSTER:
AUDIT = "audit|"
IDEMPOTENCY = "receipt|"
INCIDENTS = "incident|"
GROUPS = "groups|"
PRUNING = "pruning"
PROBES = "probe|"
METRICS_TOKENS = "metrics-token|"
# There, under METERS, each with its cluster's name:
METERS = "_meters"
SUMMARY = "census|"
USAGE = "usage|"
JOB_METER, SPENT = "job-meter|", "spent|"
# The same time twice: by job, and in far fewer rows by user and account.
JOB_USAGE, OWNER_USAGE = "job-usage|", "owner-usage|"

RecordT = TypeVar("RecordT", bound=BaseModel)


class UnreadableRow(OperationFailed):
    def __init__(self, message: str, nodes: Collection[str] = ()) -> None:
        super().__init__(message)
        # The nodes that it keeps an event from, if not all.
        self.nodes = nodes


@dataclass(frozen=True)
class Row:
    key: str
    body: str
    format: int = FORMAT
    etag: str | None = None
    # By the table's own clock, for a row that was read.
    written_at: datetime | None = field(default=None, compare=False)

    def open(self, shape: type[RecordT]) -> RecordT:
        if self.format > FORMAT:
            raise UnreadableRow(f"Row {self.key} was written by a newer nodetide. Upgrade this one.")
        try:
            if self.format == FORMAT:
                return shape.model_validate_json(self.body)
            document = json.loads(self.body)
            for version in range(self.format, FORMAT):
                document = MIGRATIONS[version](shape.__name__, document)
            return shape.model_validate(document)
        except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
            raise UnreadableRow(f"Row {self.key} is damaged.") from None

    def open_if_sound(self, shape: type[RecordT]) -> RecordT | None:
        """For a row that can be done without, or written anew."""
        try:
            return self.open(shape)
        except UnreadableRow as error:
            log.warning("%s", error)
            return None


def sound_records(found: Iterable[Row], shape: type[RecordT]) -> list[RecordT]:
    return [record for row in found if (record := row.open_if_sound(shape)) is not None]


def node_key(name: str) -> str:
    """Padded, so that neighbouring nodes are neighbouring rows and one range query reads them."""
    stem, _, number = name.rpartition("-")
    return f"{NODES}{stem}|{number:0>6}"


def nodes_among(keys: Iterable[str]) -> frozenset[str]:
    parts = (key.removeprefix(NODES).rpartition("|") for key in keys if key.startswith(NODES))
    return frozenset(f"{stem}-{number.lstrip('0')}" for stem, _, number in parts)


def request_key(request_id: str) -> str:
    """A hash, because an id may be any text and a row key may not."""
    return hashlib.sha256(request_id.encode()).hexdigest()[:32]


def time_key(time: datetime) -> str:
    """Sorts as the times do."""
    return f"{time.astimezone(UTC):%Y%m%dT%H%M%S.%f}"
