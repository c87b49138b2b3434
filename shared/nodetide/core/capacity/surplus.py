"""A pool of slots whose max was lowered. Its nodes' numbers do not tell which of them are too many."""

from nodetide.core import reasons
from nodetide.core.facts import Surplus
from nodetide.core.machines.release import give_back
from nodetide.core.state import Draft, State
from nodetide.model.names import number_of


def surplus(state: State) -> Surplus:
    """Idle nodes first, and of those the last. The state must hold all nodes."""
    spec, chosen = state.cluster.spec, []
    pools = spec.pools.keys() & state.ledger.pools.keys()
    excess = {name: state.ledger.pools[name].in_service - spec.pools[name].max for name in pools}
    wanted = [node for node in state.nodes.values() if node.wanted and excess.get(node.pool, 0) > 0]
    for node in sorted(wanted, key=lambda node: (spec.defines(node.name), node.busy, -number_of(node.name))):
        if node.machine and excess[node.pool] > 0:
            excess[node.pool] -= node.machine.offering.slots
            chosen.append(node.name)
    return Surplus(nodes=chosen)


def on_surplus(draft: Draft, fact: Surplus) -> None:
    for node in draft.known_nodes(fact.nodes):
        pool = draft.spec.pools.get(node.pool)
        if pool and node.wanted and draft.pool(node.pool).in_service > pool.max:
            give_back(draft, node, reasons.pool_full(node.pool, pool.max, pool.has_slots))
