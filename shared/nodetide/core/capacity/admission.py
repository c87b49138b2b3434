"""The limits.

Room is granted against what will be free once current deletions end, and a grant becomes a machine only when
its room is free now. So a request never waits for anything but a deletion or a probe, and no limit is ever passed.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from nodetide.core import reasons
from nodetide.core.capacity.back_off import obstacle
from nodetide.core.capacity.offerings import is_large_enough, millionths, offerings_of
from nodetide.core.state import Draft
from nodetide.model.config.cluster import ClusterSpec, Limits
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Grant, Ledger, PoolLedger, Room
from nodetide.model.records.nodes import Search

LIMIT_CODES = _CORE_LIMIT, _COST_LIMIT = "CoreLimitReached", "CostLimitReached"


class Limit(NamedTuple):
    on: Literal["cores", "cost"]
    most: int
    left: int
    reason: Reason

    def use_of(self, room: Room) -> int:
        return room.cores if self.on == "cores" else room.cost


def taken_nodes(ledger: Ledger, pool: str) -> set[str]:
    """Nodes that count against the pool's max."""
    occupied = ledger.pools.get(pool, PoolLedger()).occupied
    return occupied.union(*(grant.nodes for grant in ledger.grants if grant.pool == pool))


def grant_for(ledger: Ledger, node: str) -> Grant | None:
    return next((grant for grant in ledger.grants if node in grant.nodes), None)


def drop_grant(ledger: Ledger, node: str) -> None:
    if grant := grant_for(ledger, node):
        grant.nodes.remove(node)
        if not grant.nodes:
            ledger.grants.remove(grant)


def free_slots(spec: ClusterSpec, ledger: Ledger, pool: str) -> int:
    """What the pool's max still allows: slots, or nodes where it has none. Below 0 after it was lowered."""
    granted = sum((grant.offering.slots - 1) * len(grant.nodes) for grant in ledger.grants if grant.pool == pool)
    extra = ledger.pools.get(pool, PoolLedger()).extra_slots + granted
    return spec.pools[pool].max - len(taken_nodes(ledger, pool)) - extra


def admit(draft: Draft, pool: str, nodes: Sequence[str], search: Search) -> Reason | None:
    """Grant room to the nodes, in order, while it lasts. If any is left out, say why."""
    spec, taken = draft.spec.pools[pool], taken_nodes(draft.ledger, pool)
    needing = [node for node in nodes if node not in taken]
    left = needing[: max(free_slots(draft.spec, draft.ledger, pool), 0)]
    full = reasons.pool_full(pool, spec.max, spec.has_slots)
    refusal = full if len(left) < len(needing) else None
    binding, obstacles = None, []
    offerings = offerings_of(draft.cluster, pool, search.terms.sizes)
    for offering in offerings:
        if not left:
            break
        if not is_large_enough(draft.cluster, draft.head, pool, offering):
            continue
        count = len(left)
        allowances = [(free_slots(draft.spec, draft.ledger, pool) // offering.slots, full)]
        for fitting, reason in [*allowances, *_allowances(draft.spec.limits, _promised(draft.ledger), offering.room)]:
            if fitting < count:
                count, binding = fitting, reason
        if count and (entry := obstacle(draft, pool, offering, draft.now, search.since)):
            obstacles.append(entry)
        elif count:
            grant = Grant(request=search.request, pool=pool, offering=offering, nodes=set(left[:count]))
            grant_room(draft.ledger, grant)
            left = left[count:]
    if not left:
        return refusal
    if obstacles:
        return reasons.no_offering_left(obstacles)
    return binding or (reasons.sizes_too_small(pool) if offerings else reasons.no_such_size(pool, search.terms.sizes))


def fits_now(draft: Draft, room: Room) -> bool:
    return all(fitting > 0 for fitting, _ in _allowances(draft.spec.limits, draft.ledger.held, room))


def is_over_a_limit(spec: ClusterSpec, ledger: Ledger, pool: str) -> bool:
    """As after a limit was lowered. A machine that goes would then get no successor."""
    limits = _limits(spec.limits, _promised(ledger))
    return any(limit.left < 0 for limit in limits) or free_slots(spec, ledger, pool) < 0


def limits_left(limits: Limits, ledger: Ledger) -> Iterator[Limit]:
    return (limit._replace(left=max(limit.left, 0)) for limit in _limits(limits, _promised(ledger)))


def grant_room(ledger: Ledger, new: Grant) -> None:
    # Nodes that fall back come one at a time, and would each add an entry.
    for grant in ledger.grants:
        if (grant.request, grant.pool, grant.offering) == (new.request, new.pool, new.offering):
            grant.nodes |= new.nodes
            return
    ledger.grants.append(new)


def _promised(ledger: Ledger) -> Room:
    granted = sum((grant.offering.room * len(grant.nodes) for grant in ledger.grants), Room())
    return ledger.held - ledger.leaving + granted


def _allowances(limits: Limits, used: Room, each: Room) -> Iterator[tuple[int, Reason]]:
    """How many more such machines each limit allows."""
    for limit in _limits(limits, used):
        if limit.use_of(each):
            yield max(limit.left, 0) // limit.use_of(each), limit.reason


def _limits(limits: Limits, used: Room) -> Iterator[Limit]:
    if (cores := limits.max_cores) is not None:
        yield Limit("cores", cores, cores - used.cores, reasons.over_limit(_CORE_LIMIT, "max_cores", cores))
    if (cost := limits.max_hourly_cost) is not None:
        reason = reasons.over_limit(_COST_LIMIT, "max_hourly_cost", cost)
        yield Limit("cost", millionths(cost), millionths(cost) - used.cost, reason)
