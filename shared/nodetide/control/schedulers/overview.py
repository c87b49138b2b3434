"""What a cluster has and could have, as a head node needs it to decide what to ask for."""

from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.schedulers.polled_nodes import polled_nodes
from nodetide.core.capacity.admission import free_slots, limits_left
from nodetide.core.capacity.back_off import obstacle
from nodetide.core.capacity.offerings import offerings_of, price_of, shares_of
from nodetide.core.capacity.schedule import min_at
from nodetide.core.schedulers.machine_views import machine_view
from nodetide.core.state import State
from nodetide.model.api.head_views import Allowance, Overview, PoolOffer, SizeOffer
from nodetide.model.config.cluster import Limits
from nodetide.model.hostlist import in_order
from nodetide.model.records.ledger import Ledger, Offering
from nodetide.model.records.nodes import MachineState


def overview(records: ClusterRecords, with_machines: bool) -> Overview:
    """The ledger is read first. A reservation that becomes a machine meanwhile is counted twice, never missed."""
    sound, state = polled_nodes(records, None) if with_machines else ({}, records.state())
    spec, now = state.cluster.spec, records.context.runtime.now()
    views = {name: [each.view] for name, each in sound.items()}
    for name, node in state.nodes.items():
        views[name] = [machine_view(spec, each) for each in node.machines if each.state is not MachineState.GONE]
    return Overview(
        pools=[_pool_offer(state, name, now) for name in spec.pools],
        revision=state.cluster.revision,
        known_pools=sorted(state.known_pools),
        limits=_allowance(spec.limits, Ledger()),
        left=_allowance(spec.limits, state.ledger),
        machines=[view for name in in_order(views) for view in views[name]],
    )


def _allowance(limits: Limits, ledger: Ledger) -> Allowance:
    left = {limit.on: limit.left for limit in limits_left(limits, ledger)}
    return Allowance(cores=left.get("cores"), cost=left.get("cost"))


def _pool_offer(state: State, name: str, now: datetime) -> PoolOffer:
    pool = state.cluster.spec.pools[name]
    return PoolOffer(
        name=name,
        has_slots=pool.has_slots,
        min=0 if state.cluster.deleting else min_at(pool, now),
        max=pool.max,
        free=0 if state.cluster.deleting else max(free_slots(state.cluster.spec, state.ledger, name), 0),
        idle_seconds=pool.idle_timeout.total_seconds(),
        boot_seconds=pool.boot_timeout.total_seconds(),
        attributes=pool.attributes,
        queue=pool.queue,
        host_group=pool.host_group,
        sizes=list(_size_offers(state, name, now)),
    )


def _size_offers(state: State, name: str, now: datetime) -> Iterator[SizeOffer]:
    pool, facts = state.cluster.spec.pools[name], {size.name: size for size in state.cluster.sizes.values()}
    obstacles = {each: obstacle(state, name, each, now, since=now) for each in offerings_of(state.cluster, name)}
    best: dict[str, Offering] = {}
    for offering in sorted(obstacles, key=lambda offering: obstacles[offering] is not None):
        best.setdefault(offering.size, offering)
    offerings, shares = list(best.values()), shares_of(pool) or []
    prices = {offering: price_of(state.cluster, name, offering) for offering in offerings}
    if pool.mixes and not shares and None not in prices.values():
        offerings.sort(key=lambda each: (each.priority == "regular", Fraction(prices[each] or 0, each.slots)))
    grants = [reservation for reservation in state.ledger.grants if reservation.pool == name]
    for offering, share in zip(offerings, [*shares, *[0] * len(offerings)], strict=False):
        size, entry = facts[offering.size], obstacles[offering]
        yield SizeOffer(
            name=size.name,
            slots=offering.slots,
            vcpus=size.vcpus,
            cores=size.vcpus // size.threads_per_core,
            memory_mib=size.usable_memory_mib,
            gpus=size.gpus,
            cost=offering.room.cost,
            share=share,
            obstacle=entry.reason if entry else None,
            granted=sum(len(reservation.nodes) for reservation in grants if reservation.offering.size == size.name),
        )
