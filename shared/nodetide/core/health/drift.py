"""Replacing machines: outdated ones when they are idle and a few at a time, and asking for their successors."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime

from nodetide.core import reasons
from nodetide.core.capacity.admission import is_over_a_limit, taken_nodes
from nodetide.core.capacity.back_off import pool_obstacle
from nodetide.core.capacity.pool_size import shortfall
from nodetide.core.facts import Asked, Renewed, Unstamped
from nodetide.core.health.recipes import Recipes
from nodetide.core.machines.release import replace
from nodetide.core.state import Draft, State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.hostlist import in_order
from nodetide.model.records.nodes import MachineState, Node, PoolLedger

_FEWEST_AT_ONCE = 2


def renewals(state: State, running: Collection[str], now: datetime) -> Iterator[Renewed]:
    """The state must hold all nodes."""
    spec, recipes, by_pool = state.cluster.spec, Recipes(state.cluster), defaultdict(list)
    for node in state.nodes.values():
        by_pool[node.pool].append(node)
    for name in sorted(by_pool.keys() & spec.pools.keys() & state.ledger.pools.keys()):
        pool = state.ledger.pools[name]
        due = (node.machine for node in by_pool[name] if _is_due(spec, node, pool, recipes))
        # The first nodes of a request wait for its last.
        idle = [machine.node for machine in due if machine and machine.request not in running]
        # A working machine is not given up while there are signs that no new one can be had.
        if not idle or pool.boot_failures:
            continue
        if pool_obstacle(state, name, now) or is_over_a_limit(spec, state.ledger, name):
            continue
        most = spec.pools[name].replace_at_once
        most = max(_FEWEST_AT_ONCE, len(pool.occupied) // 10) if most is None else most
        if (free := most - _in_between(state, name, by_pool[name], now)) > 0:
            yield Renewed(nodes=in_order(idle)[:free], pool=name, round=pool.renewal_round)


def on_renewed(draft: Draft, fact: Renewed) -> None:
    """Of two passes that both saw room for a few, only the first goes ahead."""
    pool, recipes = draft.pool(fact.pool), Recipes(draft.cluster)
    if pool.renewal_round != fact.round:
        return
    pool.renewal_round += 1
    pool.unreplaced, pool.renewed_at = _still_missed(draft.spec, fact.pool, pool, draft.now), draft.now
    for node in draft.known_nodes(fact.nodes):
        if node.machine and _is_due(draft.spec, node, pool, recipes):
            replace(draft, node, reasons.outdated(recipes.changes_since(node.machine)), ask_again=True)
            if node.awaits_successor:
                pool.unreplaced.add(node.name)


def on_unstamped(draft: Draft, fact: Unstamped) -> None:
    recipes = Recipes(draft.cluster)
    for node in draft.known_nodes(fact.nodes):
        recipes.stamp(node.machine)


def successors(state: State, now: datetime) -> Iterator[Asked]:
    """A repair borrows the time of the node's last event, so that any later one outranks it."""
    for node in () if state.ledger.pause else state.nodes.values():
        if node.awaits_successor and node.machine is None and not node.wanted:
            at = node.as_of or now
            yield Asked(id=f"replace-{node.last_vm}", at=at, origin="repair", names=frozenset([node.name]))


def _is_due(spec: ClusterSpec, node: Node, pool: PoolLedger, recipes: Recipes) -> bool:
    machine = node.machine
    if machine is None or machine.state is not MachineState.READY or not _is_known_idle(spec, node):
        return False
    # In an outbreak the change may be the cure, and the healthy machines are all that the pool has.
    return bool(machine.illness) == bool(pool.outbreak) and bool(recipes.changes_since(machine))


def _still_missed(spec: ClusterSpec, name: str, pool: PoolLedger, now: datetime) -> set[str]:
    """After the idle timeout, their successors would have gone again."""
    is_recent = pool.renewed_at and name in spec.pools and now < pool.renewed_at + spec.pools[name].idle_timeout
    return pool.unreplaced if is_recent else set()


def _is_known_idle(spec: ClusterSpec, node: Node) -> bool:
    """Some schedulers never say which nodes have jobs."""
    if node.busy or (node.machine and node.machine.terms.lend):
        return False
    return spec.head_decides or spec.idles_out or node.busy_as_of is not None


def _in_between(state: State, pool: str, nodes: list[Node], now: datetime) -> int:
    """Nodes that run no job and can take none: on their way out, on their way in, or yet to be asked for."""
    names = taken_nodes(state.ledger, pool) - state.ledger.pools[pool].occupied
    names |= _still_missed(state.cluster.spec, pool, state.ledger.pools[pool], now)
    for node in nodes:
        machine = node.machine
        is_closing = machine is not None and machine.state is MachineState.DRAINING and not node.busy
        if is_closing or (machine.is_starting if machine else node.awaits_successor):
            names.add(node.name)
    return len(names) + shortfall(state.cluster.spec, state.ledger, state.head, pool)
