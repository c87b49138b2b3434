"""A launch in bulk: machines take instance slots, one call creates the set, and instances are bound as they appear."""

from datetime import timedelta

from nodetide.core import reasons
from nodetide.core.actions import CreateSet
from nodetide.core.azure.errors import cores_left, reach_of
from nodetide.core.capacity.fallback import fail_over, skip_if_backed_off
from nodetide.core.health.drift import config_hashes_of
from nodetide.core.machines.launch import PAUSE_AFTER_AMBIGUITY, is_launchable, note_landed
from nodetide.core.machines.lifecycle import LEASE, LEASE_MARGIN, may_call, may_still_land, move
from nodetide.core.scale_sets.bulk import FEWEST_FOR_AUTO
from nodetide.core.scale_sets.set_facts import (
    Gathered,
    LeftWithoutInstance,
    Listed,
    SetAnswered,
    SetDelayed,
    SetInspected,
    SetObservation,
    SetStayedSilent,
)
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.scale_sets import Batch, ScaleSet

# Lists lag. One that is asked for so long after the creation ended is taken to have every instance.
SETTLING = timedelta(seconds=30)
_SINGLY_AFTER_REFUSAL, _SINGLY_AFTER_SILENCE = timedelta(hours=1), timedelta(days=1)
_BETWEEN_SMALL_SETS = timedelta(seconds=10)
_CORE_QUOTAS = ("family", "all regular", "all spot")


def on_gathered(draft: Draft, fact: Gathered) -> None:
    if draft.scale_set is None and fact.is_first:
        draft.scale_set = ScaleSet(name=fact.name, batch=fact.batch, gathered_at=draft.now, no_call_before=draft.now)
    found = draft.scale_set
    if found is None or found.state != "gathering":
        return
    for node in draft.known_nodes(fact.nodes):
        if node.machine and is_launchable(node, draft.now):
            skip_if_backed_off(draft, node, node.machine)
        machine = node.machine
        if machine and is_launchable(node, draft.now) and draft.spec.defines(node.name) and _fits(machine, found):
            move(draft, machine, MachineState.LAUNCHING)
            machine.scale_set = found.name
            found.seats.append(machine.vm)
            found.trace = found.trace or machine.trace
    # If this worker dies, a reconcile closes the set then.
    found.capacity, found.no_call_before = len(found.seats), draft.now + LEASE
    if fact.is_last:
        _call(draft, found)


def on_set_answered(draft: Draft, fact: SetAnswered) -> None:
    found, answer = draft.scale_set, fact.answer
    if found is None or fact.lease not in found.open_leases:
        return
    if answer.outcome != "ambiguous":
        found.open_leases.remove(fact.lease)
    if answer.outcome == "accepted":
        found.operation, found.trace = fact.operation or found.operation, answer.trace or found.trace
        _exists(draft, found)
        if len(found.seats) < FEWEST_FOR_AUTO:
            draft.pool(found.batch.pool).no_small_set_before = draft.now + _BETWEEN_SMALL_SETS
    elif found.state != "calling":
        return
    elif answer.outcome == "refused" and found.open_leases:
        found.no_call_before = max(found.open_leases) + LEASE_MARGIN
    elif answer.outcome == "refused":
        _refused(draft, found, answer.reason or reasons.VM_FAILED)
    elif found.open_leases:
        found.no_call_before = draft.now + max(PAUSE_AFTER_AMBIGUITY, timedelta(seconds=answer.retry_after))
    else:
        found.no_call_before = draft.now + timedelta(seconds=answer.retry_after)
        found.state, found.reason = "closed", None


def on_set_delayed(draft: Draft, fact: SetDelayed) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and draft.scale_set and _awaits(node.machine, draft.scale_set):
            node.machine.reason = fact.reason


def on_listed(draft: Draft, fact: Listed) -> None:
    found = draft.scale_set
    if found is None or found.state not in ("calling", "filling"):
        return
    _exists(draft, found)
    for machine in (each for node in draft.known_nodes(fact.nodes) for each in node.machines):
        if _awaits(machine, found) and machine.vm in fact.instances:
            name, instance_id = fact.instances[machine.vm]
            if name not in found.instances:
                found.instances[name] = machine.vm
                machine.instance, machine.instance_id, machine.recipe = name, instance_id, found.recipe
                machine.trace = found.trace or machine.trace
                note_landed(draft, machine)
    if len(found.instances) >= found.capacity:
        found.state = "closed"


def on_set_inspected(draft: Draft, fact: SetInspected) -> None:
    found, seen = draft.scale_set, fact.observation
    if found is None or found.state == "closed":
        return
    if found.state == "gathering":
        found.state = "closed" if may_call(found, draft.now) else "gathering"
    elif seen and seen.status == "absent":
        _absent(draft, found, seen, fact.is_wanted)
    elif seen:
        _exists(draft, found)
        if seen.status != "creating":
            found.ended_at, found.reason = found.ended_at or draft.now, seen.error or found.reason
    if found.state == "filling" and found.ended_at and fact.listed_at and fact.listed_at > found.ended_at + SETTLING:
        found.state, found.reason = "closed", found.reason or reasons.SET_FELL_SHORT


def on_left_without_instance(draft: Draft, fact: LeftWithoutInstance) -> None:
    found = draft.scale_set
    if found and found.state != "closed":
        return
    for node in draft.known_nodes(fact.nodes):
        for machine in [each for each in node.machines if each.awaits_instance and each.scale_set == fact.name]:
            machine.scale_set = None
            if machine.state is MachineState.DELETING:
                move(draft, machine, MachineState.GONE)
            elif found and found.reason:
                fail_over(draft, node, machine, found.reason)
            else:
                machine.no_call_before = found.no_call_before if found else None
                move(draft, machine, MachineState.PLANNED)


def on_set_stayed_silent(draft: Draft, fact: SetStayedSilent) -> None:
    pool = draft.pool(fact.pool)
    if _is_auto(draft, fact.pool) and (pool.no_bulk_before is None or pool.no_bulk_before < draft.now):
        pool.no_bulk_before, pool.no_bulk_reason = draft.now + _SINGLY_AFTER_SILENCE, reasons.SET_STAYED_SILENT


def _fits(machine: Machine, found: ScaleSet) -> bool:
    # A single call for it may still land.
    return not machine.open_leases and Batch.of(machine) == found.batch


def _awaits(machine: Machine, found: ScaleSet) -> bool:
    return machine.awaits_instance and machine.scale_set == found.name


def _is_auto(draft: Draft, pool: str) -> bool:
    return pool in draft.spec.pools and draft.spec.pools[pool].launch == "auto"


def _call(draft: Draft, found: ScaleSet) -> None:
    if not found.capacity or found.batch.pool not in draft.spec.pools:
        found.state, found.no_call_before = "closed", draft.now
        return
    # An earlier call, made from an earlier file, may still land.
    if not found.open_leases:
        found.recipe = config_hashes_of(draft.spec, found.batch.pool)
    found.state, found.no_call_before = "calling", draft.now + LEASE
    found.open_leases.append(found.no_call_before)
    draft.actions.append(CreateSet(found.model_copy(deep=True), found.no_call_before))


def _exists(draft: Draft, found: ScaleSet) -> None:
    found.landed_at = found.landed_at or draft.now
    if found.state == "calling":
        found.state = "filling"


def _absent(draft: Draft, found: ScaleSet, seen: SetObservation, is_wanted: bool) -> None:
    if found.landed_at:
        if seen.asked_at > found.landed_at + SETTLING and not may_still_land(found, seen.asked_at):
            found.state, found.reason = "closed", reasons.VM_VANISHED
    elif may_call(found, seen.asked_at):
        found.open_leases = [lease for lease in found.open_leases if seen.asked_at < lease + LEASE_MARGIN]
        # With If-None-Match, at most one of the calls takes effect.
        if is_wanted and found.batch.pool in draft.spec.pools and not draft.ledger.why_none_starts:
            _call(draft, found)
        elif not found.open_leases:
            found.state, found.reason = "closed", None


def _refused(draft: Draft, found: ScaleSet, reason: Reason) -> None:
    """Azure refuses a set whole, even if its quota allows some of its VMs."""
    left = cores_left(reason) if reach_of(reason) in _CORE_QUOTAS else None
    fitting = (left or 0) // found.batch.offering.room.cores
    found.reason, found.no_call_before = reason, draft.now
    if 0 < fitting < found.capacity:
        found.capacity = fitting
        return _call(draft, found)
    found.state = "closed"
    is_shortage = reason.kind == "capacity" or (left is not None and not fitting)
    # Single calls find a quota's edge, and pass a limit or a policy that is about scale sets alone.
    if not is_shortage and (reason.kind == "quota" or _is_auto(draft, found.batch.pool)):
        found.reason, pool = None, draft.pool(found.batch.pool)
        pool.no_bulk_before, pool.no_bulk_reason = draft.now + _SINGLY_AFTER_REFUSAL, reason
