"""A cluster's nodes and requests."""

from typing import Annotated

from fastapi import Query

from nodetide.control.admin import commands
from nodetide.control.api.access import ClusterName, Records, TheContext
from nodetide.control.api.guard import changes, guarded_router, reads
from nodetide.control.api.listing import Pager
from nodetide.control.jobs.queue import waiting_jobs
from nodetide.control.reports import queries
from nodetide.control.reports.why import node_logs, why
from nodetide.control.triggers.polling import poll_for
from nodetide.model.api import views
from nodetide.model.api.head_views import Polled
from nodetide.model.api.jobs import WaitingJobs
from nodetide.model.api.why import Why
from nodetide.model.hostlist import expand
from nodetide.model.records import rows
from nodetide.model.records.logs import Log
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import Origin, RequestState

router = guarded_router("nodes and requests", "/clusters/{cluster}")


@router.get("/nodes", openapi_extra=reads())
def list_nodes(
    records: Records,
    pager: Pager,
    pool: str | None = None,
    state: MachineState | None = None,
    nodes: Annotated[str | None, Query(description="A host list.")] = None,
    every_machine: bool = False,
) -> list[views.NodeView]:
    found = queries.views_of(records.whole_state() if nodes is None else records.state(expand(nodes)), every_machine)
    return pager.page(
        (node for node in found if pool in (None, node.pool) and state in (None, node.state)),
        lambda node: f"{node.pool} {rows.node_key(node.name)} {rows.time_key(min(node.timeline.values()))} {node.vm}",
    )


@router.get("/requests", openapi_extra=reads())
def list_requests(
    records: Records,
    pager: Pager,
    id: str | None = None,
    state: RequestState | None = None,
    origin: Origin | None = None,
) -> list[views.RequestView]:
    """Those that are running, and those of the last day. By its id, one is found for seven days."""
    if id is not None:
        found = [queries.request_view(records.name, commands.request_of(records, id))]
    else:
        found = queries.request_views(records, with_finished=state != "running")
    return pager.page(
        (each for each in found if state in (None, each.state) and origin in (None, each.origin)),
        lambda each: f"{rows.time_key(each.created_at)} {rows.request_key(each.id)}",
    )


@router.post("/up", openapi_extra=changes("operator", "up"))
def up(context: TheContext, cluster: ClusterName, body: views.Up) -> views.RequestView:
    """Starts more nodes. A repeated `id` is the same request."""
    return queries.request_view(cluster, commands.up(context, cluster, body))


@router.post("/cancel", openapi_extra=changes("operator", "cancel"))
def cancel(context: TheContext, cluster: ClusterName, body: views.Cancel) -> views.RequestView:
    """Ends a running request. Its ready nodes stay, unless it was all or nothing."""
    return queries.request_view(cluster, commands.cancel(context, cluster, body.id))


@router.post("/down", openapi_extra=changes("operator", "down"))
def down(context: TheContext, cluster: ClusterName, body: views.Down) -> list[views.NodeView]:
    """Drains the nodes, and then deletes their machines."""
    return queries.views_of(commands.down(context, cluster, body).state(body.nodes))


@router.post("/keep", openapi_extra=changes("operator", "keep"))
def keep(context: TheContext, cluster: ClusterName, body: views.Keep) -> list[views.NodeView]:
    return queries.views_of(commands.keep(context, cluster, body).state(body.nodes))


@router.post("/replace", openapi_extra=changes("operator", "replace"))
def replace(context: TheContext, cluster: ClusterName, body: views.Replace) -> list[views.NodeView]:
    """Gives the nodes fresh machines, each when its jobs have ended."""
    return queries.views_of(commands.replace(context, cluster, body).state(body.nodes))


@router.post("/poll-queues", openapi_extra=reads("operator"))
def poll_queues(records: Records) -> Polled:
    """Handles the messages that wait for a function which is asleep. The timers do that every 30 s."""
    return poll_for(records)


@router.get("/why", openapi_extra=reads())
def tell_why(records: Records, subject: Annotated[str, Query(examples=["lab-cpu-1"])]) -> Why:
    """The timeline of a node or a request, or why a job waits."""
    return why(records, subject)


@router.get("/waiting-jobs", openapi_extra=reads())
def list_waiting_jobs(records: Records) -> list[WaitingJobs]:
    """By cause, as the head service last saw them."""
    return waiting_jobs(records)


@router.get("/logs", openapi_extra=reads())
def list_logs(
    records: Records, node: Annotated[str, Query(examples=["lab-cpu-1"])], every_machine: bool = False
) -> list[Log]:
    return node_logs(records, node, every_machine)
