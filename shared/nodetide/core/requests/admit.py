"""A request is admitted whole, in one small transaction that reserves capacity for its nodes."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from nodetide.core import reasons
from nodetide.core.actions import AskForSnapshot
from nodetide.core.capacity.admission import admit, free_slots, taken_nodes
from nodetide.core.capacity.job_fit import admit_together
from nodetide.core.capacity.pool_size import shortfall, unknown_to_slurm
from nodetide.core.facts import Asked
from nodetide.core.requests.outcome import fall_short, finish_if_settled
from nodetide.core.requests.shares import fill
from nodetide.core.schedulers.name_reuse import resting
from nodetide.core.schedulers.warm_machines import take_warm_machines
from nodetide.core.state import Draft
from nodetide.model.config.setup import MAX_TAGS
from nodetide.model.hostlist import in_order
from nodetide.model.messages.events import among
from nodetide.model.names import node_name, pool_of
from nodetide.model.records.nodes import Search
from nodetide.model.records.requests import Request

# Beyond the boot itself, a request may wait for deletions, or for the head.
WAITING_ALLOWANCE = timedelta(minutes=5)


def on_asked(draft: Draft, fact: Asked) -> None:
    count = len(fact.names) or fact.count
    if fact.origin == "min" and fact.pool in draft.spec.pools:
        count = shortfall(draft.spec, draft.ledger, draft.head, fact.pool, draft.now)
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
        fall_short(request, reasons.CLUSTER_DELETING)
    elif fact.expires_at and draft.now > fact.expires_at:
        fall_short(request, reasons.REQUEST_EXPIRED)
    elif fact.terms.tags and any(len(draft.spec.setup_of(name).tags | fact.terms.tags) > MAX_TAGS for name in known):
        fall_short(request, reasons.TOO_MANY_TAGS)
    elif fact.pool is None:
        _admit_by_name(draft, request, fact.names)
    elif fact.pool in draft.spec.pools:
        take_warm_machines(draft, request, fact)
        admit_by_count(draft, request, fact.pool)
    else:
        fall_short(request, reasons.unknown_pool(draft.spec, fact.pool))
    if request.undoing:
        _drop_reservations(draft, request)
        # Whoever named the nodes is waiting for them, so each is to be given the reason.
        if request.pool:
            request.queued.clear()
    if request.pool and request.queued and draft.spec.head_decides:
        draft.actions.append(AskForSnapshot())
    finish_if_settled(draft, request)


def _admit_by_name(draft: Draft, request: Request, names: frozenset[str]) -> None:
    by_pool = defaultdict(list)
    for name in in_order(names):
        if draft.spec.defines(name):
            by_pool[pool_of(draft.spec.name, name) or ""].append(name)
            request.queued.add(name)
        elif request.reason is None:
            fall_short(request, reasons.undefined_node(draft.spec, name))
    if not request.all_or_nothing:
        # Those left out try again at their turn: an outdated name may leave them its reservation.
        for pool, nodes in by_pool.items():
            admit(draft, pool, nodes, search_for(request))
    elif refusal := admit_together(draft, by_pool, search_for(request)):
        fall_short(request, refusal)


def admit_by_count(draft: Draft, request: Request, pool: str) -> None:
    free, spec = _free_names(draft, request, pool), draft.spec.pools[pool]
    wanted = request.asked - (0 if request.terms.mixed else len(request.starting))
    is_within_max = wanted <= free_slots(draft.spec, draft.ledger, pool)
    full = reasons.pool_full(pool, spec.max, spec.has_slots)
    if request.terms.mixed:
        refusal = fill(draft, request, pool, free)
    else:
        taken, names, search = taken_nodes(draft.ledger, pool), list(islice(free, wanted)), search_for(request)
        if request.all_or_nothing:
            # Past the pool's max there are no names left, and the reason is to be about all that were asked for.
            lacking = [] if is_within_max else [f"{pool}/{number}" for number in range(len(names), request.asked)]
            refusal = admit_together(draft, {pool: names + lacking}, search)
        else:
            refusal = admit(draft, pool, names, search) if wanted else None
        request.queued = set(taken_nodes(draft.ledger, pool) - taken)
        if len(request.queued) < wanted:
            refusal = refusal or full
    if refusal == full and is_within_max and draft.head:
        barred = {name for name in draft.head.unavailable if pool_of(draft.spec.name, name) == pool}
        refusal = reasons.too_few_in_service(pool, barred, among(draft.head.out_of_service, barred)) if barred else full
    if refusal == full and is_within_max and draft.head and (unknown := unknown_to_slurm(draft.spec, draft.head, pool)):
        refusal = reasons.not_in_slurm(draft.spec, unknown, draft.head.slurm_conf)
    if refusal:
        fall_short(request, refusal)


def _free_names(draft: Draft, request: Request, pool: str) -> Iterator[str]:
    barred = taken_nodes(draft.ledger, pool).union(*(part.nodes for part in request.portions))
    barred |= draft.head.unavailable if draft.head else set()
    barred |= draft.ledger.quarantined | resting(draft.spec, draft.ledger, pool, draft.now)
    barred |= unknown_to_slurm(draft.spec, draft.head, pool)
    most = draft.spec.pools[pool].most_nodes
    last = draft.pool(pool).last_number if request.terms.lend else 0
    for number in ((last + step) % most + 1 for step in range(most)):
        if (name := node_name(draft.spec.name, pool, number)) not in barred:
            if request.terms.lend:
                draft.pool(pool).last_number = number
            yield name


def search_for(request: Request) -> Search:
    asked_at, since = request.asked_at, request.created_at
    return Search(request=request.key, asked_at=asked_at, since=since, terms=request.terms, trace=request.trace)


def _drop_reservations(draft: Draft, request: Request) -> None:
    draft.ledger.grants = [reservation for reservation in draft.ledger.grants if reservation.request != request.key]
