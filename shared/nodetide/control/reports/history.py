"""Machines that are gone. They leave their node's row, so that a reconcile reads only what is alive."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict, Store, in_transactions
from nodetide.core.reasons import is_intended
from nodetide.core.reports.usage import seconds_of
from nodetide.model.api.reports import HistoryEntry
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine, MachineState, Node

_VM_NAME = re.compile(r"[\w.-]+", re.ASCII)


def archive(context: Context, cluster: str, machines: Sequence[Machine]) -> None:
    kept = [rows.Row(rows.MACHINES + machine.vm, machine.model_dump_json()) for machine in machines]
    add_missing(context.history, cluster, kept)


def archived(context: Context, cluster: str, vms: Iterable[str]) -> dict[str, Machine]:
    # One by one: a range between two names may hold years of machines.
    found = (context.history.read(cluster, [rows.MACHINES + vm]) for vm in sorted(set(vms)) if _VM_NAME.fullmatch(vm))
    return {machine.vm: machine for some in found for machine in rows.sound_records(some.values(), Machine)}


def archived_under(context: Context, cluster: str, prefix: str) -> list[Machine]:
    return rows.sound_records(context.history.scan(cluster, rows.MACHINES + prefix), Machine)


def machines_between(
    records: ClusterRecords, since: datetime, until: datetime, only_failed: bool
) -> list[HistoryEntry]:
    """Those that existed at some time in the period."""
    context, now = records.context, records.context.runtime.now()
    # The node rows first, so that a machine which moves to the history meanwhile is not missed.
    found = [machine for node in records.scan(rows.NODES, Node) for machine in node.machines]
    found += rows.sound_records(context.history.scan(records.name, rows.MACHINES), Machine)
    return [
        HistoryEntry(
            cluster=records.name,
            **machine.model_dump(include={"node", "pool", "state", "reason"}),
            **machine.offering.model_dump(include={"size", "priority", "zone"}),
            vm=machine.name_in_azure,
            planned_at=machine.planned_at,
            ready_at=machine.timeline.get(MachineState.READY),
            gone_at=machine.timeline.get(MachineState.GONE),
            seconds=seconds_of(machine, now),
        )
        for machine in {machine.vm: machine for machine in found}.values()
        if machine.planned_at <= until and machine.timeline.get(MachineState.GONE, now) >= since
        if not only_failed or (machine.reason and not is_intended(machine.reason))
    ]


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
