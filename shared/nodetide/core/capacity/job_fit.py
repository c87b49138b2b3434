"""Whether all the nodes of one job fit together within the limits and the known quotas, and what to do if not."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from nodetide.core import reasons
from nodetide.core.capacity import quotas
from nodetide.core.capacity.admission import Limit, free_slots, limits_left, reserve, taken_nodes
from nodetide.core.capacity.back_off import obstacle
from nodetide.core.capacity.offerings import is_large_enough, offerings_of
from nodetide.core.capacity.pool_size import kept_nodes
from nodetide.core.state import Draft, State
from nodetide.model.messages.events import NodeHealth
from nodetide.model.messages.replies import Fit
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Offering, Reservation
from nodetide.model.records.nodes import Search

# Of jobs that need the same. The others are asked about again in the next snapshot.
_MOST_LET_GO = 100
# The pool's own order first. A job that does not fit on the preferred sizes may fit on smaller or cheaper ones.
_ORDERS: list[Callable[[Offering], int]] = [lambda _: 0, lambda each: each.room.cores, lambda each: each.room.cost]

_PLENTY = 2**62

Offerings = Mapping[str, list[Offering]]


@dataclass(frozen=True)
class _Bound:
    """A pool's max, a limit of the cluster's, or a quota."""

    use: Callable[[str, Offering], int]
    # What the cluster may have of it in all, and how much of that is not yet taken.
    most: int
    left: int
    explain: Callable[[reasons.Excess], Reason]


def admit_together(
    draft: Draft, nodes: Mapping[str, Sequence[str]], search: Search, whole: Mapping[str, int] | None = None
) -> Reason | None:
    """Reserve capacity for all these nodes of each pool, or for none. `whole` also counts the job's running nodes."""
    whole = whole or {pool: len(names) for pool, names in nodes.items()}
    taken = {pool: taken_nodes(draft.ledger, pool) for pool in nodes}
    needing = {pool: [name for name in names if name not in taken[pool]] for pool, names in nodes.items()}
    counts = {pool: len(names) for pool, names in needing.items() if names}
    if not counts:
        return None
    every = {pool: _large_enough(draft, pool, search.terms.sizes) for pool in nodes}
    if lacking := next((pool for pool in nodes if not every[pool]), None):
        has_any = offerings_of(draft.cluster, lacking, search.terms.sizes)
        return reasons.sizes_too_small(lacking) if has_any else reasons.no_such_size(lacking, search.terms.sizes)
    blocked = {(pool, o): obstacle(draft, pool, o, draft.now, search.since) for pool in counts for o in every[pool]}
    usable = {pool: [each for each in every[pool] if not blocked[pool, each]] for pool in counts}
    bounds = list(_bounds(draft, nodes))
    left = [bound.left for bound in bounds]
    if (placed := _place(counts, usable, bounds, left)) is not None:
        for pool, offering, count in placed:
            names, needing[pool] = needing[pool][:count], needing[pool][count:]
            reserve(draft.ledger, Reservation(request=search.request, pool=pool, offering=offering, nodes=set(names)))
        return None
    at_best = [bound.most - _for_other_minimums(draft, bound, nodes) for bound in bounds]
    if _place(whole, every, bounds, at_best) is None:
        return _blame(whole, every, bounds, at_best)
    beyond_minimums = _beyond_minimums(draft, whole)
    if beyond_minimums and _place(beyond_minimums, every, bounds, left) is None:
        return _blame(beyond_minimums, every, bounds, left)
    if _place(counts, every, bounds, left) is None:
        return _blame(counts, every, bounds, left, later=at_best)
    return reasons.no_offering_left([entry for entry in blocked.values() if entry])


def awaits_quota(draft: Draft, reservation: Reservation, search: Search) -> bool:
    """For a deletion, or to learn whether the job's other nodes must follow onto a quota that is too small for all."""
    pool = reservation.pool
    failed = [o for o in offerings_of(draft.cluster, pool) if obstacle(draft, pool, o, draft.now, search.since)]
    in_any_zone = {each.model_copy(update={"zone": None}) for each in failed}
    following = Counter({each: quotas.starting(draft.ledger, pool, each) for each in in_any_zone})
    for other in draft.ledger.grants:
        if (other.request, other.pool) == (reservation.request, pool) and other.offering in failed:
            following[other.offering] += len(other.nodes)
    for quota in quotas.known_quotas(draft):
        use = partial(quotas.use_of, draft.cluster, quota, pool)
        more = sum(count * max(use(reservation.offering) - use(each), 0) for each, count in following.items())
        if more > max(quotas.quota_left(draft, quota), 0):
            return True
        if use(reservation.offering) and quotas.awaits_deletion(draft, quota, use(reservation.offering)):
            return True
    return False


def refusal_of_one(state: State, pool: str, now: datetime) -> Reason | None:
    """What one more node of the pool would be told."""
    return _admit_by_count(Draft(state, now), {pool: 1}, {pool: 1})


def fits_for(view: Draft | State, snapshot: NodeHealth, now: datetime, held: Collection[str] = ()) -> Iterator[Fit]:
    """How many of the waiting jobs can have their nodes now, one after another. `held` are pools."""
    if not snapshot.needs:
        return
    draft = Draft(State(view.cluster, view.ledger, view.head), now)
    closed = snapshot.paused.union(*(each.nodes for each in snapshot.out_of_service))
    # A node that was just forced down shows as idle too, and has no machine.
    pools, open_to_jobs = view.ledger.pools, snapshot.idle - closed
    idle = Counter({name: len(open_to_jobs & (pool.occupied - pool.draining)) for name, pool in pools.items()})
    for need in snapshot.needs:
        whole = Counter({pool: count for pool, count in need.nodes.items() if pool in draft.spec.pools})
        count, refusal = 0, None
        while count < min(need.count, _MOST_LET_GO) and not (refusal := _admit_by_count(draft, whole - idle, whole)):
            count, idle = count + 1, idle - whole
        # The scheduler itself queues a one-node job for the nodes that run, while the others are held.
        is_its_to_queue = whole.total() == 1 and all(pool in held for pool in whole)
        yield Fit(nodes=need.nodes, count=need.count if is_its_to_queue else count, reason=refusal)


def _admit_by_count(draft: Draft, counts: Mapping[str, int], whole: Mapping[str, int]) -> Reason | None:
    """On a draft that is thrown away, so any names will do."""
    nodes = {}
    for pool in whole:
        taken, count, most = len(taken_nodes(draft.ledger, pool)), counts.get(pool, 0), draft.spec.pools[pool].max
        # For the nodes that are up and busy, the scheduler's own queue is the place to wait.
        count = min(count, most - taken) if whole[pool] <= most else count
        nodes[pool] = [f"{pool}/{number}" for number in range(taken, taken + count)]
    return admit_together(draft, nodes, Search(request="", asked_at=draft.now, since=draft.now), whole)


def _large_enough(draft: Draft, pool: str, sizes: Sequence[str] = ()) -> list[Offering]:
    found = offerings_of(draft.cluster, pool, sizes)
    return [each for each in found if is_large_enough(draft.cluster, draft.head, pool, each)]


def _bounds(draft: Draft, pools: Collection[str]) -> Iterator[_Bound]:
    for name in pools:
        most, left = draft.spec.pools[name].max, free_slots(draft.spec, draft.ledger, name)
        yield _Bound(partial(_slots_in, name), most, left, partial(_over_max, draft, name))
    for limit in limits_left(draft.spec.limits, draft.ledger):
        explain = partial(reasons.job_over_limit, limit.reason.code, limit.on, limit.most)
        yield _Bound(partial(_use_of_limit, limit), limit.most, limit.left, explain)
    for quota in quotas.known_quotas(draft):
        explain = partial(reasons.job_over_quota, quotas.title_of(quota), quota.limit)
        use = partial(quotas.use_of, draft.cluster, quota)
        yield _Bound(use, quota.limit - quota.others, quotas.quota_left(draft, quota), explain)


def _slots_in(own: str, pool: str, offering: Offering) -> int:
    return offering.slots * (pool == own)


def _over_max(draft: Draft, pool: str, _: reasons.Excess) -> Reason:
    return reasons.pool_full(pool, draft.spec.pools[pool].max, draft.spec.pools[pool].has_slots)


def _use_of_limit(limit: Limit, _: str, offering: Offering) -> int:
    return limit.use_of(offering.room)


def _for_other_minimums(draft: Draft, bound: _Bound, pools: Collection[str]) -> int:
    """Those nodes never go."""
    others = ((name, pool.min) for name, pool in draft.spec.pools.items() if pool.min and name not in pools)
    return sum(
        least * min((bound.use(name, each) for each in _large_enough(draft, name)), default=0) for name, least in others
    )


def _beyond_minimums(draft: Draft, whole: Mapping[str, int]) -> Counter[str] | None:
    """The job's further nodes, once only the pools' minimums are up. Those may run on larger sizes than they need."""
    taken = {pool: taken_nodes(draft.ledger, pool) for pool in draft.spec.pools.keys() | draft.ledger.pools.keys()}
    kept = {name for pool in draft.spec.pools for name in kept_nodes(draft.spec, pool, draft.now)}
    if not kept.issuperset(set[str]().union(*taken.values())) or any(p.draining for p in draft.ledger.pools.values()):
        return None
    return Counter(whole) - Counter({pool: len(names) for pool, names in taken.items()})


def _place(
    counts: Mapping[str, int], offerings: Offerings, bounds: Sequence[_Bound], available: Sequence[int]
) -> list[tuple[str, Offering, int]] | None:
    for order in _ORDERS:
        placed, left, missing = [], list(available), Counter(counts)
        for pool, offering in [(name, each) for name in counts for each in sorted(offerings[name], key=order)]:
            uses = [bound.use(pool, offering) for bound in bounds] if missing[pool] else []
            if count := min([missing[pool], *(max(left[n], 0) // use for n, use in enumerate(uses) if use)]):
                placed.append((pool, offering, count))
                missing[pool] -= count
                left = [free - use * count for free, use in zip(left, uses, strict=True)]
        if not missing.total():
            return placed
    return None


def _blame(
    counts: Mapping[str, int],
    offerings: Offerings,
    bounds: Sequence[_Bound],
    available: Sequence[int],
    later: Sequence[int] | None = None,
) -> Reason:
    """The fewest bounds that must give way, and by how little. `later` is what waiting will bring."""
    enough = list(later or [_PLENTY] * len(bounds))

    def fits_with(index: int, amount: int) -> bool:
        return _place(counts, offerings, bounds, [*enough[:index], amount, *enough[index + 1 :]]) is not None

    def rank(index: int) -> int:
        uses = (bounds[index].use(pool, each) for pool in counts for each in offerings[pool])
        return next((position for position, use in enumerate(uses) if use), 0)

    # Those of the preferred sizes come last, and so are the ones to raise if any of several would do.
    for index in sorted(range(len(bounds)), key=rank, reverse=True):
        free = max(available[index], 0)
        amounts = range(free, max(enough[index], free))
        enough[index] = (
            free if fits_with(index, free) else free + bisect_left(amounts, True, key=partial(fits_with, index))
        )
    placed, found = _place(counts, offerings, bounds, enough) or [], []
    for bound, need, free in zip(bounds, enough, available, strict=True):
        if need > max(free, 0):
            nodes = sum(count for pool, offering, count in placed if bound.use(pool, offering))
            found.append(bound.explain(reasons.Excess(nodes, sum(counts.values()), need, free, later is None)))
    return reasons.all_of(found)
