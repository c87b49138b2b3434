"""The audit log. An entry is written before its change, so that no change can lack one."""

import logging
from contextlib import suppress
from datetime import datetime

from nodetide.control.context import Context
from nodetide.control.ports import Conflict, put_one
from nodetide.model.api.callers import Caller
from nodetide.model.errors import OperationFailed
from nodetide.model.reasons import fit_to_store
from nodetide.model.records import rows
from nodetide.model.records.history import AuditEntry

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 2000


class Entry:
    def __init__(self, context: Context, caller: Caller, action: str, cluster: str | None, detail: str) -> None:
        self._context = context
        now = context.runtime.now()
        self._entry = AuditEntry(
            id=f"{rows.time_key(now)}-{context.runtime.unique_id()[:8]}",
            time=now,
            who=caller.name,
            who_id=caller.id,
            action=action,
            cluster=cluster,
            detail=_fit_to_keep(detail),
            status=None,
        )
        self._row = rows.Row(rows.AUDIT + self._entry.id, "")
        self._write()

    def close(self, status: int, detail: str | None = None, cluster: str | None = None) -> None:
        entry = self._entry
        entry.cluster = entry.cluster or cluster
        entry.status, entry.detail = status, entry.detail if detail is None else _fit_to_keep(detail)
        log.info("%s: %s, answered %d", entry.who, entry.action, status, extra={"cluster": entry.cluster})
        # The caller is to hear the outcome, even if the audit log cannot.
        with suppress(OperationFailed):
            self._write()

    def _write(self) -> None:
        # Nobody else writes this row. The SDK has repeated a call whose answer was lost.
        with suppress(Conflict):
            self._row = put_one(self._context.history, rows.NO_CLUSTER, self._row, self._entry)


def entries_between(context: Context, since: datetime, until: datetime) -> list[AuditEntry]:
    first, last = rows.AUDIT + rows.time_key(since), f"{rows.AUDIT}{rows.time_key(until)}~"
    return rows.sound_records(context.history.between(rows.NO_CLUSTER, first, last), AuditEntry)


def _fit_to_keep(detail: str) -> str:
    if len(detail) > _MOST_CHARACTERS:
        detail = f"{detail[:_MOST_CHARACTERS]} ..."
    return fit_to_store(detail)
