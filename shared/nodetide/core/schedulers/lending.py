"""Machines on loan to a scheduler. It may give them jobs unknown to us, so we ask for them back and wait."""

from datetime import datetime

from nodetide.core.facts import Borrowed, Returned
from nodetide.core.machines.release import note_activity, release
from nodetide.core.recovery.ordering import is_first_delivery
from nodetide.core.recovery.restore import confirm
from nodetide.core.schedulers.name_reuse import grace_period, note_return
from nodetide.core.state import Draft
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.nodes import Machine, Node
from nodetide.model.records.nodes import MachineState as S


def recall_deadline(spec: ClusterSpec, machine: Machine) -> datetime | None:
    """By when the scheduler should have returned it, if it is to. Only Azure enforces its own."""
    if machine.state not in (S.DRAINING, S.KEPT) or not machine.lent or machine.closed:
        return None
    ours = machine.timeline[machine.state] + grace_period(spec, machine.pool)
    return min(ours, machine.reclaim_at or ours)


def on_borrowed(draft: Draft, fact: Borrowed) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.vm in fact.vms and node.machine.state in (S.BOOTING, S.READY):
            node.machine.lent = True


def on_returned(draft: Draft, fact: Returned) -> None:
    for node in draft.known_nodes(fact.nodes):
        if not (node.machines or node.unreturned) or not is_first_delivery(node.applied, fact):
            continue
        machine = node.machine
        is_meant = machine is not None and _is_meant(node, machine, fact)
        if node.unreturned and (node.name in fact.names or node.unreturned.vm in fact.vms):
            node.unreturned = None
            note_return(draft.pool(node.pool), node.name)
        if machine and is_meant:
            machine.lent = node.awaits_successor = False
            node.as_of = max(fact.at, node.as_of or fact.at)
            # A VM's name is never used again, so its return is final however old it is.
            confirm(node, None if machine.vm in fact.vms else fact.arrival)
            if fact.closed:
                note_activity(draft, node, fact, fact.at, busy=False)
            release(draft, node, None)


def _is_meant(node: Node, machine: Machine, fact: Returned) -> bool:
    """A name alone may mean the node's last machine."""
    is_successor = machine.asked_at > fact.at or (machine.is_starting and node.unreturned is not None)
    return machine.vm in fact.vms or (node.name in fact.names and not is_successor)
