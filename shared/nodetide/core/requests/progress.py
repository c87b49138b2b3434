"""Takes an admitted request's nodes from `queued` to `starting` to `ready`, a batch at a time."""

from nodetide.core import reasons
from nodetide.core.azure.errors import reach_of
from nodetide.core.capacity.admission import drop_reservation, reservation_for
from nodetide.core.capacity.fallback import carry_on_search, plan_if_clear, secure_reservation, still_holds
from nodetide.core.facts import RequestDue
from nodetide.core.machines.lifecycle import move, write_off
from nodetide.core.machines.release import release
from nodetide.core.recovery.ordering import note_ignored
from nodetide.core.requests.admit import admit_by_count, search_for
from nodetide.core.requests.outcome import fall_short, finish_if_settled
from nodetide.core.requests.shares import hand_on
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import MachineState, Node
from nodetide.model.records.requests import Request


def on_request_due(draft: Draft, fact: RequestDue) -> None:
    request = draft.request
    if request is None or request.state != "running":
        return
    in_mix = sum(len(part.nodes) for part in request.portions)
    for node in map(draft.node, fact.nodes):
        if node.name in draft.quarantined:
            _drop_out(draft, request, node, reasons.QUARANTINED)
            continue
        if node.name in request.queued and not (request.undoing or request.cancelled):
            _expand(draft, request, node)
        if node.name in request.starting and not request.undoing:
            if not request.cancelled:
                carry_on_search(draft, node)
            _review(request, node)
        waiting = node.name in request.queued or node.name in request.starting
        if request.undoing and (waiting or node.name in request.ready):
            _abandon(draft, request, node, request.reason or reasons.CANCELLED)
        elif waiting and request.cancelled:
            _abandon(draft, request, node, reasons.CANCELLED_BY_ADMIN)
        elif waiting and draft.cluster.deleting:
            _abandon(draft, request, node, reasons.CLUSTER_DELETING)
        elif waiting and draft.now >= request.deadline:
            _abandon(draft, request, node, _why_overdue(draft, request, node))
    if request.pool and sum(len(part.nodes) for part in request.portions) < in_mix:
        _mix_again(draft, request, request.pool)
    finish_if_settled(draft, request)


def _mix_again(draft: Draft, request: Request, pool: str) -> None:
    if draft.cluster.deleting:
        fall_short(request, reasons.CLUSTER_DELETING)
    elif pool not in draft.spec.pools:
        fall_short(request, reasons.unknown_pool(draft.spec, pool))
    elif draft.now >= request.deadline:
        fall_short(request, reasons.REQUEST_TIMEOUT)
    elif not (request.undoing or request.cancelled):
        admit_by_count(draft, request, pool)


def _expand(draft: Draft, request: Request, node: Node) -> None:
    """Give a queued node its machine, unless it has to wait or is to have none."""
    if _awaits_head(draft, request, node):
        return
    if node.machine is None:
        node.awaits_successor = False
    if request.pool and (draft.spec.head_decides or not _holds_reservation(draft, request, node)):
        # Another event has taken the reservation, to start the node or to cancel it. The review sees which.
        _promote(request, node)
        return
    if not request.pool and _is_outdated(request, node):
        _drop_out(draft, request, node, node.reason or reasons.CANCELLED)
        if request.origin == "event":
            note_ignored(draft, node, "scale-up", request.asked_at, node.as_of)
        return
    search, reservation = search_for(request), reservation_for(draft.ledger, node.name)
    if node.machine and node.machine.reason and (node.machine.illness or not node.wanted):
        cause, is_kept = node.machine.reason, node.machine.state is MachineState.KEPT
        _drop_out(draft, request, node, cause if is_kept else reasons.still_draining(cause))
    elif node.machine or node.search:
        if node.machine and node.machine.state is MachineState.DRAINING:
            move(draft, node.machine, MachineState.READY)
        _note_asked(request, node)
        node.wanted, node.idle_since = True, draft.now
        _promote(request, node)
    elif (
        request.terms.mixed
        and reservation
        and not (draft.spec.defines(node.name) and still_holds(draft, reservation, search))
    ):
        drop_reservation(draft.ledger, node.name)
        node.wanted = False
        hand_on(request, node.name)
    elif refusal := secure_reservation(draft, node, search):
        _abandon(draft, request, node, refusal)
    else:
        _note_asked(request, node)
        node.wanted, node.lost, node.reason = True, False, None
        if plan_if_clear(draft, node, search):
            _promote(request, node)


def _note_asked(request: Request, node: Node) -> None:
    node.as_of = max(request.asked_at, node.as_of or request.asked_at)


def _is_outdated(request: Request, node: Node) -> bool:
    if node.wanted or node.as_of is None:
        return False
    # Of a scale-up and a scale-down with the same time, the scale-down wins. A repair borrows its time.
    return node.as_of > request.asked_at or (node.as_of == request.asked_at and request.origin != "repair")


def _why_overdue(draft: Draft, request: Request, node: Node) -> Reason:
    if _awaits_head(draft, request, node):
        return reasons.HEAD_SILENT
    return (node.machine and node.machine.reason) or reasons.REQUEST_TIMEOUT


def _review(request: Request, node: Node) -> None:
    machine = node.machine
    is_ready = machine is not None and machine.state is MachineState.READY and not machine.awaits_registration
    # A name that fell free may have gone to another request already. Its machine is not ours to count or hand out.
    is_exact = request.pool and (request.terms.mixed or request.terms.lend)
    is_anothers = is_exact and node.last_request != request.key
    if not is_anothers and (is_ready or (node.last_ready_at is not None and node.last_ready_at >= request.created_at)):
        request.starting.remove(node.name)
        request.ready.add(node.name)
    elif is_anothers or not (node.search or (machine and machine.is_on_its_way)):
        if request.terms.mixed and ((is_anothers and machine) or (node.reason and reach_of(node.reason))):
            hand_on(request, node.name)
            return
        request.starting.remove(node.name)
        request.dropped.add(node.name)
        fall_short(request, node.reason or reasons.CANCELLED)


def _abandon(draft: Draft, request: Request, node: Node, reason: Reason) -> None:
    """Take back what this request did for the node. A machine that another one started stays."""
    if request.cancelled and node.wanted and node.as_of and node.as_of > request.asked_at:
        # A later request wants it too.
        pass
    elif node.machine:
        if node.machine.request == request.key:
            release(draft, node, reason)
    elif node.search:
        if node.search.request == request.key:
            write_off(draft, node, reason)
    elif node.name in request.queued and not _is_outdated(request, node):
        if request.pool:
            node.wanted = False
        else:
            _note_asked(request, node)
            write_off(draft, node, reason)
    _drop_out(draft, request, node, reason)


def _drop_out(draft: Draft, request: Request, node: Node, reason: Reason) -> None:
    if _holds_reservation(draft, request, node):
        drop_reservation(draft.ledger, node.name)
    for stage in (request.queued, request.starting, request.ready):
        stage.discard(node.name)
    request.dropped.add(node.name)
    fall_short(request, reason)


def _promote(request: Request, node: Node) -> None:
    request.queued.remove(node.name)
    request.starting.add(node.name)


def _holds_reservation(draft: Draft, request: Request, node: Node) -> bool:
    reservation = reservation_for(draft.ledger, node.name)
    return reservation is not None and reservation.request == request.key


def _awaits_head(draft: Draft, request: Request, node: Node) -> bool:
    """We chose the node. The scheduler starts it, and its hook's request then uses our reservation."""
    is_unstarted = node.search is None and node.name in request.queued
    return (
        draft.spec.head_decides
        and request.pool is not None
        and is_unstarted
        and _holds_reservation(draft, request, node)
    )
