"""Deletes machines' VMs, always by name: many of one scale set in one call, and the rest one by one."""

from collections import defaultdict
from collections.abc import Sequence

from nodetide.control.cloud.calls import Calls
from nodetide.control.cloud.vm_spec import group_of
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports.logs import keep_log, log_of_failure
from nodetide.core.azure import rate_limits
from nodetide.model.reasons import Reason
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine
from nodetide.model.records.scale_sets import ScaleSet

# A set takes four writes a minute, which are kept for when they save many calls.
_FEWEST_AT_ONCE = 3


def delete_vms(records: ClusterRecords, calls: Calls, machines: Sequence[Machine]) -> dict[str, Reason]:
    """Returns Azure's reason for each that it refuses to delete."""
    _keep_consoles(records, calls, machines)
    by_set: dict[str | None, list[Machine]] = defaultdict(list)
    for machine in machines:
        by_set[machine.scale_set].append(machine)
    singly: list[Machine] = []
    for name, members in by_set.items():
        is_worth_a_write = name and len(members) >= _FEWEST_AT_ONCE and _takes_a_write(records, name)
        names = [machine.name_in_azure for machine in members]
        # One instance that has just gone may spoil the whole call. Single calls also tell each one's cause.
        if not (name and is_worth_a_write and calls.delete_instances(group_of(members[0]), name, names)):
            singly += members
    return calls.delete(singly)


def _keep_consoles(records: ClusterRecords, calls: Calls, machines: Sequence[Machine]) -> None:
    """The serial console is all that a VM leaves which never said what was wrong, and it goes with the VM."""
    failed = [machine for machine in machines if machine.reason and machine.reason.kind == "boot"]
    for log in calls.consoles([m for m in failed if not log_of_failure(records.context, records.name, m.vm)]):
        keep_log(records.context, records.name, log)


def _takes_a_write(records: ClusterRecords, name: str) -> bool:
    def attempt() -> bool:
        found = None if rows.SCALE_SETS + name in records.unreadable else records.get(rows.SCALE_SETS + name, ScaleSet)
        if found is None:
            return False
        budget, allowed = rate_limits.spend(found.writes, "write-to-set", 1, records.context.runtime.now())
        if allowed:
            records.write({rows.SCALE_SETS + name: found.model_copy(update={"writes": budget})})
        return bool(allowed)

    return records.retrying(attempt)
