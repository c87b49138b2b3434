"""A pass's care for scale sets: binds their instances, frees the seats that stay empty, and deletes empty sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from nodetide.control.cloud.vm_spec import group_of
from nodetide.control.engine.executor import Worker
from nodetide.control.ports import Group, Part, Vm
from nodetide.control.reports.history import add_missing
from nodetide.core import reasons
from nodetide.core.facts import Sighting
from nodetide.core.machines.lifecycle import may_call, may_still_land
from nodetide.core.scale_sets.set_facts import (
    Listed,
    SetDeletionRefused,
    SetEmptied,
    SetInspected,
    SetsAudited,
    SetStayedSilent,
    Unseated,
)
from nodetide.core.scale_sets.teardown import alarm_about, never_existed
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.scale_sets import ScaleSet


class SetCare:
    def __init__(self, worker: Worker, sets: Sequence[ScaleSet], machines: Sequence[Machine]) -> None:
        """The machines were read after the sets. So a seat that has none among them has none that is alive."""
        self._worker, self._sets = worker, sets
        self._seated: dict[str, list[Machine]] = defaultdict(list)
        for machine in machines:
            if machine.scale_set and machine.state is not MachineState.GONE:
                self._seated[machine.scale_set].append(machine)
        # Of the machines whose whole set is gone, which spares a read for each.
        self.sightings: dict[str, Sighting] = {}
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
        for found in self._sets:
            is_listed = lists.get(group_of(found.batch)) is not None
            if found.state != "closed":
                self._fill(found, members[found.name], listed_at if is_listed else None)
            else:
                self._wind_up(found, members[found.name], is_listed)
        for name, machines in self._seated.items():
            self._free_seats(name, machines)
        if (alarm := alarm_about(self._sets, listed_at)) != self._worker.records.state().ledger.stuck_set:
            self._worker.tell(SetsAudited(alarm=alarm))

    def _wind_up(self, found: ScaleSet, members: list[Vm], is_listed: bool) -> None:
        machines = self._seated[found.name]
        if not machines and never_existed(found):
            return self._archive(found)
        if not (machines or found.emptied_at):
            self._worker.tell(SetEmptied(name=found.name))
        if _stayed_silent(found, machines):
            self._worker.tell(SetStayedSilent(pool=found.batch.pool))
        if is_listed and members:
            self._delete_unseated(found, members)
        elif is_listed and self._is_spent(found):
            self._see_out(found)

    def _is_spent(self, found: ScaleSet) -> bool:
        return found.state == "closed" and all(machine.is_leaving for machine in self._seated[found.name])

    def _fill(self, found: ScaleSet, members: list[Vm], listed_at: datetime | None) -> None:
        worker = self._worker
        # Sound instances go to the machines that are still wanted.
        waiting = sorted((m for m in self._seated[found.name] if m.awaits_instance), key=lambda m: m.is_leaving)
        unseated = sorted(
            (vm for vm in members if vm.name not in found.instances), key=lambda vm: vm.status == "failed"
        )
        pairs = list(zip(waiting, unseated, strict=False))
        instances = {machine.vm: (vm.name, vm.id) for machine, vm in pairs}
        worker.tell_in_batches(
            Listed(name=found.name, nodes=[*{machine.node for machine, _ in pairs}], instances=instances)
        )

        now = worker.records.state(scale_set=found.name).scale_set
        if now and now.state != "closed":
            self.is_filling = True
            needs_a_look = now.state == "filling" or (
                now.state == "calling" and may_call(now, worker.plane.runtime.now())
            )
            seen = worker.calls.look_at_set(group_of(now.batch), now.name, now.operation) if needs_a_look else None
            # Another pass may have bound the same seats to other instances, and left some of these without one.
            listed_at = listed_at if all(vm.name in now.instances for vm in members) else None
            is_wanted = not all(machine.is_leaving for machine in self._seated[found.name])
            worker.tell(SetInspected(name=found.name, sighting=seen, listed_at=listed_at, is_wanted=is_wanted))

    def _free_seats(self, name: str, machines: list[Machine]) -> None:
        if waiting := {machine.node for machine in machines if machine.awaits_instance}:
            found = self._worker.records.state(scale_set=name).scale_set
            if found is None or found.state == "closed":
                self._worker.tell_in_batches(Unseated(name=name, nodes=[*waiting]))

    def _delete_unseated(self, found: ScaleSet, members: list[Vm]) -> None:
        """Such an instance came too late. Its agent is turned away, so it has never had a job."""
        late = [vm for vm in members if vm.name not in found.instances and vm.status != "deleting"]
        self._worker.calls.delete_named([(group_of(found.batch), vm.name) for vm in late])

    def _see_out(self, found: ScaleSet) -> None:
        """Any instance that the list missed is on record as leaving, so deleting the set harms no job."""
        worker, group = self._worker, group_of(found.batch)
        if found.deletion_refusal and not may_call(found, worker.plane.runtime.now()):
            return
        seen = worker.calls.look_at_set(group, found.name)
        if seen is None or may_still_land(found, seen.asked_at):
            return
        if seen.status == "absent":
            self.sightings |= {m.vm: Sighting(seen.asked_at, "absent") for m in self._seated[found.name] if m.instance}
            if not self._seated[found.name]:
                self._archive(found)
            return
        refusals = (
            [] if seen.status == "deleting" else worker.calls.delete_parts([Part(group, "scale set", found.name, {})])
        )
        if refusals:
            worker.tell(SetDeletionRefused(name=found.name, reason=refusals[0]))
        else:
            self.leaving.add(found.name)

    def _archive(self, found: ScaleSet) -> None:
        """By the history, the sweep knows what the set leaves behind, and a set that lands after all."""
        records, key = self._worker.records, rows.SCALE_SETS + found.name
        kept = found.model_copy(update={"seats": [], "instances": {}})
        add_missing(records.plane.history, records.name, [rows.Row(key, kept.model_dump_json())])
        records.retrying(lambda: records.write({}, [key] if records.get(key, ScaleSet) else []))


def _stayed_silent(found: ScaleSet, machines: list[Machine]) -> bool:
    """Those that are gone may have been heard from, so most must still be there."""
    has_timed_out = any(m.reason and m.reason.code == reasons.BOOT_TIMEOUT.code for m in machines)
    return has_timed_out and 2 * len(machines) > len(found.instances) and not any(m.enrolled_at for m in machines)
