"""What carries our tags and no live record accounts for. Only what the records call gone is deleted."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from nodetide.control.cloud.set_sweep import left_by_sets, sort_instances
from nodetide.control.cloud.vm_spec import NODE_TAG, groupings_for, is_ours, vm_of
from nodetide.control.engine.executor import Worker
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Group, Part, Vm
from nodetide.control.reports.history import archived
from nodetide.model.records import rows
from nodetide.model.records.nodes import Orphans

log = logging.getLogger(__name__)


def sweep(worker: Worker, lists: Mapping[Group, list[Vm] | None]) -> bool:
    """Returns whether nothing was left to delete, as far as Azure would say."""
    plane, records = worker.plane, worker.records
    listed = {group: vms for group, vms in lists.items() if vms is not None}
    late: list[tuple[Group, str]] = []
    orphans: list[Vm] = []
    for group, vms in listed.items():
        recorded_as_gone, unrecorded = sort_strays(records, vms)
        late += [(group, vm.name) for vm in recorded_as_gone]
        orphans += unrecorded
    worker.calls.delete_named(late)
    leftovers: list[Part] = []
    for group, vms in listed.items():
        in_use = {vm.name for vm in vms}
        parts = worker.calls.parts_in(group) or []
        ours = [part for part in parts if is_ours(plane, records.name, part)]
        leftovers += [*_spent_groupings(records, ours), *left_by_sets(worker, group, vms, parts)]
        unused = [(part, vm) for part in ours if (vm := vm_of(part)) and vm not in in_use]
        gone = archived(plane, records.name, [vm for _, vm in unused])
        leftovers += [part for part, vm in unused if vm in gone]
    worker.calls.delete_parts(leftovers)
    if len(listed) == len(lists):
        names = sorted(vm.name for vm in orphans)
        if names:
            log.error("Cluster %s has VMs without a record. See `nodetide orphans`: %s", records.name, names)
        note_orphans(records, names)
    return not (late or leftovers or worker.calls.lacks_a_list)


def _spent_groupings(records: ClusterRecords, ours: Sequence[Part]) -> list[Part]:
    """Azure refuses to delete one that is in use, and a launch makes a missing one again."""
    cluster = records.cluster()
    pools = [] if cluster.deleting else cluster.spec.pools
    wanted = {grouping.id.lower() for pool in pools for grouping in groupings_for(records.plane, cluster.spec, pool)}
    return [
        part for part in ours if part.kind in ("availability set", "proximity group") and part.id.lower() not in wanted
    ]


def sort_strays(records: ClusterRecords, listed: Sequence[Vm]) -> tuple[list[Vm], list[Vm]]:
    """Those recorded as gone, and the orphans. For these the table was lost or restored, and jobs may run there."""
    listed = [vm for vm in listed if vm.status != "deleting"]
    ours = [vm for vm in listed if is_ours(records.plane, records.name, vm) and not vm.scale_set]
    late, unrecorded = sort_instances(records, listed)
    # Read again: a VM may have been planned and created since these rows were read.
    records.forget()
    nodes = records.state(vm.tags.get(NODE_TAG, "") for vm in ours).nodes.values()
    recorded = {machine.vm for node in nodes for machine in node.machines}
    strays = [vm for vm in ours if vm.name not in recorded]
    strays += unrecorded
    gone = archived(records.plane, records.name, [vm.name for vm in strays])
    return late + [vm for vm in strays if vm.name in gone], [vm for vm in strays if vm.name not in gone]


def note_orphans(records: ClusterRecords, names: Iterable[str]) -> None:
    orphans = Orphans(vms=sorted(names))

    def attempt() -> None:
        if orphans != (records.get(rows.ORPHANS, Orphans) or Orphans(vms=[])):
            records.write({rows.ORPHANS: orphans})

    records.retrying(attempt)
