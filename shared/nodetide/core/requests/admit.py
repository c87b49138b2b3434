"""A request is admitted whole, in one small transaction, and its nodes are then advanced in batches."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from nodetide.core import reasons
from nodetide.core.actions import AskForSnapshot
from nodetide.core.azure.errors import reach_of
from nodetide.core.capacity.admission import admit, drop_grant, free_slots, grant_for, taken_nodes
from nodetide.core.capacity.fallback import carry_on_search, plan_if_clear, secure_grant, still_holds
from nodetide.core.capacity.job_fit import admit_together
from nodetide.core.capacity.pool_size import shortfall
from nodetide.core.capacity.portions import fill, hand_on
from nodetide.core.facts import Asked, RequestDue
from nodetide.core.machines.lifecycle import move, write_off
from nodetide.core.machines.release import give_back
from nodetide.core.schedulers.name_reuse import resting
from nodetide.core.state import Draft
from nodetide.model.config.setup import MAX_TAGS
from nodetide.model.hostlist import in_order
from nodetide.model.messages.events import among
from nodetide.model.names import node_name, pool_of
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import MachineState, Node, Request, RequestState, Search, Shortfall

# Beyond the boot itself, a request may wait for deletions, or for the head.
WAITING_ALLOWANCE = timedelta(minutes=5)
# Keeps a pool whose minimum cannot be had from launching in a tight loop.
TOP_UP_PAUSE = timedelta(minutes=1)
_REMEMBERED_SHORTFALLS = 3


def on_asked(draft: Draft, fact: Asked) -> None:
    count = len(fact.names) or fact.count
    if fact.origin == "min" and fact.pool in draft.spec.pools:
        count = shortfall(draft.spec, draft.ledger, draft.head, fact.pool)
    if draft.request is not None or not count:
        return
    pools = {fact.pool} if fact.pool else {pool_of(draft.spec.name, name) for name in fact.names}
    known = {name: pool for name, pool in draft.spec.pools.items() if name in pools}
    boots = [pool.boot_timeout for pool in known.values()]
    is_mixed = bool(fact.pool) and any(pool.mixes for pool in known.values())
    request = draft.request = Request(
        key=fact.request,
        id=fact.id,
        origin=fact.origin,
        pool=fact.pool,
        asked=count,
        all_or_nothing=fact.all_or_nothing,
        asked_at=fact.at,
        created_at=draft.now,
        deadline=draft.now + max(boots, default=timedelta()) + WAITING_ALLOWANCE,
        terms=fact.terms.model_copy(update={"mixed": is_mixed, "all_or_nothing": fact.all_or_nothing}),
        environment=dict(fact.environment),
        trace=fact.trace,
    )
    if draft.cluster.deleting:
        _fall_short(request, reasons.CLUSTER_DELETING)
    elif fact.expires_at and draft.now > fact.expires_at:
        _fall_short(request, reasons.REQUEST_EXPIRED)
    elif fact.terms.tags and any(len(draft.spec.setup_of(name).tags | fact.terms.tags) > MAX_TAGS for name in known):
        _fall_short(request, reasons.TOO_MANY_TAGS)
    elif fact.pool is None:
        _admit_by_name(draft, request, fact.names)
    elif fact.pool in draft.spec.pools:
        _admit_by_count(draft, request, fact.pool)
    else:
        _fall_short(request, reasons.unknown_pool(draft.spec, fact.pool))
    if request.undoing:
        _drop_grants(draft, request)
        # Whoever named the nodes is waiting for them, so each is to be given the reason.
        if request.pool:
            request.queued.clear()
    if request.pool and request.queued and draft.spec.head_decides:
        draft.actions.append(AskForSnapshot())
    _finish_if_settled(draft, request)


def on_request_due(draft: Draft, fact: RequestDue) -> None:
    request = draft.request
    if request is None or request.state != "running":
        return
    in_mix = sum(len(part.nodes) for part in request.portions)
    for node in map(draft.node, fact.nodes):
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
    _finish_if_settled(draft, request)


def _admit_by_name(draft: Draft, request: Request, names: frozenset[str]) -> None:
    by_pool = defaultdict(list)
    for name in in_order(names):
        if draft.spec.defines(name):
            by_pool[pool_of(draft.spec.name, name) or ""].append(name)
            request.queued.add(name)
        elif request.reason is None:
            _fall_short(request, reasons.undefined_node(draft.spec, name))
    if not request.all_or_nothing:
        # Those left out try again at their turn: an outdated name may leave them its room.
        for pool, nodes in by_pool.items():
            admit(draft, pool, nodes, _search_for(request))
    elif refusal := admit_together(draft, by_pool, _search_for(request)):
        _fall_short(request, refusal)


def _admit_by_count(draft: Draft, request: Request, pool: str) -> None:
    free, spec = _free_names(draft, request, pool), draft.spec.pools[pool]
    is_within_max = request.asked <= free_slots(draft.spec, draft.ledger, pool)
    full = reasons.pool_full(pool, spec.max, spec.has_slots)
    if request.terms.mixed:
        refusal = fill(draft, request, pool, free)
    else:
        taken, names, search = taken_nodes(draft.ledger, pool), list(islice(free, request.asked)), _search_for(request)
        if request.all_or_nothing:
            # Past the pool's max there are no names left, and the reason is to be about all that were asked for.
            lacking = [] if is_within_max else [f"{pool}/{number}" for number in range(len(names), request.asked)]
            refusal = admit_together(draft, {pool: names + lacking}, search)
        else:
            refusal = admit(draft, pool, names, search)
        request.queued = taken_nodes(draft.ledger, pool) - taken
        if len(request.queued) < request.asked:
            refusal = refusal or full
    if refusal == full and is_within_max and draft.head:
        barred = {name for name in draft.head.unavailable if pool_of(draft.spec.name, name) == pool}
        refusal = reasons.too_few_in_service(pool, barred, among(draft.head.out_of_service, barred)) if barred else full
    if refusal:
        _fall_short(request, refusal)


def _mix_again(draft: Draft, request: Request, pool: str) -> None:
    if draft.cluster.deleting:
        _fall_short(request, reasons.CLUSTER_DELETING)
    elif pool not in draft.spec.pools:
        _fall_short(request, reasons.unknown_pool(draft.spec, pool))
    elif draft.now >= request.deadline:
        _fall_short(request, reasons.REQUEST_TIMEOUT)
    elif not (request.undoing or request.cancelled):
        _admit_by_count(draft, request, pool)


def _free_names(draft: Draft, request: Request, pool: str) -> Iterator[str]:
    barred = taken_nodes(draft.ledger, pool).union(*(part.nodes for part in request.portions))
    barred |= draft.head.unavailable if draft.head else set()
    barred |= resting(draft.spec, draft.ledger, pool, draft.now)
    most = draft.spec.pools[pool].most_nodes
    last = draft.pool(pool).last_number if request.terms.lend else 0
    for number in ((last + step) % most + 1 for step in range(most)):
        if (name := node_name(draft.spec.name, pool, number)) not in barred:
            if request.terms.lend:
                draft.pool(pool).last_number = number
            yield name


def _search_for(request: Request) -> Search:
    asked_at, since = request.asked_at, request.created_at
    return Search(request=request.key, asked_at=asked_at, since=since, terms=request.terms, trace=request.trace)


def _expand(draft: Draft, request: Request, node: Node) -> None:
    """Give a queued node its machine, unless it has to wait or is to have none."""
    if _awaits_head(draft, request, node):
        return
    if node.machine is None:
        node.awaits_successor = False
    if request.pool and (draft.spec.head_decides or not _holds_grant(draft, request, node)):
        # Another event has taken the grant, to start the node or to cancel it. The review sees which.
        _promote(request, node)
        return
    if not request.pool and _is_outdated(request, node):
        _drop_out(draft, request, node, node.reason or reasons.CANCELLED)
        return
    search, grant = _search_for(request), grant_for(draft.ledger, node.name)
    if node.machine and node.machine.reason and (node.machine.illness or not node.wanted):
        cause, is_kept = node.machine.reason, node.machine.state is MachineState.KEPT
        _drop_out(draft, request, node, cause if is_kept else reasons.still_draining(cause))
    elif node.machine or node.search:
        if node.machine and node.machine.state is MachineState.DRAINING:
            move(draft, node.machine, MachineState.READY)
        _note_asked(request, node)
        node.wanted, node.idle_since = True, draft.now
        _promote(request, node)
    elif request.terms.mixed and grant and not (draft.spec.defines(node.name) and still_holds(draft, grant, search)):
        drop_grant(draft.ledger, node.name)
        node.wanted = False
        hand_on(request, node.name)
    elif refusal := secure_grant(draft, node, search):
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
        _fall_short(request, node.reason or reasons.CANCELLED)


def _abandon(draft: Draft, request: Request, node: Node, reason: Reason) -> None:
    """Take back what this request did for the node. A machine that another one started stays."""
    if request.cancelled and node.wanted and node.as_of and node.as_of > request.asked_at:
        # A later request wants it too.
        pass
    elif node.machine:
        if node.machine.request == request.key:
            give_back(draft, node, reason)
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
    if _holds_grant(draft, request, node):
        drop_grant(draft.ledger, node.name)
    for stage in (request.queued, request.starting, request.ready):
        stage.discard(node.name)
    request.dropped.add(node.name)
    _fall_short(request, reason)


def _fall_short(request: Request, reason: Reason) -> None:
    if request.reason in (None, reasons.CANCELLED):
        request.reason = reason
    request.undoing = request.all_or_nothing


def _promote(request: Request, node: Node) -> None:
    request.queued.remove(node.name)
    request.starting.add(node.name)


def _holds_grant(draft: Draft, request: Request, node: Node) -> bool:
    grant = grant_for(draft.ledger, node.name)
    return grant is not None and grant.request == request.key


def _awaits_head(draft: Draft, request: Request, node: Node) -> bool:
    """We chose the node. The scheduler starts it, and its hook's request then uses our grant."""
    is_unstarted = node.search is None and node.name in request.queued
    return draft.spec.head_decides and request.pool is not None and is_unstarted and _holds_grant(draft, request, node)


def _drop_grants(draft: Draft, request: Request) -> None:
    draft.ledger.grants = [grant for grant in draft.ledger.grants if grant.request != request.key]


def _finish_if_settled(draft: Draft, request: Request) -> None:
    if request.open_nodes:
        return
    request.state, request.finished_at = _final_state(request), draft.now
    if request.state == "complete":
        request.reason = None
    if request.reason and not reasons.is_intended(request.reason):
        others = [each for each in draft.ledger.shortfalls if each.reason.code != request.reason.code]
        latest = Shortfall(request=request.id, at=draft.now, reason=request.reason)
        draft.ledger.shortfalls = [*others, latest][-_REMEMBERED_SHORTFALLS:]
    if request.origin == "min" and request.pool and request.reason not in (None, reasons.CANCELLED):
        draft.pool(request.pool).no_top_up_before = draft.now + TOP_UP_PAUSE


def _final_state(request: Request) -> RequestState:
    if request.cancelled and request.ready_count < request.asked:
        return "cancelled"
    if request.ready:
        return "complete" if request.ready_count >= request.asked else "partial"
    return "cancelled" if request.reason == reasons.CANCELLED else "failed"
