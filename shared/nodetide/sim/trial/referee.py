"""Checks promises 1 to 3 at every step that could break one. VMs and jobs come from the models, not the records."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from nodetide.control.cloud.vm_spec import NODE_TAG, POOL_TAG
from nodetide.control.ports import Group, Part
from nodetide.core.machines.leftovers import may_delete_late_vm
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.nodes import Machine, MachineState, Node
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.compute.cloud import CloudModel
from nodetide.sim.compute.vm import ModelVm
from nodetide.sim.memory import ModelCloud
from nodetide.sim.memory_store import MemoryStore
from nodetide.sim.trial.engine import Broken, Engine
from nodetide.sim.trial.index_check import check_index


class Referee:
    def __init__(self, engine: Engine, cloud: CloudModel, spec: ClusterSpec) -> None:
        self._engine, self._cloud, self.spec = engine, cloud, spec
        # By VM: a job runs there, or it is not nodetide's to delete, or an admin keeps it until then.
        self.jobs: set[str] = set()
        self.strangers: set[str] = set()
        self.kept_until: dict[str, float] = {}
        # Nodes that an admin has forced down.
        self.forced: set[str] = set()
        # By node: a forced scale-down was queued then, and may end the machines that were planned by then.
        self.forced_until: dict[str, datetime] = {}
        # Azure made these long after any call for them had timed out, when their capacity had gone to others.
        self.beyond_all_margins: set[str] = set()
        self.machines: dict[str, Machine] = {}
        # Azure has wrongly answered 404 for these, or will.
        self.once_hidden: set[str] = set()
        # By VM: when its job began, where nothing but an event tells of that.
        self.reported_busy_at: dict[str, float] = {}
        # A table that was put back has lost records, and with them promises 1 and 3.
        self.was_rolled_back = False
        # Limits bind new machines. Those that the cluster had when its limits or prices changed may exceed them.
        self.has_other_limits = self._awaits_a_machine = False
        # The first for each instance, which its agent has been told.
        self._nodes: dict[str, str] = {}

    def node_of(self, vm: ModelVm) -> str:
        """An instance that is not bound counts under its own name."""
        return self._nodes.get(vm.name) or vm.tags.get(NODE_TAG, vm.name)

    def name_in_azure(self, vm: str) -> str:
        return self.machines[vm].name_in_azure if vm in self.machines else vm

    def had_been_ready(self, vm: str) -> bool:
        return any(m.name_in_azure == vm and MachineState.READY in m.timeline for m in self.machines.values())

    def ours(self) -> list[ModelVm]:
        return [vm for vm in self._cloud.vms.values() if vm.name not in self.strangers]

    def is_alive(self, name: str) -> bool:
        vm = self._cloud.vms.get(name)
        return vm is not None and vm.runs_its_agent and vm.evict_at is None

    def over_the_limits(self, vms: list[ModelVm]) -> str | None:
        limits = self.spec.limits
        if (cores := sum(SKUS[vm.size.lower()].vcpus for vm in vms)) > (limits.max_cores or cores):
            return f"the VMs have {cores} cores, over the limit of {limits.max_cores}."
        if (cost := round(sum(map(self._price_of, vms)), 6)) > (limits.max_hourly_cost or cost):
            return f"the VMs cost {cost} an hour, over the limit of {limits.max_hourly_cost}."
        return None

    def check_vms(self) -> None:
        if self.was_rolled_back:
            return
        vms = [vm for vm in self.ours() if not {vm.name, vm.scale_set} & self.beyond_all_margins]
        living = [machine for machine in self.machines.values() if machine.state is not MachineState.GONE]
        named, free_instance_slots = (
            {m.name_in_azure for m in living},
            Counter(m.scale_set for m in living if m.awaits_instance),
        )
        for vm in (each for each in vms if each.name not in named):
            if not free_instance_slots[vm.scale_set]:
                raise Broken(f"Promise 1: {vm.name} exists, and has no live record.")
            free_instance_slots[vm.scale_set] -= 1
        if len(named) < len(living):
            raise Broken("Promise 5: two machines have one instance.")
        if not self._awaits_a_machine and (excess := self.over_the_limits(vms)):
            raise Broken(f"Promise 3: {excess}")
        for name, pool in self.spec.pools.items():
            slots = sum(m.offering.slots for m in self.machines.values() if m.pool == name and not m.is_leaving)
            if slots > pool.max:
                raise Broken(f"Promise 3: pool {name} has {slots} nodes or slots, over its max of {pool.max}.")
        working = [
            self.node_of(vm)
            for vm in vms
            if vm.name in self.jobs and self.is_alive(vm.name) and not self._is_forced(vm.name)
        ]
        if len(set(working)) < len(working):
            raise Broken(f"Promise 5: one node has jobs on two VMs, among {working}.")

    def check_deletion(self, name: str) -> None:
        if name in self.strangers:
            raise Broken(f"Promise 2: {name} is being deleted, and is not on nodetide's records.")
        self.check_ending_jobs(name, "is being deleted")
        kept = (until for vm, until in self.kept_until.items() if self.name_in_azure(vm) == name)
        is_kept = self._engine.seconds < max(kept, default=0) and not self.was_rolled_back
        if is_kept and self.is_alive(name) and not self._is_forced_by_event(name):
            raise Broken(f"Promise 2: {name} is being deleted while an admin keeps it.")

    def check_ending_jobs(self, name: str, how: str) -> None:
        if name in self.jobs and self.is_alive(name) and not self._is_forced(name):
            raise Broken(f"Promise 2: {name} {how} under a running job.")

    def note_applied(self, spec: ClusterSpec) -> None:
        def terms(each: ClusterSpec) -> object:
            return each.limits, [pool.sizes for pool in each.pools.values()]

        if terms(spec) != terms(self.spec):
            self.has_other_limits = self._awaits_a_machine = True
        self.spec = spec

    def note_committed(self, node: Node) -> None:
        # A machine that was never launched may leave its row without a trace.
        for vm in [m.vm for m in self.machines.values() if m.node == node.name and m.state is MachineState.PLANNED]:
            if node.machine_named(vm) is None:
                del self.machines[vm]
        for machine in node.machines:
            before = self.machines.get(machine.vm)
            self._awaits_a_machine &= before is not None
            if machine.is_leaving and not (before and before.is_leaving):
                self._excuse_a_late_report(machine.name_in_azure)
            if machine.state is MachineState.GONE and may_delete_late_vm(machine):
                # One 404 ends a deletion. If it was wrong, the VM is found in the history, as a late one is.
                self.beyond_all_margins |= {machine.name_in_azure} & self.once_hidden
            if machine.instance and not (before and before.instance):
                self._nodes.setdefault(machine.instance, machine.node)
                self._engine.tell(f"record: {machine.vm} has {machine.instance}")
            if before is None or before.state is not machine.state:
                cause = f" ({machine.reason.code})" if machine.reason else ""
                self._engine.tell(f"record: {machine.vm} is {machine.state}{cause}")
            self.machines[machine.vm] = machine

    def _is_forced(self, vm: str) -> bool:
        return self.node_of(self._cloud.vms[vm]) in self.forced or self._is_forced_by_event(vm)

    def _is_forced_by_event(self, vm: str) -> bool:
        until = self.forced_until.get(self.node_of(self._cloud.vms[vm]))
        return until is not None and any(
            m.name_in_azure == vm and m.planned_at <= until for m in self.machines.values()
        )

    def _excuse_a_late_report(self, vm: str) -> None:
        """No function can heed an event that is queued after it has begun."""
        if vm in self.jobs and self.reported_busy_at.get(vm, -1) >= self._engine.invoked_at:
            self._engine.tell(f"site: the job on {vm} was reported too late")
            self.jobs.remove(vm)

    def _price_of(self, vm: ModelVm) -> float:
        return next(size.price or 0 for size in self.spec.pools[vm.tags[POOL_TAG]].sizes if size.name == vm.size)


class WatchedStore(MemoryStore):
    def __init__(self, referee: Referee, now: Callable[[], datetime]) -> None:
        super().__init__(now)
        self._referee, self._clock, self._is_being_copied = referee, now, False

    def commit(self, partition: str, put: Sequence[rows.Row], remove: Sequence[rows.Row] = ()) -> dict[str, str]:
        etags = super().commit(partition, put, remove)
        for row in (row for row in put if row.key == rows.CLUSTER):
            self._referee.note_applied(row.open(Cluster).spec)
        if nodes := [row.open(Node) for row in put if row.key.startswith(rows.NODES)]:
            for node in nodes:
                self._referee.note_committed(node)
            self._referee.check_vms()
        if not self._is_being_copied:
            check_index(self.partitions[partition], set(etags), self._clock())
        return etags

    def put_back(self, partition: str, copy: dict[str, rows.Row], keeps_newer_rows: bool) -> None:
        """As a tool does that copies tables: each row is written anew."""
        self._referee.was_rolled_back, stored = True, self.partitions[partition]
        if not keeps_newer_rows:
            stored.clear()
        self._is_being_copied, self.is_throttled = True, False
        for key, row in copy.items():
            stored.pop(key, None)
            self.commit(partition, [replace(row, etag=None)])
        self._is_being_copied = False


class WatchedCloud(ModelCloud):
    def __init__(self, model: CloudModel, referee: Referee) -> None:
        super().__init__(model)
        self._referee = referee

    def delete(self, group: Group, name: str) -> None:
        self._referee.check_deletion(name)
        super().delete(group, name)

    def delete_instances(self, group: Group, scale_set: str, names: Sequence[str]) -> None:
        for name in names:
            self._referee.check_deletion(name)
        super().delete_instances(group, scale_set, names)

    def delete_part(self, part: Part) -> None:
        for vm in self._model.sets.members(part.name):
            self._referee.check_deletion(vm.name)
        super().delete_part(part)
