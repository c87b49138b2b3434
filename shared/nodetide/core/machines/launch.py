"""Creating a VM: a lease is committed, the call is made, and its answer is recorded."""

from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.actions import Create
from nodetide.core.capacity.fallback import fail_over, skip_if_backed_off
from nodetide.core.facts import Answer, LaunchAnswered, LaunchDue
from nodetide.core.health.drift import CurrentHashes
from nodetide.core.machines.lifecycle import LEASE, may_call, move
from nodetide.core.state import Draft
from nodetide.model.records.nodes import Machine, MachineState, Node

PAUSE_AFTER_AMBIGUITY = timedelta(seconds=5)


def is_launchable(node: Node, now: datetime) -> bool:
    machine = node.machine
    if machine is None or machine.state is not MachineState.PLANNED:
        return False
    return may_call(machine, now) and now < machine.boot_deadline


def on_launch_due(draft: Draft, fact: LaunchDue) -> None:
    lease, hashes = draft.now + LEASE, CurrentHashes(draft.cluster)
    for node in draft.known_nodes(fact.nodes):
        # The machine that takes a skipped one's place uses its token, since both are in one subscription.
        if node.machine and is_launchable(node, draft.now):
            skip_if_backed_off(draft, node, node.machine)
        if node.machine and is_launchable(node, draft.now) and draft.spec.defines(node.name):
            move(draft, node.machine, MachineState.LAUNCHING)
            # An earlier call, made from an earlier file, may still land.
            if not node.machine.open_leases:
                node.machine.recipe = hashes.of(node.pool)
            node.machine.open_leases.append(lease)
            node.machine.no_call_before = lease
            draft.actions.append(Create(node.machine.model_copy(), lease))


def on_launch_answered(draft: Draft, fact: LaunchAnswered) -> None:
    called = [(node, m) for node in draft.known_nodes(fact.nodes) for m in node.machines if m.vm in fact.answers]
    # The usage that a refusal states includes the VMs that were accepted beside it.
    for node, machine in sorted(called, key=lambda pair: fact.answers[pair[1].vm].outcome != "accepted"):
        if fact.lease in machine.open_leases:
            _record(draft, node, machine, fact.lease, fact.answers[machine.vm])


def note_landed(draft: Draft, machine: Machine) -> None:
    """The VM was seen, or its agent spoke."""
    if machine.landed_at is None and len(machine.open_leases) == 1:
        # The one call that could have made it has taken effect, and cannot do so again.
        machine.open_leases.clear()
    _exists(draft, machine)


def _exists(draft: Draft, machine: Machine) -> None:
    machine.landed_at = machine.landed_at or draft.now
    if machine.state in (MachineState.PLANNED, MachineState.LAUNCHING):
        machine.reason = None
        move(draft, machine, MachineState.BOOTING)
        if machine.pool in draft.spec.pools:
            # Time spent waiting for Azure's throttle is not the image's fault.
            machine.boot_deadline = draft.now + draft.spec.pools[machine.pool].boot_timeout


def _record(draft: Draft, node: Node, machine: Machine, lease: datetime, answer: Answer) -> None:
    is_latest_call = machine.state is MachineState.LAUNCHING and lease == machine.open_leases[-1]
    if answer.outcome != "ambiguous":
        machine.open_leases.remove(lease)
    if answer.outcome == "accepted":
        # Even if it was seen before: it may have been deleted since, and made again by this call.
        machine.landed_at, machine.trace = draft.now, answer.trace or machine.trace
        _exists(draft, machine)
    elif not is_latest_call:
        return
    elif answer.outcome == "refused":
        fail_over(draft, node, machine, answer.reason or reasons.VM_FAILED)
    elif answer.outcome == "later":
        machine.reason = answer.reason or machine.reason
        machine.no_call_before = draft.now + timedelta(seconds=answer.retry_after)
        move(draft, machine, MachineState.PLANNED)
    else:
        machine.reason = answer.reason
        machine.no_call_before = draft.now + PAUSE_AFTER_AMBIGUITY
