"""Asks Azure about a cluster's VMs: one list per resource group, and point reads only where that falls short."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from nodetide.control.cloud.groups import watched_groups
from nodetide.control.cloud.scale_sets import SetMaintenance
from nodetide.control.cloud.vm_spec import group_of, groups_of
from nodetide.control.engine.executor import Executor
from nodetide.control.ports import Group, Vm
from nodetide.core.facts import Observation
from nodetide.core.machines.lifecycle import may_still_land
from nodetide.core.machines.observe import needs_point_read
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.scale_sets import ScaleSet

_IN_AZURES_HANDS = (MachineState.LAUNCHING, MachineState.BOOTING, MachineState.DELETING)
# In a large cluster, a list of all takes more calls than a look at each of so few.
_FEW = 8


@dataclass(frozen=True)
class Observed:
    observations: dict[str, Observation]
    # The VMs of each group that was listed, or None where the list could not be had.
    lists: dict[Group, list[Vm] | None]
    # A set is being created or deleted.
    has_moving_set: bool = False
    # Every group was listed, for a full reconcile.
    is_whole: bool = False

    @property
    def is_creating(self) -> bool:
        return any(observation.status == "creating" for observation in self.observations.values())


def observe(executor: Executor, machines: Sequence[Machine], sets: Sequence[ScaleSet], is_full: bool) -> Observed:
    """The machines were read after the sets."""
    calls, spec, maintenance = executor.calls, executor.records.cluster().spec, SetMaintenance(executor, sets, machines)
    groups = {group_of(machine) for machine in _watched(machines, is_full)} | maintenance.groups_to_list()
    asked_at = executor.context.runtime.now()
    if is_full:
        groups |= groups_of(spec) | watched_groups(executor.context, spec.name)
    lists = {group: calls.vms_in(group) for group in sorted(groups)}
    maintenance.tend(lists, asked_at)

    listed = {vm.name: vm for found in lists.values() for vm in found or []}
    watched = _watched(machines, is_full)
    if is_full:
        # The agent of a stopped VM says nothing, and a group's list gives no power state.
        for subscription in sorted({machine.subscription for machine in watched}):
            for name in calls.stopped_vms(subscription) & listed.keys():
                listed[name] = replace(listed[name], status="stopped")
    observations = {
        m.vm: calls.observation_of(m, listed[m.name_in_azure], asked_at) for m in watched if m.name_in_azure in listed
    }
    unclear = [m for m in watched if m.vm not in maintenance.observations and m.scale_set not in maintenance.leaving]
    unclear = [m for m in unclear if needs_point_read(m, observations.get(m.vm), asked_at)]
    failed = [m for m in unclear if m.scale_set and m.vm in observations and observations[m.vm].status == "failed"]
    for machine in unclear:
        observations.pop(machine.vm, None)
    observations |= maintenance.observations | _shared_shortages(executor, failed)
    unclear = [machine for machine in unclear if machine.vm not in observations]
    return Observed(
        observations | _look_at(executor, unclear, asked_at),
        lists,
        maintenance.is_filling or bool(maintenance.leaving),
        is_full,
    )


def observe_a_few(executor: Executor, machines: Sequence[Machine]) -> Observed | None:
    """None if they are too many, or one of them needs a list."""
    watched, now = _watched(machines, is_full=False), executor.context.runtime.now()
    if len(watched) > _FEW or any(machine.scale_set for machine in machines):
        return None
    return Observed(_look_at(executor, [m for m in watched if m.landed_at or needs_point_read(m, None, now)], now), {})


def _watched(machines: Sequence[Machine], is_full: bool) -> list[Machine]:
    named = (machine for machine in machines if not machine.awaits_instance)
    return [m for m in named if m.state in _IN_AZURES_HANDS or m.missing_since or (is_full and m.landed_at)]


def _look_at(executor: Executor, machines: list[Machine], now: datetime) -> dict[str, Observation]:
    # If reads run short, machines that are waiting out a lease must not use them all up on every reconcile.
    return executor.calls.look_at(sorted(machines, key=lambda m: may_still_land(m, now) and m.is_leaving))


def _shared_shortages(executor: Executor, failed: list[Machine]) -> dict[str, Observation]:
    """Where one of a set's failed instances met a shortage, so did the others. That spares hundreds of reads."""
    samples = {machine.scale_set: machine for machine in failed}
    seen = executor.calls.look_at(list(samples.values()))
    shortages = {vm: each for vm, each in seen.items() if each.error and each.error.kind == "capacity"}
    return seen | {m.vm: shortages[samples[m.scale_set].vm] for m in failed if samples[m.scale_set].vm in shortages}
