"""One screen about a cluster, from a handful of rows however many nodes it has."""

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports.queries import set_aside_views
from nodetide.control.reports.summary import last_census
from nodetide.control.triggers.poison_messages import letters_by_sender
from nodetide.core.capacity.back_off import is_breaker
from nodetide.core.reports.problems import by_gravity, dead_letter_problem, outlook_of, problems_of
from nodetide.core.reports.summary import take_census
from nodetide.core.reports.usage import amount_of
from nodetide.core.state import State
from nodetide.model.api.status import Amount, PoolView, Problem, Status
from nodetide.model.records import rows
from nodetide.model.records.cluster import Orphans
from nodetide.model.records.summary import Census

# A census may be a second or two behind. Up to this many nodes, a fresh count is as quick.
_MOST_COUNTED_AFRESH = 200


def status_of(records: ClusterRecords, afresh: bool = False, sees_all: bool = False) -> Status:
    """Whoever `sees_all` is also told of the dead letters that belong to no cluster."""
    state, now = records.state(), records.plane.runtime.now()
    spec, census = state.cluster.spec, last_census(records.plane, records.name)
    is_small = sum(len(pool.occupied) for pool in state.ledger.pools.values()) <= _MOST_COUNTED_AFRESH
    counted_at = now
    if census is None or census.uid != state.cluster.uid:
        census = take_census(records.whole_state(), None, now)[0]
    elif afresh and is_small:
        # The last pass's time stays, since it tells whether passes still run.
        fresh = take_census(records.whole_state(), census, now)[0]
        census = fresh.model_copy(update={"taken_at": census.taken_at})
    else:
        counted_at = census.taken_at
    orphans = records.get(rows.ORPHANS, Orphans)
    problems = problems_of(state, census, orphans.vms if orphans else [], now) + _of_letters(records, sees_all)
    return Status(
        name=spec.name,
        scheduler=spec.scheduler,
        problems=by_gravity(problems),
        unmet=state.head.unmet if state.head else [],
        pools=[_pool_view(records, state, census, name) for name in {**spec.pools, **census.pools}],
        set_aside=set_aside_views(state.ledger.set_aside, now),
        cost_per_hour=_cost_per_hour(census),
        max_hourly_cost=spec.limits.max_hourly_cost,
        counted_cost=state.ledger.held.cost / 1_000_000,
        paused=state.ledger.pause is not None,
        deleting=state.cluster.deleting,
        has_head=spec.head_decides or spec.head_packs,
        head_heard_at=state.head.heard_at if state.head else None,
        counted_at=counted_at,
        now=now,
    )


def _of_letters(records: ClusterRecords, sees_all: bool) -> list[Problem]:
    counts = letters_by_sender(records.plane)
    own = counts.pop(records.name, 0)
    others = counts.total() if sees_all else 0
    told = ((own, "of this cluster"), (others, "from elsewhere"))
    return [dead_letter_problem(count, whose) for count, whose in told if count]


def _pool_view(records: ClusterRecords, state: State, census: Census, name: str) -> PoolView:
    pool = state.cluster.spec.pools.get(name)
    return PoolView(
        name=name,
        sizes=[size.name for size in pool.sizes] if pool else [],
        min=pool.min if pool else 0,
        max=pool.max if pool else 0,
        counts_slots=pool.has_slots if pool else False,
        nodes=census.pools.get(name, {}),
        cost_per_hour=_cost_per_hour(census, name),
        outlook=outlook_of(state, census, name, records.plane.runtime.now()) if pool else "no longer in the file",
        breaker_is_open=any(is_breaker(entry) and entry.scope.pool == name for entry in state.ledger.set_aside),
    )


def _cost_per_hour(census: Census, pool: str | None = None) -> Amount:
    return amount_of((each.machines, each.price) for each in census.billed if pool in (None, each.pool))
