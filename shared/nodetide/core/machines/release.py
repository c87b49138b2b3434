"""Releasing nodes: each is drained before it is deleted. One that an admin keeps for debugging waits for its time."""

import dataclasses
from datetime import datetime

from nodetide.core import reasons
from nodetide.core.actions import Restart
from nodetide.core.capacity.admission import drop_reservation
from nodetide.core.capacity.pool_size import shortfall
from nodetide.core.facts import Activity, Heard, Kept, Released, Surplus
from nodetide.core.machines.lifecycle import move, retire, write_off
from nodetide.core.recovery.gaps import is_caught_up, may_have_a_job
from nodetide.core.recovery.ordering import (
    can_mean,
    is_first_delivery,
    is_newer,
    latest_time_of,
    note_ignored,
    time_to_keep,
)
from nodetide.core.recovery.restore import confirm
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Machine, MachineState, Node
from nodetide.model.records.nodes import MachineState as S


def on_released(draft: Draft, fact: Released) -> None:
    for node in draft.known_nodes(fact.nodes):
        if is_first_delivery(node.applied, fact):
            is_too_early = fact.force and node.machine and not can_mean(node.machine, fact.at, fact.arrival)
            _weigh_release(draft, node, dataclasses.replace(fact, force=False) if is_too_early else fact)


def on_activity(draft: Draft, fact: Activity) -> None:
    for node in draft.known_nodes(fact.nodes):
        machine = node.machine
        # Grid Engine has no host for such a node, and so would never take back a late word about an earlier one.
        has_no_host = draft.spec.head_packs and not (machine and (machine.lent or S.READY in machine.timeline))
        if (has_no_host and fact.busy) or not is_first_delivery(node.applied_reports, fact):
            continue
        was_unconfirmed = machine is not None and machine.unconfirmed_since is not None
        if not note_activity(draft, node, fact, fact.at, fact.busy) and fact.digest and fact.busy != node.busy:
            note_ignored(draft, node, "busy" if fact.busy else "idle", fact.at, node.busy_as_of)
        if machine and was_unconfirmed and not machine.unconfirmed_since and machine.state is S.BOOTING:
            # Its agent's report was lost with the table, and will not come again.
            move(draft, machine, S.READY)
            node.idle_since = node.last_ready_at = draft.now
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
        node.awaits_successor = node.machine is None or not shortfall(
            draft.spec, draft.ledger, None, node.pool, draft.now
        )


def wind_down(draft: Draft, node: Node) -> None:
    """Take an unwanted node's machine as far towards deletion as is safe."""
    machine = node.machine
    if node.wanted or machine is None or machine.state is MachineState.KEPT:
        return
    # "Idle" is old news wherever a scheduler may still place a job. A starting machine runs no daemon yet.
    open_to_jobs = (draft.spec.head_decides or machine.lent) and not (machine.is_starting or machine.closed)
    if not (may_have_a_job(node) or open_to_jobs) and is_caught_up(draft, machine):
        write_off(draft, node, machine.reason)
    elif machine.state is S.READY or (machine.state is S.BOOTING and may_have_a_job(node)):
        if machine.state is S.BOOTING:
            # With a reason, it does not return to service as if it had been ready.
            machine.reason = machine.reason or reasons.CANCELLED
        move(draft, machine, MachineState.DRAINING)
        draft.tell_head()


def note_activity(draft: Draft, node: Node, fact: Heard, at: datetime, busy: bool) -> bool:
    """Returns whether it counts."""
    if not (is_newer(node, at, busy, fact.arrival) and confirm(node, fact.arrival)):
        return False
    if node.busy and not busy:
        node.idle_since = draft.now
    node.busy, node.busy_as_of, node.busy_arrival = busy, time_to_keep(node, at, busy, fact.arrival), fact.arrival
    return True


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


def end_keeping(draft: Draft, node: Node, machine: Machine) -> None:
    move(draft, machine, MachineState.DRAINING)
    machine.kept_until = draft.now
    node.reason = machine.reason = reasons.KEEPING_ENDED
    draft.tell_head()


def on_surplus(draft: Draft, fact: Surplus) -> None:
    for node in draft.known_nodes(fact.nodes):
        pool = draft.spec.pools.get(node.pool)
        if pool and node.wanted and draft.pool(node.pool).in_service > pool.max:
            release(draft, node, reasons.pool_full(node.pool, pool.max, pool.has_slots))


def _weigh_release(draft: Draft, node: Node, fact: Released) -> None:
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
        if fact.digest and node.wanted:
            note_ignored(draft, node, "failure" if fact.reason else "scale-down", fact.at, node.as_of)


def _note_closed(draft: Draft, node: Node, kept: Machine, fact: Released, at: datetime) -> None:
    """A scheduler that releases a kept node does not end the keeping."""
    if fact.closed and (node.as_of is None or at >= node.as_of):
        node.as_of = at
        note_activity(draft, node, fact, at, busy=False)
        kept.closed |= not node.busy and not _may_serve_a_later_resume(draft, kept, fact)


def _release_as_told(draft: Draft, node: Node, fact: Released) -> None:
    node.awaits_successor = False
    if node.machine and node.machine.state is MachineState.KEPT:
        end_keeping(draft, node, node.machine)
    # A node that the head is yet to wake is still off. Hearing so cancels nothing.
    if not (fact.closed and draft.spec.head_decides):
        drop_reservation(draft.ledger, node.name)
    if fact.closed and fact.at:
        note_activity(draft, node, fact, fact.at, busy=False)
    is_closed = fact.closed and not (
        node.busy or may_have_a_job(node) or _may_serve_a_later_resume(draft, node.machine, fact)
    )
    if is_closed and node.machine:
        node.machine.lent = False
    if is_closed and (node.machine is None or is_caught_up(draft, node.machine)):
        # A request may still wait for a node whose daemon failed, and is to learn that.
        if (node.wanted or node.machine) and (fact.reason or not (node.machine and node.machine.awaits_registration)):
            node.reason = fact.reason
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
        if _booted_before(draft, machine, fact) and not (busy_since or machine.unconfirmed_since):
            retire(draft, node, fact.reason)
            if node.wanted and node.as_of:
                node.wanted = False
                draft.actions.append(Restart(node.name, node.as_of))
    elif fact.reason:
        release(draft, node, fact.reason)


def _may_serve_a_later_resume(draft: Draft, machine: Machine | None, closed: Released) -> bool:
    """News of a close can be so late that the node is up again, on a machine that booted after it."""
    if machine is None or closed.at is None or machine.is_starting or not draft.spec.head_decides:
        return False
    return machine.enrolled_at is not None and not _booted_before(draft, machine, closed)


def _booted_before(draft: Draft, machine: Machine, closed: Released) -> bool:
    if machine.enrolled_at is None or closed.at is None:
        return False
    return machine.enrolled_at < latest_time_of(draft, closed.at, closed.arrival)
