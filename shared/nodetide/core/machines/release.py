"""Releasing nodes: each is drained before it is deleted. One that an admin keeps for debugging waits for its time."""

from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.actions import Restart
from nodetide.core.capacity.admission import drop_reservation
from nodetide.core.capacity.pool_size import shortfall
from nodetide.core.facts import Activity, Kept, Released, Surplus
from nodetide.core.machines.lifecycle import move, retire, write_off
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Machine, MachineState, Node
from nodetide.model.records.nodes import MachineState as S


def on_released(draft: Draft, fact: Released) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.state is MachineState.KEPT and fact.at and not fact.force:
            _note_closed(draft, node, node.machine, fact, fact.at)
        elif fact.at is None:
            _release_as_told(draft, node, fact)
            # A head's events are ordered by its own clock. Ours must not outrank them.
            if not draft.spec.head_decides:
                node.as_of = max(draft.now, node.as_of or draft.now)
        elif node.as_of is None or fact.at >= node.as_of:
            node.as_of = fact.at
            _release_as_told(draft, node, fact)
        else:
            _release_late(draft, node, fact, fact.at)


def on_activity(draft: Draft, fact: Activity) -> None:
    for node in draft.known_nodes(fact.nodes):
        note_activity(draft, node, fact.at, fact.busy)
        wind_down(draft, node)


def release(draft: Draft, node: Node, reason: Reason | None) -> None:
    """Stop wanting the node, without harm to a job on it."""
    if node.machine and node.machine.state is MachineState.KEPT:
        return
    if node.machine:
        node.wanted = False
        node.reason = node.machine.reason = reason or node.machine.reason
        wind_down(draft, node)
    elif node.wanted:
        write_off(draft, node, reason)
    else:
        node.reason = reason


def replace(draft: Draft, node: Node, reason: Reason | None, ask_again: bool) -> None:
    """Give a wanted node's machine up. A scheduler asks for the next one itself, when a job needs it."""
    is_lent = node.machine is not None and node.machine.lent
    release(draft, node, reason)
    if ask_again and not is_lent and not draft.spec.head_decides and draft.spec.defines(node.name):
        # While a job keeps this one, the minimum has another node take its place.
        node.awaits_successor = node.machine is None or not shortfall(draft.spec, draft.ledger, None, node.pool)


def wind_down(draft: Draft, node: Node) -> None:
    """Take an unwanted node's machine as far towards deletion as is safe."""
    machine = node.machine
    if node.wanted or machine is None or machine.state is MachineState.KEPT:
        return
    # "Idle" is old news wherever a scheduler may still place a job. A starting machine runs no daemon yet.
    open_to_jobs = (draft.spec.head_decides or machine.lent) and not (machine.is_starting or machine.closed)
    if not node.busy and not open_to_jobs:
        write_off(draft, node, machine.reason)
    elif machine.state is MachineState.READY:
        move(draft, machine, MachineState.DRAINING)
        draft.tell_head()


def note_activity(draft: Draft, node: Node, at: datetime, busy: bool) -> None:
    # Of two reports with the same time, busy wins: that mistake costs money, and the other a job.
    if node.busy_as_of is not None and (at, busy) <= (node.busy_as_of, node.busy):
        return
    if node.busy and not busy:
        node.idle_since = draft.now
    node.busy, node.busy_as_of = busy, at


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


def end_keeping(draft: Draft, machine: Machine) -> None:
    move(draft, machine, MachineState.DRAINING)
    machine.kept_until = draft.now
    draft.tell_head()


def on_surplus(draft: Draft, fact: Surplus) -> None:
    for node in draft.known_nodes(fact.nodes):
        pool = draft.spec.pools.get(node.pool)
        if pool and node.wanted and draft.pool(node.pool).in_service > pool.max:
            release(draft, node, reasons.pool_full(node.pool, pool.max, pool.has_slots))


def _note_closed(draft: Draft, node: Node, kept: Machine, fact: Released, at: datetime) -> None:
    """A scheduler that releases a kept node does not end the keeping."""
    if fact.closed and (node.as_of is None or at >= node.as_of):
        node.as_of = at
        note_activity(draft, node, at, busy=False)
        kept.closed |= not node.busy and not _may_serve_a_later_resume(draft, kept, at)


def _release_as_told(draft: Draft, node: Node, fact: Released) -> None:
    node.awaits_successor = False
    if node.machine and node.machine.state is MachineState.KEPT:
        end_keeping(draft, node.machine)
    # A node that the head is yet to wake is still off. Hearing so cancels nothing.
    if not (fact.closed and draft.spec.head_decides):
        drop_reservation(draft.ledger, node.name)
    if fact.closed and fact.at:
        note_activity(draft, node, fact.at, busy=False)
    if fact.closed and not node.busy and not _may_serve_a_later_resume(draft, node.machine, fact.at):
        # A request may still wait for a node whose daemon failed, and is to learn that.
        if (node.wanted or node.machine) and (fact.reason or not (node.machine and node.machine.awaits_registration)):
            node.reason = fact.reason
        if node.machine:
            node.machine.lent = False
        retire(draft, node, fact.reason)
        node.wanted = node.lost = False
    elif fact.force and node.machine:
        write_off(draft, node, fact.reason)
    else:
        release(draft, node, fact.reason)


def _release_late(draft: Draft, node: Node, fact: Released, at: datetime) -> None:
    """A newer event has set what is wanted. This one may still be news about the machine."""
    machine = node.machine
    if machine is None or at <= machine.asked_at:
        return
    if fact.closed and draft.spec.head_decides:
        # A scheduler that has woken the node again waits for a fresh boot, which this machine is past.
        busy_since = node.busy and node.busy_as_of is not None and node.busy_as_of >= at
        if _booted_before(draft, machine, at) and not busy_since:
            retire(draft, node, fact.reason)
            if node.wanted and node.as_of:
                node.wanted = False
                draft.actions.append(Restart(node.name, node.as_of))
    elif fact.reason:
        release(draft, node, fact.reason)


def _may_serve_a_later_resume(draft: Draft, machine: Machine | None, closed_at: datetime | None) -> bool:
    """News of a close can be so late that the node is up again, on a machine that booted after it."""
    if machine is None or closed_at is None or machine.is_starting or not draft.spec.head_decides:
        return False
    return machine.enrolled_at is not None and not _booted_before(draft, machine, closed_at)


def _booted_before(draft: Draft, machine: Machine, head_time: datetime) -> bool:
    offset = timedelta(seconds=draft.head.clock_offset if draft.head else 0)
    return machine.enrolled_at is not None and machine.enrolled_at < head_time + offset
