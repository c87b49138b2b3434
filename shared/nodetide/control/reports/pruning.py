"""Removes from the history table what is past its retention period, by walking through it a little each minute."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby

from nodetide.control.api.idempotency import remove_old_idempotency_records
from nodetide.control.context import Context, Retention
from nodetide.control.ports import SCANNED_PER_SECOND, Conflict, in_transactions, put_one, remove_all
from nodetide.control.reports.history import day_key, file_by_time, month_key, pruning_of
from nodetide.model.records import rows
from nodetide.model.records.logs import Log
from nodetide.model.records.nodes import Machine
from nodetide.model.records.rows import Row
from nodetide.model.records.summary import Summary

_PAGES_A_MINUTE = 2
_WALK_EVERY, _IDEMPOTENCY_PRUNED_EVERY = timedelta(days=1), timedelta(hours=1)


def prune_history(context: Context) -> None:
    (row, before), now = pruning_of(context), context.runtime.now()
    walk = before.model_copy()
    if walk.idempotency_pruned_at is None or now >= walk.idempotency_pruned_at + _IDEMPOTENCY_PRUNED_EVERY:
        remove_old_idempotency_records(context)
        walk.idempotency_pruned_at = now
    if walk.after is None and (walk.began_at is None or now >= walk.began_at + _WALK_EVERY):
        walk.began_at, walk.after = now, ("", "")
    # After a conflict, the same rows come again in a minute.
    with suppress(Conflict):
        for _ in range(_PAGES_A_MINUTE):
            if walk.after:
                page = context.history.page(walk.after, SCANNED_PER_SECOND)
                for partition, found in groupby(page, lambda each: each[0]):
                    _prune(context, partition, [row for _, row in found], now)
                walk.after = (page[-1][0], page[-1][1].key) if page else None
                walk.has_filed_all |= not page
        if walk != before:
            put_one(context.history, rows.NO_CLUSTER, row, walk)


def walk_again(context: Context) -> None:
    """For machines of an earlier release, which a restore has brought back."""
    row, _ = pruning_of(context)
    while row.etag:
        with suppress(Conflict):
            context.history.commit(rows.NO_CLUSTER, [], [row])
        row, _ = pruning_of(context)


def is_unfiled(row: Row) -> bool:
    return row.key.startswith(rows.MACHINES) and row.format < rows.FIRST_FORMAT_WITH_DAYS


def _prune(context: Context, partition: str, found: Sequence[Row], now: datetime) -> None:
    expired = [row for row in found if _has_expired(row, context.retention, now)]
    remove_all(context.history, partition, expired)
    gone = {row.key for row in expired}
    unfiled = {
        row: machine
        for row in found
        if is_unfiled(row) and row.key not in gone and (machine := row.open_if_sound(Machine))
    }
    file_by_time(context, partition, list(unfiled.values()))
    for batch in in_transactions(list(unfiled)):
        context.history.commit(
            partition, [Row(row.key, unfiled[row].model_dump_json(), etag=row.etag) for row in batch]
        )


def _has_expired(row: Row, keep: Retention, now: datetime) -> bool:
    """A row that cannot be read stays."""
    kind, last_day = row.key.partition("|")[0] + "|", (now - keep.machines).astimezone(UTC).date()
    match kind:
        case rows.MACHINES:
            machine = row.open_if_sound(Machine)
            return machine is not None and max(machine.timeline.values()) < now - keep.machines
        case rows.DAYS:
            return row.key < day_key(last_day)
        case rows.MONTHS:
            return row.key < month_key(last_day)
        case rows.SCALE_SETS:
            return row.written_at is not None and row.written_at < now - keep.machines
        case rows.LOGS:
            log = row.open_if_sound(Log)
            return log is not None and log.time < now - keep.logs
        case rows.USAGE:
            return row.key.rpartition("|")[2] < rows.time_key(now - keep.usage)
        case rows.SUMMARY:
            summary = row.open_if_sound(Summary)
            return summary is not None and summary.taken_at < now - keep.usage
        case rows.JOB_USAGE | rows.OWNER_USAGE:
            return row.key.split("|")[2] < f"{(now - keep.usage).astimezone(UTC):%F}"
        case rows.JOB_METER | rows.SPENT:
            return row.written_at is not None and row.written_at < now - keep.usage
        case rows.AUDIT:
            return row.key < rows.AUDIT + rows.time_key(now - keep.audit)
    return False
