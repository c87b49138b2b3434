"""A request in a pool that mixes its sizes: what share each size gets, and again when one runs out."""

from collections.abc import Iterator
from itertools import islice

from nodetide.core import reasons
from nodetide.core.capacity.admission import free_slots, limits_left, reserve
from nodetide.core.capacity.back_off import obstacle
from nodetide.core.capacity.mix import Choice, choose_mix
from nodetide.core.capacity.offerings import offerings_of, price_of, shares_of
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Offering, Reservation
from nodetide.model.records.requests import Request, Share


def fill(draft: Draft, request: Request, pool: str, free_names: Iterator[str]) -> Reason | None:
    """Admit the slots that the request lacks. If it still lacks some, say why."""
    wanted = _lacking(request)
    if wanted <= 0:
        return None
    offerings: dict[str, Offering] = {}
    obstacles = []
    for offering in offerings_of(draft.cluster, pool, request.terms.sizes):
        if entry := obstacle(draft, pool, offering, draft.now, request.created_at):
            obstacles.append(entry)
        else:
            offerings.setdefault(offering.size, offering)
    if not offerings:
        return reasons.no_offering_left(obstacles) if obstacles else reasons.no_such_size(pool, request.terms.sizes)
    limits, spec = list(limits_left(draft.spec.limits, draft.ledger)), draft.spec.pools[pool]
    choices = [
        Choice(
            slots=offering.slots,
            uses=tuple(limit.use_of(offering.room) for limit in limits),
            price=price_of(draft.cluster, pool, offering),
            held=sum(part.slots * len(part.nodes) for part in request.portions if part.size == offering.size),
            is_reserve=spec.priority == "spot-first" and offering.priority == "regular",
        )
        for offering in offerings.values()
    ]
    most = free_slots(draft.spec, draft.ledger, pool)
    mix = choose_mix(choices, wanted, most, [limit.left for limit in limits], shares_of(spec))
    for offering, count in zip(offerings.values(), mix, strict=True):
        if nodes := set(islice(free_names, count)):
            reserve(draft.ledger, Reservation(request=request.key, pool=pool, offering=offering, nodes=nodes))
            _add(request, offering, nodes)
    if _lacking(request) <= 0:
        return None
    for limit in limits_left(draft.spec.limits, draft.ledger):
        if any(limit.use_of(offering.room) > limit.left for offering in offerings.values()):
            return limit.reason
    return reasons.pool_full(pool, spec.max, spec.has_slots)


def hand_on(request: Request, node: str) -> None:
    """The node's slots are to come from other offerings."""
    request.queued.discard(node)
    request.starting.discard(node)
    request.dropped.add(node)
    for part in request.portions:
        part.nodes.discard(node)


def _lacking(request: Request) -> int:
    """A node that failed to boot stays in its share, since another would fail too."""
    return request.asked - sum(part.slots * len(part.nodes) for part in request.portions)


def _add(request: Request, offering: Offering, nodes: set[str]) -> None:
    request.queued |= nodes
    request.dropped -= nodes
    for part in request.portions:
        if (part.size, part.slots) == (offering.size, offering.slots):
            part.nodes |= nodes
            return
    request.portions.append(Share(size=offering.size, slots=offering.slots, nodes=set(nodes)))
