"""What a reconcile does for a node: believe what Azure says, and enforce the deadlines."""

from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.actions import Delete
from nodetide.core.capacity.back_off import note_provisioned
from nodetide.core.capacity.fallback import carry_on_search, fail_over
from nodetide.core.facts import Archived, DeletionRefused, Inspected, Observation
from nodetide.core.health.drift import CurrentHashes
from nodetide.core.machines.launch import note_landed
from nodetide.core.machines.lifecycle import count_as_ready, may_call, may_still_land, move, write_off
from nodetide.core.machines.timeouts import enforce_deadlines
from nodetide.core.recovery.gaps import may_have_a_job
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Machine, Node
from nodetide.model.records.nodes import MachineState as S

# A VM takes 4 writes a minute in the long run.
_DELETE_AGAIN_AFTER = timedelta(seconds=15)
# Lists lag. Asking about each new VM that one lacks would only use up reads.
_LIST_LAG = timedelta(seconds=10)
# Function instances do not share a clock.
_CLOCK_SLACK = timedelta(milliseconds=500)
# One 404 is no proof that a VM has vanished.
SECOND_READ_AFTER = timedelta(seconds=3)


def needs_point_read(machine: Machine, listed: Observation | None, now: datetime) -> bool:
    if listed is not None:
        # A list gives no cause of failure, and is too stale to take a machine away on its word.
        failed_to_start = listed.status == "failed" and machine.is_starting
        return failed_to_start or (listed.status == "stopped" and not machine.is_leaving)
    if machine.state is S.LAUNCHING:
        return may_call(machine, now)
    if machine.state in (S.PLANNED, S.GONE):
        return False
    return machine.state is S.DELETING or machine.landed_at is None or now > machine.landed_at + _LIST_LAG


def on_inspected(draft: Draft, fact: Inspected) -> None:
    hashes = CurrentHashes(draft.cluster)
    for node in draft.known_nodes(fact.nodes):
        machine = node.machine
        hashes.stamp(machine)
        if machine and machine.vm in fact.observations:
            _believe(draft, node, machine, fact.observations[machine.vm])
        if node.machine:
            count_as_ready(draft, node.machine)
            enforce_deadlines(draft, node, node.machine, fact.running_requests)
        for machine in node.machines:
            if machine.state is S.DELETING and machine.vm in fact.observations:
                _see_out(draft, machine, fact.observations[machine.vm])
        node.awaits_successor &= draft.spec.defines(node.name) and not draft.cluster.deleting
        carry_on_search(draft, node)


def on_deletion_refused(draft: Draft, fact: DeletionRefused) -> None:
    for node in draft.known_nodes(fact.nodes):
        for machine in node.machines:
            machine.deletion_refusal = fact.reasons.get(machine.vm, machine.deletion_refusal)


def on_archived(draft: Draft, fact: Archived) -> None:
    for node in draft.known_nodes(fact.nodes):
        node.machines = [m for m in node.machines if not (m.state is S.GONE and m.vm in fact.vms)]


def _believe(draft: Draft, node: Node, machine: Machine, seen: Observation) -> None:
    if seen.status == "absent":
        if machine.state is S.LAUNCHING and may_call(machine, seen.asked_at):
            # The same name and body again, so at most one VM can come of it.
            move(draft, machine, S.PLANNED)
        elif machine.landed_at and _asked_after_landing(machine, seen):
            if machine.missing_since is None:
                machine.missing_since = draft.now
            elif seen.asked_at >= machine.missing_since + SECOND_READ_AFTER:
                machine.has_vanished = True
                write_off(draft, node, _why_vanished(machine))
        return
    machine.missing_since, machine.is_untagged = None, seen.status == "foreign"
    if not machine.is_untagged:
        note_landed(draft, machine)
        if seen.status == "present" and machine.is_starting:
            note_provisioned(draft, machine)
        elif seen.status == "failed" and machine.is_starting and not may_have_a_job(node):
            fail_over(draft, node, machine, seen.error or reasons.VM_FAILED)
        elif seen.status == "stopped" and _was_stopped_in_service(machine, seen):
            write_off(draft, node, reasons.VM_STOPPED)


def _why_vanished(machine: Machine) -> Reason:
    return reasons.SPOT_VANISHED if machine.offering.priority == "spot" else reasons.VM_VANISHED


def _was_stopped_in_service(machine: Machine, seen: Observation) -> bool:
    # Whoever debugs a kept machine may stop it. One that drains may never have reported ready.
    since = machine.timeline.get(S.READY) or machine.timeline.get(S.DRAINING)
    return machine.state is not S.KEPT and since is not None and seen.asked_at > since


def _see_out(draft: Draft, machine: Machine, seen: Observation) -> None:
    if seen.status == "absent":
        if not may_still_land(machine, seen.asked_at) and _asked_after_landing(machine, seen):
            move(draft, machine, S.GONE)
    elif seen.status == "foreign":
        machine.is_untagged, machine.deletion_refusal = True, reasons.NOT_OURS
    else:
        if machine.is_untagged:
            machine.is_untagged, machine.deletion_refusal = False, None
        note_landed(draft, machine)
        if seen.status != "deleting" and may_call(machine, draft.now):
            machine.no_call_before = draft.now + _DELETE_AGAIN_AFTER
            draft.actions.append(Delete(machine.model_copy()))


def _asked_after_landing(machine: Machine, seen: Observation) -> bool:
    return machine.landed_at is None or seen.asked_at > machine.landed_at + _CLOCK_SLACK
