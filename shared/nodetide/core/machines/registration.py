"""A machine counts as ready once the scheduler has seen its daemon. One that it never sees is given up."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.capacity.breaker import is_news, note_booted
from nodetide.core.facts import Fact, Serving, Unregistered
from nodetide.core.machines.release import release
from nodetide.core.state import Draft, State
from nodetide.model.messages.events import NodeHealth
from nodetide.model.records.nodes import Machine, MachineState, Node

# A daemon registers within seconds, or a busy controller within some more.
_PATIENCE = timedelta(minutes=1)


def registrations(state: State, snapshot: NodeHealth, at: datetime) -> Iterator[Fact]:
    """Only a snapshot from after the wait shows that a daemon is late. Silence does not."""
    machines = (node.machine for node in state.nodes.values())
    ready = [machine for machine in machines if machine and machine.state is MachineState.READY]
    refused = {name: each.reason for each in snapshot.out_of_service if each.state == "invalid" for name in each.nodes}
    up = ((snapshot.busy | snapshot.idle) & snapshot.addressed) - refused.keys()
    awaited = {machine.vm for machine in ready if machine.awaits_registration and machine.asked_at < at}
    proofs = [m for m in ready if m.node in up and (m.vm in awaited or is_news(state.ledger, m))]
    yield Serving(nodes=[machine.node for machine in proofs], vms=frozenset(machine.vm for machine in proofs))

    seen_at, failed = at + timedelta(seconds=state.head.clock_offset if state.head else 0), {}
    for machine in (each for each in ready if each.vm in awaited and each.pool in state.cluster.spec.pools):
        due_at = machine.timeline[MachineState.READY] + min(
            _PATIENCE, state.cluster.spec.pools[machine.pool].boot_timeout
        )
        if machine.node in refused:
            failed[machine.vm] = reasons.registration_refused(refused[machine.node])
        elif machine.node in snapshot.starting and seen_at > due_at:
            failed[machine.vm] = machine.reason or reasons.not_registered("")
    yield Unregistered(nodes=[machine.node for machine in ready if machine.vm in failed], reasons=failed)


def on_serving(draft: Draft, fact: Serving) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.vm in fact.vms:
            note_booted(draft, node.machine)
            stop_waiting(draft, node, node.machine)


def on_unregistered(draft: Draft, fact: Unregistered) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.vm in fact.reasons and node.machine.awaits_registration:
            release(draft, node, fact.reasons[node.machine.vm])


def stop_waiting(draft: Draft, node: Node, machine: Machine) -> None:
    if machine.awaits_registration and machine.state is MachineState.READY:
        machine.awaits_registration, node.last_ready_at = False, draft.now
        if machine.reason and machine.reason.code == reasons.NOT_REGISTERED_CODE:
            machine.reason = None
