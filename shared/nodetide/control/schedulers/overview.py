"""What a cluster has and could have, as a head node needs it to decide what to ask for."""

from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction

from nodetide.control.engine.store import ClusterRecords
from nodetide.core.capacity.admission import free_slots, limits_left
from nodetide.core.capacity.back_off import obstacle
from nodetide.core.capacity.offerings import offerings_of, price_of, shares_of
from nodetide.core.state import State
from nodetide.model.api.head_views import Allowance, MachineView, Overview, PoolOffer, SizeOffer
from nodetide.model.config.cluster import ClusterSpec, Limits
from nodetide.model.records.ledger import Ledger, Offering
from nodetide.model.records.nodes import Machine, MachineState


def overview(records: ClusterRecords, with_machines: bool) -> Overview:
    """The ledger is read first. A reservation that becomes a machine meanwhile is counted twice, never missed."""
    state, now = records.whole_state() if with_machines else records.state(), records.context.runtime.now()
    spec = state.cluster.spec
    machines = (machine for node in state.nodes.values() for machine in node.machines)
    return Overview(
        pools=[_pool_offer(state, name, now) for name in spec.pools],
        known_pools=sorted(state.known_pools),
        limits=_allowance(spec.limits, Ledger()),
        left=_allowance(spec.limits, state.ledger),
        machines=[machine_view(spec, machine) for machine in machines if machine.state is not MachineState.GONE],
    )


def machine_view(spec: ClusterSpec, machine: Machine) -> MachineView:
    phase = "starting" if machine.is_starting else "leaving" if machine.state == "deleting" else str(machine.state)
    return MachineView.model_validate(
        {key: getattr(machine, key) for key in ("node", "vm", "pool", "lent", "address", "asked_at", "planned_at")}
        | {
            "host": spec.full_name(machine.node),
            "was_ready": MachineState.READY in machine.timeline,
            "size": machine.offering.size,
            "slots": machine.offering.slots,
            "phase": "ill" if phase == "ready" and machine.illness else phase,
            "reason": machine.deletion_refusal or machine.reason,
        }
    )


def _allowance(limits: Limits, ledger: Ledger) -> Allowance:
    left = {limit.on: limit.left for limit in limits_left(limits, ledger)}
    return Allowance(cores=left.get("cores"), cost=left.get("cost"))


def _pool_offer(state: State, name: str, now: datetime) -> PoolOffer:
    pool = state.cluster.spec.pools[name]
    return PoolOffer(
        name=name,
        has_slots=pool.has_slots,
        min=0 if state.cluster.deleting else pool.min,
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
