"""Maintains scale sets: binds their instances, frees the instance slots that stay empty, and deletes empty sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from nodetide.control.cloud.vm_spec import group_of
from nodetide.control.engine.executor import Executor
from nodetide.control.ports import Group, Part, Vm
from nodetide.control.reports.history import add_missing
from nodetide.core import reasons
from nodetide.core.facts import Observation
from nodetide.core.machines.lifecycle import may_call, may_still_land
from nodetide.core.recovery.restore import predates_restore
from nodetide.core.scale_sets.set_facts import (
    LeftWithoutInstance,
    Listed,
    SetDeletionRefused,
    SetEmptied,
    SetInspected,
    SetsAudited,
    SetStayedSilent,
)
from nodetide.core.scale_sets.teardown import alarm_about, came_too_late, is_spent, never_existed
from nodetide.model.names import node_of
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.scale_sets import ScaleSet


class SetMaintenance:
    def __init__(self, executor: Executor, sets: Sequence[ScaleSet], machines: Sequence[Machine]) -> None:
        """The machines were read after the sets. So an instance slot with none among them has none alive."""
        self._executor, ledger = executor, executor.records.state().ledger
        self._sets = [each for each in sets if not predates_restore(ledger, each)]
        self._distrusted = [each for each in sets if predates_restore(ledger, each)]
        self._machines_of: dict[str, list[Machine]] = defaultdict(list)
        for machine in machines:
            if machine.scale_set and machine.state is not MachineState.GONE:
                self._machines_of[machine.scale_set].append(machine)
        # Of the machines whose whole set is gone, which spares a read for each.
        self.observations: dict[str, Observation] = {}
        # The sets that are being deleted.
        self.leaving: set[str] = set()
        self.is_filling = False

    def groups_to_list(self) -> set[Group]:
        moving = (each for each in self._sets if each.state in ("calling", "filling") or self._is_spent(each))
        return {group_of(each.batch) for each in moving if not never_existed(each)}

    def tend(self, lists: Mapping[Group, list[Vm] | None], listed_at: datetime) -> None:
        members: dict[str | None, list[Vm]] = defaultdict(list)
        for vm in (vm for vms in lists.values() for vm in vms or []):
            members[vm.scale_set].append(vm)
        for found in self._distrusted:
            self._remove(found)
        for found in self._sets:
            is_listed = lists.get(group_of(found.batch)) is not None
            if found.state != "closed":
                self._fill(found, members[found.name], listed_at if is_listed else None)
            else:
                self._wind_up(found, members[found.name], is_listed)
        for name, machines in self._machines_of.items():
            self._free_instance_slots(name, machines)
        if (alarm := alarm_about(self._sets, listed_at)) != self._executor.records.state().ledger.stuck_set:
            self._executor.tell(SetsAudited(alarm=alarm))

    def _wind_up(self, found: ScaleSet, members: list[Vm], is_listed: bool) -> None:
        machines = self._machines_of[found.name]
        if not machines and never_existed(found):
            return self._archive(found)
        if not (machines or found.emptied_at):
            self._executor.tell(SetEmptied(name=found.name))
        if _stayed_silent(found, machines):
            self._executor.tell(SetStayedSilent(pool=found.batch.pool))
        if is_listed and members:
            self._delete_unbound(found, members)
        elif is_listed and self._is_spent(found):
            self._see_out(found)

    def _is_spent(self, found: ScaleSet) -> bool:
        """A row that cannot be read may hold one of its machines."""
        is_known = self._executor.records.quarantined().isdisjoint(map(node_of, found.seats))
        return is_known and is_spent(found, self._machines_of[found.name])

    def _fill(self, found: ScaleSet, members: list[Vm], listed_at: datetime | None) -> None:
        executor = self._executor
        # Sound instances go to the machines that are still wanted.
        waiting = sorted((m for m in self._machines_of[found.name] if m.awaits_instance), key=lambda m: m.is_leaving)
        unbound = sorted((vm for vm in members if vm.name not in found.instances), key=lambda vm: vm.status == "failed")
        pairs = list(zip(waiting, unbound, strict=False))
        instances = {machine.vm: (vm.name, vm.id) for machine, vm in pairs}
        executor.tell_in_batches(
            Listed(name=found.name, nodes=[*{machine.node for machine, _ in pairs}], instances=instances)
        )

        now = executor.records.state(scale_set=found.name).scale_set
        if now and now.state != "closed":
            self.is_filling = True
            needs_a_look = now.state == "filling" or (
                now.state == "calling" and may_call(now, executor.context.runtime.now())
            )
            seen = executor.calls.look_at_set(group_of(now.batch), now.name, now.operation) if needs_a_look else None
            # Another reconcile may have bound the same machines to other instances, and left some of these unbound.
            listed_at = None if waiting and any(vm.name not in now.instances for vm in members) else listed_at
            is_wanted = not all(machine.is_leaving for machine in self._machines_of[found.name])
            executor.tell(SetInspected(name=found.name, observation=seen, listed_at=listed_at, is_wanted=is_wanted))

    def _free_instance_slots(self, name: str, machines: list[Machine]) -> None:
        waiting = {machine.node for machine in machines if machine.awaits_instance}
        if waiting and rows.SCALE_SETS + name not in self._executor.records.unreadable:
            found = self._executor.records.state(scale_set=name).scale_set
            if found is None or found.state == "closed":
                self._executor.tell_in_batches(LeftWithoutInstance(name=name, nodes=[*waiting]))

    def _delete_unbound(self, found: ScaleSet, members: list[Vm]) -> None:
        late = [vm for vm in members if came_too_late(found, vm.name) and vm.status != "deleting"]
        self._executor.calls.delete_named([(group_of(found.batch), vm.name) for vm in late])

    def _see_out(self, found: ScaleSet) -> None:
        executor, group = self._executor, group_of(found.batch)
        if found.deletion_refusal and not may_call(found, executor.context.runtime.now()):
            return
        seen = executor.calls.look_at_set(group, found.name)
        if seen is None or may_still_land(found, seen.asked_at):
            return
        if seen.status == "absent":
            self.observations |= {
                m.vm: Observation(seen.asked_at, "absent") for m in self._machines_of[found.name] if m.instance
            }
            if not self._machines_of[found.name]:
                self._archive(found)
            return
        refusals = (
            [] if seen.status == "deleting" else executor.calls.delete_parts([Part(group, "scale set", found.name, {})])
        )
        if refusals:
            executor.tell(SetDeletionRefused(name=found.name, reason=refusals[0]))
        else:
            self.leaving.add(found.name)

    def _archive(self, found: ScaleSet) -> None:
        """By the history, the sweep knows what the set leaves behind, and a set that lands after all."""
        records, key = self._executor.records, rows.SCALE_SETS + found.name
        kept = found.model_copy(update={"seats": [], "instances": {}})
        add_missing(records.context.history, records.name, [rows.Row(key, kept.model_dump_json())])
        self._remove(found)

    def _remove(self, found: ScaleSet) -> None:
        records, key = self._executor.records, rows.SCALE_SETS + found.name
        records.retrying(lambda: records.write({}, [key] if records.get(key, ScaleSet) else []))


def _stayed_silent(found: ScaleSet, machines: list[Machine]) -> bool:
    """Those that are gone may have been heard from, so most must still be there."""
    has_timed_out = any(m.reason and m.reason.code == reasons.BOOT_TIMEOUT.code for m in machines)
    return has_timed_out and 2 * len(machines) > len(found.instances) and not any(m.enrolled_at for m in machines)
