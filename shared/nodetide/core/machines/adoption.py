"""Taking a VM back on record, after the table was lost or restored."""

from nodetide.core.capacity.admission import drop_reservation
from nodetide.core.facts import Adopted
from nodetide.core.machines.lifecycle import count_in, move
from nodetide.core.recovery.restore import assume_a_job
from nodetide.core.state import Draft
from nodetide.model.records.nodes import Machine, MachineState


def on_adopted(draft: Draft, fact: Adopted) -> None:
    for name in fact.nodes:
        _adopt(draft, fact.machines[name].model_copy(deep=True), fact.assume_busy)


def _adopt(draft: Draft, machine: Machine, assume_busy: bool) -> None:
    """The VM exists, so it is counted even if that passes a limit."""
    node = draft.node(machine.node)
    if node.machine or node.machine_named(machine.vm) or draft.cluster.deleting:
        return
    if draft.spec.head_borrows:
        machine.lent, machine.terms = True, machine.terms.model_copy(update={"lend": True})
    node.machines.append(machine)
    node.wanted, node.lost, node.reason, node.search = True, False, None, None
    node.awaits_successor = False
    # Or an earlier request would hand this machine out as its own.
    node.last_request = node.last_request if node.last_request == machine.request else None
    node.last_vm, node.last_ready_at, node.idle_since = machine.vm, draft.now, draft.now
    if assume_busy:
        assume_a_job(draft, node, machine, draft.now)
    # What the scheduler said of the node before is about some other machine.
    node.as_of = max(draft.now, node.as_of or draft.now)
    drop_reservation(draft.ledger, node.name)
    count_in(draft, machine)
    if machine.kept_until and machine.kept_until > draft.now:
        move(draft, machine, MachineState.KEPT)
        node.wanted = False
    else:
        machine.closed = False
    draft.tell_head()
