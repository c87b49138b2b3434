"""One screen about a cluster, from a handful of rows however many nodes it has."""

from datetime import datetime
from functools import partial

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.jobs.budgets import last_budgets
from nodetide.control.jobs.usage import has_reports
from nodetide.control.ports import QueueUnreachable
from nodetide.control.reports.queries import back_off_views
from nodetide.control.reports.summary import current_summary
from nodetide.control.triggers.poison_messages import letters_by_sender
from nodetide.core.capacity.back_off import is_breaker
from nodetide.core.capacity.schedule import min_at, next_min
from nodetide.core.jobs.budgets import budget_problems
from nodetide.core.reports.problems import by_gravity, dead_letter_problem, notices_of, outlook_of, problems_of
from nodetide.core.reports.usage import amount_of
from nodetide.core.state import State
from nodetide.model.api.status import Amount, PoolView, Problem, ScheduleView, Status
from nodetide.model.config.cluster import Pool
from nodetide.model.names import WORK_QUEUE
from nodetide.model.patience import in_background
from nodetide.model.reasons import Reason
from nodetide.model.records.summary import Summary

_PATIENCE_WITH_QUEUES = 4


def status_of(records: ClusterRecords, sees_all: bool = False, summary: Summary | None = None) -> Status:
    """Whoever `sees_all` is also told of the dead letters that belong to no cluster."""
    state, now = records.state(), records.context.runtime.now()
    spec, summary = state.cluster.spec, summary or current_summary(records)
    problems = problems_of(state, summary, records.orphans().vms, now) + _of_letters(records, sees_all)
    budgets = last_budgets(records)
    problems += [problem for budget in budgets for problem in budget_problems(budget)[-1:]]
    return Status(
        name=spec.name,
        scheduler=spec.scheduler,
        problems=by_gravity(problems),
        notices=notices_of(state) + _about_unreported_jobs(records, state),
        slurm_revision=state.head.slurm_conf.revision if state.head and state.head.slurm_conf else None,
        unmet=state.head.unmet if state.head else [],
        pools=[_pool_view(records, state, summary, name) for name in {**spec.pools, **summary.pools}],
        set_aside=back_off_views(state.ledger.set_aside, now),
        cost_per_hour=_cost_per_hour(summary, spec.currency),
        budgets=budgets,
        max_hourly_cost=spec.limits.max_hourly_cost,
        counted_cost=state.ledger.held.cost / 1_000_000,
        paused=state.ledger.pause is not None,
        deleting=state.cluster.deleting,
        has_head=spec.head_decides or spec.head_packs,
        head_heard_at=state.head.heard_at if state.head else None,
        counted_at=now,
        now=now,
    )


def checked_status_of(records: ClusterRecords, sees_all: bool) -> Status:
    """With a look at the queues, which the rows would show to be away only after minutes."""
    probe = in_background(partial(records.context.queues.is_empty, WORK_QUEUE))
    status = status_of(records, sees_all=sees_all)
    try:
        probe.result(_PATIENCE_WITH_QUEUES)
    except (TimeoutError, QueueUnreachable) as error:
        message = str(error) or f"The {WORK_QUEUE} queue did not answer within {_PATIENCE_WITH_QUEUES} s."
        advice = "Running jobs go on, and events wait in the outbox. Check the storage account, or Service Bus."
        reason = Reason(code="QueuesUnreachable", kind="timeout", message=message, advice=advice)
        status.problems.insert(0, Problem(topic="stalled", reason=reason))
    return status


def _about_unreported_jobs(records: ClusterRecords, state: State) -> list[Reason]:
    needs_jobs = state.head and any(budget.account or budget.user for budget in state.cluster.spec.budgets)
    if not needs_jobs or has_reports(records.context, records.name):
        return []
    message = "The head service has not reported its jobs, so no budget of an account or a user is counted or kept."
    advice = "A new service does that within a minute. Upgrade an earlier one."
    return [Reason(code="JobsNotReported", kind="config", message=message, advice=advice)]


def _of_letters(records: ClusterRecords, sees_all: bool) -> list[Problem]:
    counts = letters_by_sender(records.context)
    own = counts.pop(records.name, 0)
    others = counts.total() if sees_all else 0
    told = ((own, "of this cluster"), (others, "from elsewhere"))
    return [dead_letter_problem(count, whose) for count, whose in told if count]


def _pool_view(records: ClusterRecords, state: State, summary: Summary, name: str) -> PoolView:
    pool, now = state.cluster.spec.pools.get(name), records.context.runtime.now()
    return PoolView(
        name=name,
        sizes=[size.name for size in pool.sizes] if pool else [],
        min=pool.min if pool else 0,
        max=pool.max if pool else 0,
        counts_slots=pool.has_slots if pool else False,
        nodes=summary.pools.get(name, {}),
        cost_per_hour=_cost_per_hour(summary, state.cluster.spec.currency, name),
        outlook=outlook_of(state, summary, name, now) if pool else "no longer in the file",
        breaker_is_open=any(is_breaker(entry) and entry.scope.pool == name for entry in state.ledger.set_aside),
        schedule=_schedule_view(pool, now) if pool and pool.schedule else None,
    )


def _schedule_view(pool: Pool, now: datetime) -> ScheduleView:
    at, least = next_min(pool, now) or (None, None)
    return ScheduleView(min=min_at(pool, now), next_min=least, next_at=at)


def _cost_per_hour(summary: Summary, currency: str, pool: str | None = None) -> Amount:
    return amount_of(((each.machines, each.price) for each in summary.billed if pool in (None, each.pool)), currency)
