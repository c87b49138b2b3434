"""Routes for a head node, which proves that it has its cluster's key."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends

from nodetide.control.api.access import Bearer, TheContext
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords, UnknownCluster
from nodetide.control.jobs.budgets import enforce_budgets
from nodetide.control.jobs.queue import keep_queue
from nodetide.control.jobs.usage import take_usage
from nodetide.control.schedulers import lending
from nodetide.control.schedulers.layout import layout_of
from nodetide.control.schedulers.overview import overview
from nodetide.control.triggers.agents import Unauthorised, same_secret
from nodetide.control.triggers.bootstrap import host_entries
from nodetide.control.triggers.events import handle_scale_ups
from nodetide.control.triggers.polling import poll_for
from nodetide.core.jobs.budgets import exhausted_among
from nodetide.model.api.head_views import Holdings, HostView, Names, Overview, Polled, Progress, Recall
from nodetide.model.api.jobs import BudgetNews, JobNews
from nodetide.model.api.layout import Layout
from nodetide.model.keys import head_token

router = APIRouter(prefix="/heads/{cluster}", tags=["for head nodes"])


def _with_key(token: Bearer, context: TheContext, cluster: str) -> Executor:
    try:
        executor = Executor(context, cluster)
        keys = context.head_keys(executor.records.cluster()).values()
    except UnknownCluster:
        raise Unauthorised from None
    if not any(same_secret(token, head_token(key)) for key in keys):
        raise Unauthorised
    return executor


TheExecutor = Annotated[Executor, Depends(_with_key)]


async def _records_of(executor: TheExecutor) -> ClusterRecords:
    return executor.records


Records = Annotated[ClusterRecords, Depends(_records_of)]


@router.get("/hosts")
def list_hosts(records: Records) -> list[HostView]:
    return [HostView(**card) for card in host_entries(records)]


@router.get("/overview")
def show_overview(records: Records, machines: bool = False) -> Overview:
    return overview(records, machines)


@router.get("/layout")
def show_layout(records: Records) -> Layout:
    return layout_of(records)


@router.post("/scale-up")
def scale_up(executor: TheExecutor, events: Annotated[list[Any], Body()]) -> None:
    handle_scale_ups(executor, events)


@router.post("/jobs")
def report_jobs(executor: TheExecutor, news: JobNews) -> BudgetNews:
    if news.queue:
        keep_queue(executor.records, news.queue)
    if news.usage:
        take_usage(executor.records, news.usage)
    budgets = enforce_budgets(executor)
    if executor.has_changed_rows:
        executor.finish()
    return BudgetNews(has_budgets=bool(budgets), exhausted=exhausted_among(budgets))


@router.post("/poll-queues")
def poll_queues_for_head(records: Records) -> Polled:
    return poll_for(records)


@router.post("/requests")
def ask(records: Records, event: Annotated[Any, Body()], dry_run: bool = False) -> Progress:
    return lending.ask(records.context, records.name, event, dry_run)


@router.post("/progress")
def tell_progress(records: Records, requests: Names) -> list[Progress]:
    return list(lending.progress_of(records, requests.names))


@router.post("/borrow")
def borrow(records: Records, vms: Names) -> None:
    lending.borrow(records.context, records.name, vms.names)


@router.post("/recalls")
def list_recalls(records: Records, held: Holdings) -> list[Recall]:
    return lending.recalls(records, held.machines)
