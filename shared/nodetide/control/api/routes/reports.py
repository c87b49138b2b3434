"""The past: machines, cost, and who changed what."""

from typing import Annotated, Literal

from fastapi import Query

from nodetide.control.api.access import Records, TheCaller, TheContext
from nodetide.control.api.audit_log import entries_between
from nodetide.control.api.guard import guarded_router, reads
from nodetide.control.api.listing import Pager, Period
from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.jobs.budgets import present_budgets
from nodetide.control.reports.costs import Split, cost_report, usage_series
from nodetide.control.reports.history import machines_between
from nodetide.control.reports.job_costs import PayerSplit, job_cost_report
from nodetide.control.reports.summary import last_summary, metered_clusters
from nodetide.model.api.reports import CostReport, HistoryEntry, UsageSeries
from nodetide.model.api.status import BudgetView
from nodetide.model.errors import BadInput
from nodetide.model.hostlist import expand
from nodetide.model.records import rows
from nodetide.model.records.history import AuditEntry

router = guarded_router("reports")

By = Literal[Split, PayerSplit]
Spread = Annotated[bool, Query(description="Share the time that no job used among the jobs, users or accounts.")]


@router.get("/clusters/{cluster}/history", openapi_extra=reads())
def list_history(
    records: Records,
    period: Period,
    pager: Pager,
    pool: str | None = None,
    nodes: Annotated[str | None, Query(description="A host list.")] = None,
    failed: Annotated[bool, Query(description="Only those that failed.")] = False,
) -> list[HistoryEntry]:
    """The machines that existed in the period."""
    names = None if nodes is None else expand(nodes)
    found = machines_between(_known(records), *period, only_failed=failed)
    return pager.page(
        (each for each in found if pool in (None, each.pool) and (names is None or each.node in names)),
        lambda each: f"{rows.time_key(each.planned_at)} {rows.node_key(each.node)} {each.vm}",
    )


@router.get("/clusters/{cluster}/cost", openapi_extra=reads())
def show_cost(records: Records, period: Period, by: By = "size", spread: Spread = False) -> CostReport:
    return _cost(records.context, [_known(records).name], period, by, spread)


@router.get("/clusters/{cluster}/budgets", openapi_extra=reads())
def list_budgets(records: Records) -> list[BudgetView]:
    return present_budgets(records)


@router.get("/clusters/{cluster}/usage", openapi_extra=reads())
def show_usage(records: Records, period: Period) -> UsageSeries:
    """Nodes and cost over time."""
    return usage_series(records.context, _known(records).name, *period)


@router.get("/cost", openapi_extra=reads())
def show_all_cost(
    context: TheContext, caller: TheCaller, period: Period, by: By = "size", spread: Spread = False
) -> CostReport:
    """Of deleted clusters too."""
    return _cost(
        context, [name for name in metered_clusters(context) if caller.may("viewer", name)], period, by, spread
    )


@router.get("/audit", openapi_extra=reads())
def list_audit(
    context: TheContext,
    caller: TheCaller,
    period: Period,
    pager: Pager,
    cluster: str | None = None,
    who: str | None = None,
    action: str | None = None,
) -> list[AuditEntry]:
    visible = (
        each
        for each in entries_between(context, *period)
        if caller.may("viewer", each.cluster) or each.who_id == caller.id
    )
    theirs = (each for each in visible if who in (None, each.who, each.who_id) and action in (None, each.action))
    return pager.page((each for each in theirs if cluster in (None, each.cluster)), lambda each: each.id)


def _cost(context: Context, clusters: list[str], period: Period, by: By, spread: bool) -> CostReport:
    if by == "job" or by == "user" or by == "account":
        return job_cost_report(context, clusters, *period, by, spread)
    if spread:
        raise BadInput("Only a report by job, user or account can spread the time that no job used.")
    return cost_report(context, clusters, *period, by)


def _known(records: ClusterRecords) -> ClusterRecords:
    """A deleted cluster still has a past."""
    if last_summary(records.context, records.name) is None:
        records.cluster()
    return records
