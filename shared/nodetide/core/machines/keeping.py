"""Keeping a machine for debugging: it takes no new job, and nothing of ours deletes it until its time is up."""

from nodetide.core import reasons
from nodetide.core.facts import Kept
from nodetide.core.machines.lifecycle import move
from nodetide.core.state import Draft
from nodetide.model.records.nodes import MachineState as S
from nodetide.model.records.nodes import Node


def can_be_kept(node: Node) -> bool:
    return node.machine is not None and node.machine.state not in (S.PLANNED, S.LAUNCHING)


def is_kept(node: Node) -> bool:
    return node.machine is not None and node.machine.state is S.KEPT


def on_kept(draft: Draft, fact: Kept) -> None:
    for node in draft.known_nodes(fact.nodes):
        machine = node.machine
        if machine is None or not can_be_kept(node) or draft.cluster.deleting:
            continue
        machine.closed |= machine.state is S.BOOTING
        if machine.state is not S.KEPT:
            move(draft, machine, S.KEPT)
        machine.kept_until = fact.until
        node.wanted = node.awaits_successor = False
        node.reason = machine.reason = reasons.kept(fact.until)
        draft.tell_head()
