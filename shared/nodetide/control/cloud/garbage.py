"""What is left in Azure that no live record accounts for. Only what the records call gone is deleted.

A VM is known by its tags. A scale set is known by its name, since Azure may not pass its tags on.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from nodetide.control.cloud.vm_spec import NODE_TAG, groupings_for, is_ours, set_of, vm_of
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Group, Part, Vm
from nodetide.control.reports.history import archived
from nodetide.model.names import node_of
from nodetide.model.records import rows
from nodetide.model.records.cluster import Orphans
from nodetide.model.records.scale_sets import ScaleSet

log = logging.getLogger(__name__)


def sweep(executor: Executor, lists: Mapping[Group, list[Vm] | None]) -> bool:
    """Returns whether nothing was left to delete, as far as Azure would say."""
    context, records = executor.context, executor.records
    listed = {group: vms for group, vms in lists.items() if vms is not None}
    late: list[tuple[Group, str]] = []
    orphans: list[Vm] = []
    for group, vms in listed.items():
        recorded_as_gone, unrecorded = sort_unrecorded(records, vms)
        late += [(group, vm.name) for vm in recorded_as_gone]
        orphans += unrecorded
    executor.calls.delete_named(late)
    leftovers: list[Part] = []
    for group, vms in listed.items():
        in_use = {vm.name for vm in vms}
        parts = executor.calls.parts_in(group) or []
        ours = [part for part in parts if is_ours(context, records.name, part)]
        leftovers += [*_spent_groupings(records, ours), *left_by_sets(executor, group, vms, parts)]
        unused = [(part, vm) for part in ours if (vm := vm_of(part)) and vm not in in_use]
        gone = archived(context, records.name, [vm for _, vm in unused])
        leftovers += [part for part, vm in unused if vm in gone]
    executor.calls.delete_parts(leftovers)
    if len(listed) == len(lists):
        names = sorted(vm.name for vm in orphans)
        if names:
            log.error("Cluster %s has VMs without a record. See `nodetide orphans`: %s", records.name, names)
        note_orphans(records, names)
    return not (late or leftovers or executor.calls.lacks_a_list)


def sort_unrecorded(records: ClusterRecords, listed: Sequence[Vm]) -> tuple[list[Vm], list[Vm]]:
    """Those recorded as gone, and the orphans. For these the table was lost or restored, and jobs may run there."""
    listed = [vm for vm in listed if vm.status != "deleting"]
    ours = [vm for vm in listed if is_ours(records.context, records.name, vm) and not vm.scale_set]
    late, unrecorded = sort_instances(records, listed)
    # Read again: a VM may have been planned and created since these rows were read.
    records.forget()
    nodes = records.state(vm.tags.get(NODE_TAG, "") for vm in ours).nodes.values()
    recorded = {machine.vm for node in nodes for machine in node.machines}
    unknown = [vm for vm in ours if vm.name not in recorded]
    unknown += unrecorded
    gone = archived(records.context, records.name, [vm.name for vm in unknown])
    return late + [vm for vm in unknown if vm.name in gone], [vm for vm in unknown if vm.name not in gone]


def note_orphans(records: ClusterRecords, names: Iterable[str]) -> None:
    orphans = Orphans(vms=sorted(names))

    def attempt() -> None:
        if orphans != (records.get(rows.ORPHANS, Orphans) or Orphans(vms=[])):
            records.write({rows.ORPHANS: orphans})

    records.retrying(attempt)


class KnownSets:
    """Made after Azure was asked, so that it has every set that Azure had."""

    def __init__(self, records: ClusterRecords) -> None:
        self._records = records
        self.living = {found.name: found for found in records.scan(rows.SCALE_SETS, ScaleSet)}
        # Not `cache` on the method: that cycle would keep every row of the reconcile in memory after it.
        self._ended: dict[str, bool] = {}

    def machines(self) -> dict[str, str]:
        """The `vm` of each instance that is bound to a machine."""
        return {name: vm for found in self.living.values() for name, vm in found.instances.items()}

    def has_ended(self, name: str) -> bool:
        if name not in self.living and name not in self._ended:
            history = self._records.context.history
            self._ended[name] = bool(history.read(self._records.name, [rows.SCALE_SETS + name]))
        return self._ended.get(name, False)


def sort_instances(records: ClusterRecords, listed: Sequence[Vm]) -> tuple[list[Vm], list[Vm]]:
    """Those that are recorded as gone, or whose set is, and those that no record accounts for."""
    members = {vm.name: (vm, name) for vm in listed if vm.scale_set and (name := set_of(records.name, vm.scale_set))}
    if not members:
        return [], []
    known = KnownSets(records)
    late = [vm for vm, name in members.values() if known.has_ended(name)]
    unknown = [vm for vm, name in members.values() if name not in known.living and not known.has_ended(name)]
    if unknown := [vm for vm in unknown if is_ours(records.context, records.name, vm)]:
        records.forget()
        adopted = {machine.instance for node in records.whole_state().nodes.values() for machine in node.machines}
        unknown = [vm for vm in unknown if vm.name not in adopted]
    bound = {vm: members[name][0] for name, vm in known.machines().items() if name in members}
    if unrecorded := _unrecorded(records, bound):
        records.forget()
        unrecorded = _unrecorded(records, unrecorded)
    gone = archived(records.context, records.name, unrecorded)
    return late + [bound[vm] for vm in gone], unknown + [bound[vm] for vm in unrecorded if vm not in gone]


def left_by_sets(executor: Executor, group: Group, vms: Sequence[Vm], parts: Sequence[Part]) -> Iterator[Part]:
    """Azure refuses to delete a NIC or a disk that is in use. A set it would delete with all its instances."""
    records = executor.records
    theirs = [(part, name) for part in parts if (name := set_of(records.name, part.name))]
    if not theirs:
        return
    known, occupied = KnownSets(records), {vm.scale_set for vm in vms}
    is_deleting = records.cluster().deleting
    in_use = {name for vm in vms for name in (vm.name.lower(), vm.nic)}
    for part, name in theirs:
        if part.kind != "scale set":
            is_over = known.living[name].state == "closed" if name in known.living else known.has_ended(name)
            owner = part.name.lower() if part.kind == "nic" else "_".join(part.name.lower().split("_")[:2])
            if is_over and owner not in in_use:
                yield part
        elif name not in known.living and name not in occupied and is_ours(records.context, records.name, part):
            # Without its record, only Azure's own count shows that the list has missed no instance. A set that fell
            # short may never count 0, and a cluster with orphans cannot be deleted.
            seen = executor.calls.look_at_set(group, name)
            if seen and seen.status == "ended" and (known.has_ended(name) or not seen.capacity or is_deleting):
                yield part


def _spent_groupings(records: ClusterRecords, ours: Sequence[Part]) -> list[Part]:
    """Azure refuses to delete one that is in use, and a launch makes a missing one again."""
    cluster = records.cluster()
    pools = [] if cluster.deleting else cluster.spec.pools
    wanted = {grouping.id.lower() for pool in pools for grouping in groupings_for(records.context, cluster.spec, pool)}
    return [
        part for part in ours if part.kind in ("availability set", "proximity group") and part.id.lower() not in wanted
    ]


def _unrecorded(records: ClusterRecords, vms: Collection[str]) -> list[str]:
    nodes = records.state(map(node_of, vms)).nodes.values()
    recorded = {machine.vm for node in nodes for machine in node.machines}
    return [vm for vm in vms if vm not in recorded]
