"""Counts what each budget's owner has spent, as `cost` would show it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.jobs.usage import job_days
from nodetide.control.ports import Conflict, put_one
from nodetide.control.reports.costs import metered_time
from nodetide.core.facts import BudgetsCounted
from nodetide.core.jobs.budgets import budget_views, exhausted_among, period_of, spent_of
from nodetide.core.jobs.costs import Bills, bills_of
from nodetide.core.reports.usage import floor
from nodetide.model.api.status import BudgetView
from nodetide.model.records import rows
from nodetide.model.records.jobs import BudgetSpending, Spent

_DAY = timedelta(days=1)


def last_budgets(records: ClusterRecords) -> list[BudgetView]:
    """As the last scan or report of jobs left them."""
    spec = records.cluster().spec
    return list(budget_views(spec, _stored(records)[1], records.context.runtime.now())) if spec.budgets else []


def present_budgets(records: ClusterRecords) -> list[BudgetView]:
    spec = records.cluster().spec
    if not spec.budgets:
        return []
    now = records.context.runtime.now()
    return list(budget_views(spec, _counted(records, _stored(records)[1], now, afresh=True), now))


def enforce_budgets(executor: Executor, is_scan: bool = False) -> list[BudgetView]:
    """Between two scans, the row is written only when a budget has been used up."""
    records, now, views = executor.records, executor.context.runtime.now(), list[BudgetView]()
    cluster = records.cluster()
    if cluster.spec.budgets:
        row, before = _stored(records)
        spending = _counted(records, before, now, afresh=not is_scan)
        earlier, views = (list(budget_views(cluster.spec, each, now)) for each in (before, spending))
        if spending != before and (is_scan or exhausted_among(views) != exhausted_among(earlier)):
            with suppress(Conflict):
                put_one(records.context.history, rows.METERS, row, spending)
    reason = next((each.reason for each in exhausted_among(views) if not (each.account or each.user)), None)
    if reason != records.state().ledger.over_budget:
        executor.tell(BudgetsCounted(revision=cluster.revision, reason=reason))
    return views


def _counted(records: ClusterRecords, before: BudgetSpending | None, now: datetime, afresh: bool) -> BudgetSpending:
    cluster, context = records.cluster(), records.context
    starts = {budget.key: period_of(budget.per, now)[0] for budget in cluster.spec.budgets}
    if before and (before.uid, before.revision) != (cluster.uid, cluster.revision):
        before = None
    since = max([min(starts.values()), *([before.settled_until] if before else [])])
    time = metered_time(context, records.name, since, floor(now, _DAY) + _DAY, afresh)
    days, meter = job_days(context, records.name, since, now + timedelta(seconds=1), with_jobs=False)
    reported_until = datetime.fromtimestamp(meter.until, UTC) if meter else now
    settled_until = max(floor(min(time.until, reported_until), _DAY), since)

    @cache
    def bills(first: datetime, end: datetime) -> Bills:
        metered = (each for each in time.metered if first <= each.start < end)
        return bills_of(metered, days, meter, lambda charge: (None, charge.user, charge.account), now)

    spent = {}
    for budget in cluster.spec.budgets:
        start, earlier = starts[budget.key], before.spent.get(budget.key) if before else None
        settled = earlier.settled if earlier and earlier.period_start == start else 0
        settled += spent_of(budget, bills(start, settled_until))
        total = settled + spent_of(budget, bills(max(start, settled_until), now + _DAY))
        spent[budget.key] = Spent(period_start=start, total=round(total, 6), settled=settled)
    return BudgetSpending(uid=cluster.uid, revision=cluster.revision, settled_until=settled_until, spent=spent)


def _stored(records: ClusterRecords) -> tuple[rows.Row, BudgetSpending | None]:
    key = rows.SPENT + records.name
    row = records.context.history.read(rows.METERS, [key]).get(key)
    return row or rows.Row(key, ""), row.open_if_sound(BudgetSpending) if row else None
