"""What an admin can do about VMs that carry our tags and have no record."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from nodetide.control.admin.clusters import Refused
from nodetide.control.cloud.garbage import note_orphans, sort_unrecorded
from nodetide.control.cloud.groups import watched_groups
from nodetide.control.cloud.vm_spec import NODE_TAG, POOL_TAG, group_of, groups_of, is_ours, listed_in, vm_of
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import CloudError, Group, Vm
from nodetide.control.reports.history import archive
from nodetide.core import reasons
from nodetide.core.capacity.offerings import offering_like
from nodetide.core.facts import Adopted, OrphansAdopted
from nodetide.model.api.views import OrphanView, Settled
from nodetide.model.errors import NotFound
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.names import pool_of
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.ledger import Offering, Resources
from nodetide.model.records.nodes import Machine, MachineState

# What stays true of a machine, however old the backup.
_LASTING = (
    *("request", "asked_at", "enrolled_at", "credential_digest", "address", "host_key", "listens"),
    *("recipe", "excused", "terms", "lent", "kept_until", "closed", "busy_seconds"),
)
_OF_AN_INSTANCE = ("vm", "node", "scale_set", "instance", "instance_id")


class Orphanage:
    """Asks Azure afresh, so that nothing is done on the word of an old alarm."""

    def __init__(self, context: Context, cluster: str, remembered: Mapping[str, Machine] | None = None) -> None:
        """What a backup remembers of a VM, by its name in Azure, lets its agent report again."""
        self._context, self._executor = context, Executor(context, cluster)
        self._records, self._remembered = self._executor.records, remembered or {}
        self._found: dict[str, tuple[Group, Vm]] = {}
        # Those that are on record as gone. They are shown, since Azure may refuse to delete them.
        self._late: set[str] = set()
        former = watched_groups(context, cluster)
        self._has_cluster = not former or self._records.get(rows.CLUSTER, Cluster) is not None
        present = groups_of(self._records.cluster().spec) if self._has_cluster else set()
        for group in sorted(present | former):
            late, orphans = sort_unrecorded(self._records, self._vms_in(group, is_former=group not in present))
            self._found |= {vm.name: (group, vm) for vm in late + orphans}
            self._late |= {vm.name for vm in late}

    def views(self) -> list[OrphanView]:
        return [
            OrphanView(
                vm=vm.name,
                node=vm.tags.get(NODE_TAG),
                size=vm.size,
                priority=vm.priority,
                zone=vm.zone,
                status=vm.status,
                resource_group=group.name,
            )
            for group, vm in (self._found[name] for name in sorted(self._found))
        ]

    def adopt(self, names: Sequence[str]) -> Settled:
        return self._adopt(self._checked(names), assume_busy=False)

    def adopt_all(self) -> Settled:
        """For a restore."""
        return self._adopt(self.names(), assume_busy=True)

    def names(self) -> list[str]:
        return sorted(self._found.keys() - self._late)

    def delete(self, names: Sequence[str]) -> Settled:
        machines = [self._machine(*self._found[name], MachineState.GONE) for name in self._checked(names)]
        # On record as gone first, so that the sweep finishes this if the call fails.
        archive(self._context, self._records.name, machines)
        refusals = self._executor.calls.delete(machines)
        return self._settled(names, {vm: f"{why.code}: {why.message} {why.advice}" for vm, why in refusals.items()})

    def _vms_in(self, group: Group, is_former: bool) -> list[Vm]:
        """The list lags behind new VMs, so any that it lacks and that has a NIC or was backed up is read by name."""
        cluster, cloud = self._records.name, self._context.cloud
        try:
            listed = listed_in(self._context, group)
            parts = [part for part in cloud.parts_in(group) if is_ours(self._context, cluster, part)]
        except CloudError as error:
            # It may have been closed to us since, or deleted.
            if error.reason.code == "ResourceGroupNotFound" or (is_former and error.reason.kind == "permission"):
                return []
            raise
        names = {name for name, machine in self._remembered.items() if group_of(machine) == group and machine.landed_at}
        names = names.union(filter(None, map(vm_of, parts))) - {vm.name for vm in listed}
        return [*listed, *filter(None, self._context.runtime.each(partial(cloud.get, group), sorted(names)))]

    def _adopt(self, names: Sequence[str], assume_busy: bool) -> Settled:
        refused, machines = {}, []
        for name in names:
            try:
                machines.append(self._fit_to_adopt(*self._found[name], self._remembered.get(name)))
            except Refused as refusal:
                refused[name] = str(refusal)
        by_node = {machine.node: machine for machine in reversed(machines)}
        self._executor.tell_in_batches(Adopted(nodes=[*by_node], machines=by_node, assume_busy=assume_busy))
        nodes = self._records.state(by_node).nodes
        for machine in machines:
            if not (machine.node in nodes and nodes[machine.node].machine_named(machine.vm)):
                cause = "has another machine, or its cluster is being deleted"
                refused[machine.name_in_azure] = f"{machine.node} {cause}. Release that first."
        return self._settled(names, refused)

    def _fit_to_adopt(self, group: Group, vm: Vm, remembered: Machine | None) -> Machine:
        cluster, machine = self._records.cluster(), self._machine(group, vm, MachineState.READY)
        if vm.name in self._late:
            raise Refused("It came after its machine was given up, so it serves no node.")
        if vm.scale_set:
            if remembered is None:
                raise Refused("It is an instance of a scale set, so only a backup can say which node it is.")
            machine = machine.model_copy(update={key: getattr(remembered, key) for key in _OF_AN_INSTANCE})
        if not cluster.spec.defines(machine.node):
            raise Refused(f"The cluster file has no node {machine.node!r}. Add its pool, or raise the pool's max.")
        if vm.status != "present":
            raise Refused(f"The VM is {vm.status}, not running.")
        if remembered and remembered.is_leaving:
            raise Refused("The VM was being deleted when the backup was taken, so it serves no node.")
        machine.pool = pool_of(cluster.spec.name, machine.node) or ""
        offering = offering_like(cluster, machine.pool, machine.offering)
        if offering is None:
            raise Refused(f"Pool {machine.pool} has no size {vm.size}. Add it to the cluster file first.")
        machine.offering, machine.reason = offering, None
        if remembered is None:
            return machine
        lasting = {key: getattr(remembered, key) for key in _LASTING}
        return machine.model_copy(update=lasting | {"timeline": machine.timeline | remembered.timeline})

    def _machine(self, group: Group, vm: Vm, state: MachineState) -> Machine:
        now = self._context.runtime.now()
        return Machine(
            vm=vm.name,
            node=vm.tags.get(NODE_TAG, ""),
            pool=vm.tags.get(POOL_TAG, ""),
            request="",
            subscription=group.subscription,
            resource_group=group.name,
            offering=Offering(size=vm.size, zone=vm.zone, priority=vm.priority, room=Resources()),
            state=state,
            timeline={MachineState.PLANNED: now, state: now},
            asked_at=now,
            boot_deadline=now,
            landed_at=now,
            reason=reasons.ORPHAN_DELETED,
        )

    def _checked(self, names: Sequence[str]) -> list[str]:
        if strangers := sorted(set(names) - self._found.keys()):
            cluster = self._records.name
            raise NotFound(
                f"{shortened(', '.join(strangers))}: not an orphan, so nothing was done. "
                f"See `nodetide orphans {cluster}`."
            )
        return sorted(set(names))

    def _settled(self, names: Sequence[str], refused: dict[str, str]) -> Settled:
        done = sorted(set(names) - refused.keys())
        note_orphans(self._records, self._found.keys() - done, settled=done)
        if self._has_cluster:
            self._executor.finish()
        return Settled(done=done, refused=refused)


def adopt_after_restore(executor: Executor, listed_at: datetime) -> None:
    """After a sweep, which has said whether there is any."""
    with suppress(CloudError):
        if executor.records.orphans().vms:
            Orphanage(executor.context, executor.records.name).adopt_all()
        executor.tell(OrphansAdopted(listed_at=listed_at))


def refuse_if_any(context: Context, cluster: str) -> None:
    """Once the cluster is gone, none could be adopted."""
    ClusterRecords(context, cluster).cluster()
    # A subscription that can no longer be reached must not make its cluster impossible to delete.
    with suppress(CloudError):
        if vms := ", ".join(Orphanage(context, cluster).names()):
            raise Refused(
                f"These VMs have no record, and would stay: {shortened(vms, 300)}. See `nodetide orphans {cluster}`."
            )
