"""A running machine counts against `max_hourly_cost` at the price that the cluster file gives now."""

from collections.abc import Iterable

from nodetide.core.capacity.offerings import millionths
from nodetide.core.facts import PricesCounted, Repriced
from nodetide.core.state import Draft
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.ledger import Resources
from nodetide.model.records.nodes import Machine, MachineState, Node

# By pool and lower-case size.
Prices = dict[tuple[str, str], float]


def prices_in(spec: ClusterSpec) -> Prices:
    sizes = ((name, size) for name, pool in spec.pools.items() for size in pool.sizes)
    return {(name, size.name.lower()): size.price for name, size in sizes if size.price is not None}


def mispriced(spec: ClusterSpec, nodes: Iterable[Node]) -> Repriced:
    prices = prices_in(spec)
    return Repriced(nodes=[node.name for node in nodes if any(_rise(prices, each) for each in node.machines)])


def on_repriced(draft: Draft, fact: Repriced) -> None:
    prices = prices_in(draft.spec)
    for machine in (each for node in draft.known_nodes(fact.nodes) for each in node.machines):
        rise = Resources(cost=_rise(prices, machine))
        machine.offering = machine.offering.model_copy(update={"room": machine.offering.room + rise})
        draft.ledger.held += rise
        if machine.state is MachineState.DELETING:
            draft.ledger.leaving += rise


def on_prices_counted(draft: Draft, fact: PricesCounted) -> None:
    draft.ledger.is_repricing &= fact.revision != draft.ledger.revision


def _rise(prices: Prices, machine: Machine) -> int:
    """A spot VM keeps the cap that it was created with, and a size that has left the file keeps its last price."""
    offering = machine.offering
    price = offering.max_spot_price or prices.get((machine.pool, offering.size.lower()))
    return 0 if price is None or machine.state is MachineState.GONE else millionths(price) - offering.room.cost
