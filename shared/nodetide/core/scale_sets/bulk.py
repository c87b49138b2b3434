"""Which machines are launched in bulk."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from nodetide.core.state import State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.nodes import Machine

# Fewer fit into the write bucket at once, where single calls are as quick and need no binding.
FEWEST_FOR_AUTO = 64
MOST_IN_A_SET, _MOST_OF_A_MANAGED_IMAGE = 1000, 600


def may_go_in_bulk(spec: ClusterSpec, name: str) -> bool:
    pool, setup = spec.pools[name], spec.setup_of(name)
    # The admin's own cloud-init runs before an instance has its node's name.
    is_unfit = pool.infiniband or setup.identity == "system" or setup.cloud_init
    return pool.launch == "bulk" or (pool.launch == "auto" and not is_unfit and pool.most_nodes >= FEWEST_FOR_AUTO)


def sort_for_launch(state: State, due: Sequence[Machine], now: datetime) -> tuple[list[Machine], list[list[Machine]]]:
    """Those for single calls, and those of each set."""
    alike: dict[object, list[Machine]] = defaultdict(list)
    for machine in (each for each in due if not each.open_leases):
        place = machine.pool, machine.subscription, machine.resource_group
        alike[place, machine.offering, *sorted(machine.terms.tags.items())].append(machine)
    sets = []
    for machines in alike.values():
        if _goes_in_bulk(state, machines[0].pool, len(machines), now):
            most = _most_in_a_set(state.cluster.spec, machines[0].pool)
            sets += [machines[start : start + most] for start in range(0, len(machines), most)]
    in_sets = {machine.vm for machines in sets for machine in machines}
    return [machine for machine in due if machine.vm not in in_sets], sets


def waits_for_company(state: State, machines: Sequence[Machine], now: datetime, may_wait: bool) -> bool:
    until = state.ledger.of_pool(machines[0].pool).no_small_set_before
    return len(machines) < FEWEST_FOR_AUTO and (may_wait or (until is not None and now < until))


def may_gather(state: State, pool: str, now: datetime) -> bool:
    spec, barred_until = state.cluster.spec, state.ledger.of_pool(pool).no_bulk_before
    return pool in spec.pools and not (barred_until and now < barred_until) and may_go_in_bulk(spec, pool)


def _goes_in_bulk(state: State, pool: str, count: int, now: datetime) -> bool:
    return may_gather(state, pool, now) and (
        state.cluster.spec.pools[pool].launch == "bulk" or count >= FEWEST_FOR_AUTO
    )


def _most_in_a_set(spec: ClusterSpec, pool: str) -> int:
    is_managed = "/microsoft.compute/images/" in spec.pools[pool].image.lower()
    return _MOST_OF_A_MANAGED_IMAGE if is_managed else MOST_IN_A_SET
