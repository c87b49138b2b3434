"""Machines that a change to the cluster file has outdated.

Each machine records a configuration hash for every key that it was made from. One whose hashes differ from the file's
is replaced when it is idle, a few at a time. With `drain_outdated` a busy one is closed to new jobs first.
"""

import hashlib
import json
from collections.abc import Iterator, Set
from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.capacity.admission import is_over_a_limit, taken_nodes
from nodetide.core.capacity.back_off import pool_obstacle
from nodetide.core.capacity.offerings import offerings_of
from nodetide.core.capacity.pool_size import shortfall
from nodetide.core.facts import Asked, HashesMissing, OutdatedChosen
from nodetide.core.health.unhealthy import is_unhealthy
from nodetide.core.machines.release import replace
from nodetide.core.slurm.in_use import fixed_settings
from nodetide.core.state import Draft, State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.values import NEVER
from nodetide.model.hostlist import in_order
from nodetide.model.names import pool_of
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.ledger import Offering, PoolLedger
from nodetide.model.records.nodes import Machine, MachineState, Node

_FEWEST_AT_ONCE = 2
_MISSED_WITHOUT_A_TIMEOUT = timedelta(days=1)

ConfigHashes = dict[str, str]

_MEANT_BY_ABSENCE = {
    "ssh_between_nodes": True,
    "accelerated_networking": False,
    "proximity_group": False,
    "secure_boot": True,
}


def outdated_to_replace(
    state: State, outdated: Set[str], unhealthy: Set[str], in_between: Set[str], now: datetime
) -> Iterator[OutdatedChosen]:
    spec = state.cluster.spec
    for name in sorted(spec.pools.keys() & state.ledger.pools.keys()):
        pool = state.ledger.pools[name]
        idle = (outdated & unhealthy if pool.outbreak else outdated - unhealthy) & pool.occupied
        # A working machine is not given up while there are signs that no new one can be had.
        if not idle or pool.boot_failures:
            continue
        if pool_obstacle(state, name, now) or is_over_a_limit(spec, state.ledger, name):
            continue
        most = spec.pools[name].replace_at_once
        if most is None and spec.pools[name].drain_outdated:
            most = spec.pools[name].most_nodes + len(idle)
        elif most is None:
            most = max(_FEWEST_AT_ONCE, len(pool.occupied) // 10)
        if (free := most - _count_in_between(state, name, in_between, now)) > 0:
            yield OutdatedChosen(nodes=in_order(idle)[:free], pool=name, round=pool.renewal_round)


def on_outdated_chosen(draft: Draft, fact: OutdatedChosen) -> None:
    """Of two reconciles that both chose a few, only the first goes ahead."""
    pool, hashes = draft.pool(fact.pool), CurrentHashes(draft.cluster)
    if pool.renewal_round != fact.round:
        return
    pool.renewal_round += 1
    pool.unreplaced, pool.renewed_at = _still_missed(draft.spec, fact.pool, pool, draft.now), draft.now
    for node in draft.known_nodes(fact.nodes):
        if node.machine and _is_due(draft.spec, node, pool, hashes):
            replace(draft, node, reasons.outdated(hashes.changes_since(node.machine)), ask_again=True)
            if node.awaits_successor:
                pool.unreplaced.add(node.name)


def on_hashes_missing(draft: Draft, fact: HashesMissing) -> None:
    hashes = CurrentHashes(draft.cluster)
    for node in draft.known_nodes(fact.nodes):
        hashes.stamp(node.machine)


def successors(state: State, now: datetime) -> Iterator[Asked]:
    """A repair borrows the time of the node's last event, so that any later one outranks it."""
    for node in () if state.ledger.why_none_starts else state.nodes.values():
        if node.awaits_successor and node.machine is None and not node.wanted:
            at = node.as_of or now
            yield Asked(id=f"replace-{node.last_vm}", at=at, origin="repair", names=frozenset([node.name]))


def config_hashes_of(spec: ClusterSpec, name: str) -> ConfigHashes:
    """A digest for each key that is given. If an upgrade changed one, it would replace every node."""
    pool, setup = spec.pools[name], spec.setup_of(name)
    keys = setup.model_dump(mode="json", exclude_defaults=True)
    keys |= pool.model_dump(mode="json", include={"image", "infiniband", "plan"}, exclude_defaults=True)
    keys |= {"ssh_public_key": spec.ssh_public_key, "azure": spec.placement(name).model_dump_json().lower()}
    # The daemon reads these when it starts.
    fixed = fixed_settings(pool.slurm.node_options)
    keys |= {"slurm.node_options": fixed, "slurm.whole_cores": pool.slurm.whole_cores or None}
    keys["slurm.configless"] = spec.slurm.configless
    # Writing a default out changes nothing.
    keys = {key: value for key, value in keys.items() if value not in ({}, _MEANT_BY_ABSENCE.get(key))}
    # Where a file lies on the admin's machine makes no difference to a node.
    for key, local in (("pre_install", "path"), ("post_install", "path"), ("files", "source")):
        for entry in keys.get(key, []):
            del entry[local]
    return {key: hashlib.sha256(json.dumps(keys[key], sort_keys=True).encode()).hexdigest()[:8] for key in keys}


class CurrentHashes:
    """The present ones, each worked out once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[str, tuple[ConfigHashes, set[tuple[object, ...]]]] = {}

    def of(self, pool: str) -> ConfigHashes:
        if pool not in self._known:
            offerings = set(map(_without_price, offerings_of(self._cluster, pool)))
            self._known[pool] = config_hashes_of(self._cluster.spec, pool), offerings
        return self._known[pool][0]

    def stamp(self, machine: Machine | None) -> None:
        """One that was adopted, or made by an earlier release, is taken to be up to date."""
        if machine and machine.recipe is None and machine.landed_at and machine.pool in self._cluster.spec.pools:
            machine.recipe = self.of(machine.pool)
            machine.excused = self.changes_since(machine)

    def changes_since(self, machine: Machine) -> list[str]:
        """The keys of the cluster file that would now give another machine."""
        if machine.recipe is None or machine.is_leaving or machine.pool not in self._cluster.spec.pools:
            return []
        present = self.of(machine.pool)
        changed = sorted(key for key in present | machine.recipe if present.get(key) != machine.recipe.get(key))
        size, zone, priority = _without_price(machine.offering)
        sizes, zones, priorities = map(set, zip(*self._known[machine.pool][1], strict=True))
        # A pool without zones takes a machine in any.
        lost = {"sizes": size not in sizes, "zones": not zones & {zone, None}, "priority": priority not in priorities}
        return changed + [key for key, is_lost in lost.items() if is_lost and key not in machine.excused]


def is_replaceable(spec: ClusterSpec, node: Node, hashes: CurrentHashes) -> bool:
    machine = node.machine
    if machine is None or machine.state is not MachineState.READY:
        return False
    may_drain = node.pool in spec.pools and spec.pools[node.pool].drain_outdated and not machine.terms.lend
    return (may_drain or _is_known_idle(spec, node)) and bool(hashes.changes_since(machine))


def is_in_between(node: Node) -> bool:
    """It runs no job and can take none: it is on its way out, on its way in, or yet to be asked for."""
    machine = node.machine
    is_closing = machine is not None and machine.state is MachineState.DRAINING and not node.busy
    return is_closing or (machine.is_starting if machine else node.awaits_successor)


def _is_due(spec: ClusterSpec, node: Node, pool: PoolLedger, hashes: CurrentHashes) -> bool:
    # In a mass failure the change may be the cure, and the healthy machines are all that the pool has.
    return is_replaceable(spec, node, hashes) and is_unhealthy(node) == bool(pool.outbreak)


def _still_missed(spec: ClusterSpec, name: str, pool: PoolLedger, now: datetime) -> set[str]:
    """After the idle timeout, their successors would have gone again."""
    idle = spec.pools[name].idle_timeout if name in spec.pools else timedelta()
    is_recent = pool.renewed_at and now < pool.renewed_at + (_MISSED_WITHOUT_A_TIMEOUT if idle == NEVER else idle)
    return pool.unreplaced if is_recent else set()


def _is_known_idle(spec: ClusterSpec, node: Node) -> bool:
    """Some schedulers never say which nodes have jobs."""
    if node.busy or (node.machine and node.machine.terms.lend):
        return False
    return spec.head_decides or spec.head_packs or spec.idles_out or node.busy_as_of is not None


def _count_in_between(state: State, pool: str, in_between: Set[str], now: datetime) -> int:
    names = taken_nodes(state.ledger, pool) - state.ledger.pools[pool].occupied
    names |= _still_missed(state.cluster.spec, pool, state.ledger.pools[pool], now)
    names |= {name for name in in_between if pool_of(state.cluster.spec.name, name) == pool}
    if state.cluster.spec.pools[pool].drain_outdated:
        names |= state.ledger.pools[pool].draining
    return len(names) + shortfall(state.cluster.spec, state.ledger, state.head, pool, now)


def _without_price(offering: Offering) -> tuple[object, ...]:
    return offering.size, offering.zone, offering.priority
