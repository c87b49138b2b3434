"""What scale sets leave behind. A set is known by its name, since Azure may not pass its tags on."""

from collections.abc import Collection, Iterator, Sequence

from nodetide.control.cloud.vm_spec import is_ours, set_of
from nodetide.control.engine.executor import Worker
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Group, Part, Vm
from nodetide.control.reports.history import archived
from nodetide.model.names import node_of
from nodetide.model.records import rows
from nodetide.model.records.scale_sets import ScaleSet


class KnownSets:
    """Made after Azure was asked, so that it has every set that Azure had."""

    def __init__(self, records: ClusterRecords) -> None:
        self._records = records
        self.living = {found.name: found for found in records.scan(rows.SCALE_SETS, ScaleSet)}
        # Not `cache` on the method: that cycle would keep every row of the pass in memory after it.
        self._ended: dict[str, bool] = {}

    def machines(self) -> dict[str, str]:
        """The `vm` of each instance that has a seat."""
        return {name: vm for found in self.living.values() for name, vm in found.instances.items()}

    def has_ended(self, name: str) -> bool:
        if name not in self.living and name not in self._ended:
            history = self._records.plane.history
            self._ended[name] = bool(history.read(self._records.name, [rows.SCALE_SETS + name]))
        return self._ended.get(name, False)


def sort_instances(records: ClusterRecords, listed: Sequence[Vm]) -> tuple[list[Vm], list[Vm]]:
    """Those that are recorded as gone, or whose set is, and those that no record accounts for."""
    members = {vm.name: (vm, name) for vm in listed if vm.scale_set and (name := set_of(records.name, vm.scale_set))}
    if not members:
        return [], []
    known = KnownSets(records)
    late = [vm for vm, name in members.values() if known.has_ended(name)]
    strays = [vm for vm, name in members.values() if name not in known.living and not known.has_ended(name)]
    if strays := [vm for vm in strays if is_ours(records.plane, records.name, vm)]:
        records.forget()
        adopted = {machine.instance for node in records.whole_state().nodes.values() for machine in node.machines}
        strays = [vm for vm in strays if vm.name not in adopted]
    bound = {vm: members[name][0] for name, vm in known.machines().items() if name in members}
    if unrecorded := _unrecorded(records, bound):
        records.forget()
        unrecorded = _unrecorded(records, unrecorded)
    gone = archived(records.plane, records.name, unrecorded)
    return late + [bound[vm] for vm in gone], strays + [bound[vm] for vm in unrecorded if vm not in gone]


def _unrecorded(records: ClusterRecords, vms: Collection[str]) -> list[str]:
    nodes = records.state(map(node_of, vms)).nodes.values()
    recorded = {machine.vm for node in nodes for machine in node.machines}
    return [vm for vm in vms if vm not in recorded]


def left_by_sets(worker: Worker, group: Group, vms: Sequence[Vm], parts: Sequence[Part]) -> Iterator[Part]:
    """Azure refuses to delete a NIC or a disk that is in use. A set it would delete with all its instances."""
    records = worker.records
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
        elif name not in known.living and name not in occupied and is_ours(records.plane, records.name, part):
            # Without its record, only Azure's own count shows that the list has missed no instance. A set that fell
            # short may never count 0, and a cluster with orphans cannot be deleted.
            seen = worker.calls.look_at_set(group, name)
            if seen and seen.status == "ended" and (known.has_ended(name) or not seen.capacity or is_deleting):
                yield part
