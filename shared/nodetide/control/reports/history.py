"""Machines that are gone. They leave their node's row, so that a scan reads only what is alive."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict, Store, in_transactions
from nodetide.core.reasons import is_intended
from nodetide.core.reports.usage import seconds_of
from nodetide.model.api.reports import HistoryEntry
from nodetide.model.records import rows
from nodetide.model.records.history import PastMachines, Pruning
from nodetide.model.records.nodes import Machine, MachineState, Node

_VM_NAME = re.compile(r"[\w.-]+", re.ASCII)
# A machine that lived longer is filed under its months.
_MOST_DAYS = 7
# Each has a hundred machines, and a transaction holds 4 MiB.
_ROWS_AT_ONCE = 10


def archive(context: Context, cluster: str, machines: Sequence[Machine]) -> None:
    file_by_time(context, cluster, machines)
    kept = [rows.Row(rows.MACHINES + machine.vm, machine.model_dump_json()) for machine in machines]
    add_missing(context.history, cluster, kept)


def file_by_time(context: Context, cluster: str, machines: Sequence[Machine]) -> None:
    """Under each day on which they existed, so that a report reads only its own period."""
    periods, now = defaultdict(list), context.runtime.now()
    for entry in (entry_of(cluster, machine, now) for machine in machines):
        first, last = (time.astimezone(UTC).date() for time in (entry.planned_at, entry.gone_at or now))
        days = [first + timedelta(days=number) for number in range((last - first).days + 1)]
        for period in set(map(day_key if len(days) <= _MOST_DAYS else month_key, days)):
            periods[period].append(entry)
    new = [
        rows.Row(
            f"{period}|{rows.request_key(' '.join(each.vm for each in some))}",
            PastMachines(machines=some).model_dump_json(),
        )
        for period, entries in sorted(periods.items())
        for some in map(list, in_transactions(entries))
    ]
    for start in range(0, len(new), _ROWS_AT_ONCE):
        add_missing(context.history, cluster, new[start : start + _ROWS_AT_ONCE])


def day_key(day: date) -> str:
    return f"{rows.DAYS}{day.isoformat()}"


def month_key(day: date) -> str:
    return f"{rows.MONTHS}{day.isoformat()[:7]}"


def pruning_of(context: Context) -> tuple[rows.Row, Pruning]:
    row = context.history.read(rows.NO_CLUSTER, [rows.PRUNING]).get(rows.PRUNING)
    return row or rows.Row(rows.PRUNING, ""), (row.open_if_sound(Pruning) if row else None) or Pruning()


def archived(context: Context, cluster: str, vms: Iterable[str]) -> dict[str, Machine]:
    found = context.history.read(cluster, [rows.MACHINES + vm for vm in vms if _VM_NAME.fullmatch(vm)])
    return {machine.vm: machine for machine in rows.sound_records(found.values(), Machine)}


def archived_under(context: Context, cluster: str, prefix: str) -> list[Machine]:
    return rows.sound_records(context.history.scan(cluster, rows.MACHINES + prefix), Machine)


def machines_between(
    records: ClusterRecords, since: datetime, until: datetime, only_failed: bool
) -> list[HistoryEntry]:
    """Those that existed at some time in the period."""
    context, now = records.context, records.context.runtime.now()
    # The node rows first, so that a machine which moves to the history meanwhile is not missed.
    machines = [machine for node in records.scan(rows.NODES, Node) for machine in node.machines]
    if not pruning_of(context)[1].has_filed_all:
        machines += archived_under(context, records.name, "")
    entries = {machine.name_in_azure: entry_of(records.name, machine, now) for machine in machines}
    entries |= past_machines(context, records.name, since, until)
    return [
        entry
        for entry in entries.values()
        if entry.planned_at <= until and (entry.gone_at or now) >= since
        if not only_failed or (entry.reason and not is_intended(entry.reason))
    ]


def past_machines(context: Context, cluster: str, since: datetime, until: datetime) -> dict[str, HistoryEntry]:
    """By VM, those that are gone and are filed under the period's days or months."""
    first, last = (time.astimezone(UTC).date() for time in (since, until))
    ranges = ((key_of(first), f"{key_of(last)}|~") for key_of in (day_key, month_key))
    stored = (row for keys in ranges for row in context.history.between(cluster, *keys))
    return {entry.vm: entry for each in rows.sound_records(stored, PastMachines) for entry in each.machines}


def entry_of(cluster: str, machine: Machine, now: datetime) -> HistoryEntry:
    return HistoryEntry(
        cluster=cluster,
        **machine.model_dump(include={"node", "pool", "state", "reason"}),
        **machine.offering.model_dump(include={"size", "priority", "zone"}),
        vm=machine.name_in_azure,
        planned_at=machine.planned_at,
        ready_at=machine.timeline.get(MachineState.READY),
        gone_at=machine.timeline.get(MachineState.GONE),
        seconds=seconds_of(machine, now),
    )


def add_missing(store: Store, partition: str, new: Sequence[rows.Row]) -> int:
    """Leaves each row that exists as it is. Returns how many did not."""
    added = 0
    for batch in in_transactions(new):
        try:
            added += len(store.commit(partition, batch))
        except Conflict:
            if len(batch) > 1:
                added += sum(add_missing(store, partition, [row]) for row in batch)
    return added
