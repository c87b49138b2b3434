"""Asks Azure about a cluster's VMs: one list per resource group, and point reads only where that falls short."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from nodetide.control.cloud.scale_sets import SetCare
from nodetide.control.cloud.vm_spec import group_of, groups_of
from nodetide.control.engine.executor import Worker
from nodetide.control.ports import Group, Vm
from nodetide.core.facts import Sighting
from nodetide.core.machines.lifecycle import may_still_land
from nodetide.core.machines.observe import needs_point_read
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.scale_sets import ScaleSet

_IN_AZURES_HANDS = (MachineState.LAUNCHING, MachineState.BOOTING, MachineState.DELETING)
# In a large cluster, a list of all takes more calls than a look at each of so few.
_FEW = 8


@dataclass(frozen=True)
class Survey:
    sightings: dict[str, Sighting]
    # The VMs of each group that was listed, or None where the list could not be had.
    lists: dict[Group, list[Vm] | None]
    # A set is being created or deleted.
    has_moving_set: bool = False
    # Every group was listed, for a reconciliation.
    is_whole: bool = False

    @property
    def is_creating(self) -> bool:
        return any(sighting.status == "creating" for sighting in self.sightings.values())


def survey(worker: Worker, machines: Sequence[Machine], sets: Sequence[ScaleSet], reconcile: bool) -> Survey:
    """The machines were read after the sets."""
    calls, spec, care = worker.calls, worker.records.cluster().spec, SetCare(worker, sets, machines)
    groups = {group_of(machine) for machine in _watched(machines, reconcile)} | care.groups_to_list()
    asked_at = worker.plane.runtime.now()
    lists = {group: calls.vms_in(group) for group in sorted(groups | (groups_of(spec) if reconcile else set()))}
    care.tend(lists, asked_at)

    listed = {vm.name: vm for found in lists.values() for vm in found or []}
    watched = _watched(machines, reconcile)
    if reconcile:
        # The agent of a stopped VM says nothing, and a group's list gives no power state.
        for subscription in sorted({machine.subscription for machine in watched}):
            for name in calls.stopped_vms(subscription) & listed.keys():
                listed[name] = replace(listed[name], status="stopped")
    sightings = {
        m.vm: calls.sighting_of(m, listed[m.name_in_azure], asked_at) for m in watched if m.name_in_azure in listed
    }
    unclear = [m for m in watched if m.vm not in care.sightings and m.scale_set not in care.leaving]
    unclear = [m for m in unclear if needs_point_read(m, sightings.get(m.vm), asked_at)]
    failed = [m for m in unclear if m.scale_set and m.vm in sightings and sightings[m.vm].status == "failed"]
    for machine in unclear:
        sightings.pop(machine.vm, None)
    sightings |= care.sightings | _shared_shortages(worker, failed)
    unclear = [machine for machine in unclear if machine.vm not in sightings]
    return Survey(
        sightings | _look_at(worker, unclear, asked_at), lists, care.is_filling or bool(care.leaving), reconcile
    )


def survey_of_a_few(worker: Worker, machines: Sequence[Machine]) -> Survey | None:
    """None if they are too many, or one of them needs a list."""
    watched, now = _watched(machines, reconcile=False), worker.plane.runtime.now()
    if len(watched) > _FEW or any(machine.scale_set for machine in machines):
        return None
    return Survey(_look_at(worker, [m for m in watched if m.landed_at or needs_point_read(m, None, now)], now), {})


def _watched(machines: Sequence[Machine], reconcile: bool) -> list[Machine]:
    return [
        m for m in machines if not m.awaits_instance and (m.state in _IN_AZURES_HANDS or (reconcile and m.landed_at))
    ]


def _look_at(worker: Worker, machines: list[Machine], now: datetime) -> dict[str, Sighting]:
    # If reads run short, machines that are waiting out a lease must not use them all up on every pass.
    return worker.calls.look_at(sorted(machines, key=lambda m: may_still_land(m, now) and m.is_leaving))


def _shared_shortages(worker: Worker, failed: list[Machine]) -> dict[str, Sighting]:
    """Where one of a set's failed instances met a shortage, so did the others. That spares hundreds of reads."""
    samples = {machine.scale_set: machine for machine in failed}
    seen = worker.calls.look_at(list(samples.values()))
    shortages = {vm: each for vm, each in seen.items() if each.error and each.error.kind == "capacity"}
    return seen | {m.vm: shortages[samples[m.scale_set].vm] for m in failed if samples[m.scale_set].vm in shortages}
