"""Clusters and their pools."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Body, Header, Path, Query, Request, Response

from nodetide.control.admin import clusters, commands
from nodetide.control.admin.orphans import refuse_if_any
from nodetide.control.api.access import ClusterName, Records, TheCaller, TheContext
from nodetide.control.api.guard import changes, guarded_router, reads
from nodetide.control.api.listing import Pager
from nodetide.control.engine.store import ClusterRecords, UnknownCluster
from nodetide.control.reports import queries
from nodetide.control.reports.status import checked_status_of, status_of
from nodetide.model.api import views
from nodetide.model.api.head_views import HeadIdentity
from nodetide.model.api.status import ClusterSummary, PoolView, Status
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.cluster_checks import parse_cluster
from nodetide.model.config.values import Scheduler
from nodetide.model.errors import BadInput
from nodetide.model.records import rows

router = guarded_router("clusters", "/clusters")

IfMatch = Annotated[str | None, Header(description="Only if the cluster has this ETag.")]
Document = Annotated[Any, Body(description="The cluster file as JSON, as `nodetide schema` describes it.")]


@router.get("", openapi_extra=reads())
def list_clusters(
    context: TheContext, caller: TheCaller, pager: Pager, scheduler: Scheduler | None = None
) -> list[ClusterSummary]:
    summaries = []
    for name in context.store.partitions_with(rows.CLUSTER):
        with suppress(UnknownCluster):
            summaries += [queries.summary_of(ClusterRecords(context, name))] if caller.may("viewer", name) else []
    return pager.page((each for each in summaries if scheduler in (None, each.scheduler)), lambda each: each.name)


@router.get("/{cluster}", openapi_extra=reads())
def show_cluster(records: Records, response: Response) -> views.ClusterView:
    view = queries.cluster_view(records)
    response.headers["ETag"] = view.etag
    return view


@router.post("/{cluster}/plan", openapi_extra=reads("admin"))
def plan_cluster(context: TheContext, caller: TheCaller, cluster: ClusterName, document: Document) -> views.Plan:
    """What applying the document would change. Nothing is changed."""
    return clusters.plan_for(context, _spec_of(cluster, document), caller)


@router.put("/{cluster}", openapi_extra=changes("admin", "apply"))
def apply_cluster(
    request: Request,
    context: TheContext,
    caller: TheCaller,
    cluster: ClusterName,
    document: Document,
    if_match: IfMatch = None,
    if_none_match: Annotated[Literal["*"] | None, Header(description="Apply only if there is none yet.")] = None,
) -> views.Applied:
    applied = clusters.apply_cluster(context, _spec_of(cluster, document), caller, if_match, bool(if_none_match))
    what = "created" if applied.created else ", ".join(change.path for change in applied.changes) or "no change"
    request.state.detail = f"revision {applied.revision}: {what}"
    return applied


@router.delete("/{cluster}", status_code=202, openapi_extra=changes("admin", "delete cluster"))
def delete_cluster(context: TheContext, cluster: ClusterName, force: bool = False, if_match: IfMatch = None) -> None:
    refuse_if_any(context, cluster)
    clusters.delete_cluster(context, cluster, force, if_match)


@router.get("/{cluster}/status", openapi_extra=reads())
def show_status(
    records: Records,
    caller: TheCaller,
    afresh: Annotated[
        bool, Query(description="Count a small cluster's nodes now, and see whether the queues answer.")
    ] = False,
) -> Status:
    return (checked_status_of if afresh else status_of)(records, sees_all=caller.may("viewer", None))


@router.get("/{cluster}/pools", openapi_extra=reads())
def list_pools(records: Records, pager: Pager, name: str | None = None) -> list[PoolView]:
    return pager.page((pool for pool in status_of(records).pools if name in (None, pool.name)), lambda pool: pool.name)


@router.post("/{cluster}/pools/{pool}/reset", openapi_extra=changes("operator", "reset"))
def reset_pool(context: TheContext, cluster: ClusterName, pool: Annotated[str, Path(examples=["cpu"])]) -> PoolView:
    """Closes the pool's breaker, and lets it try every offering that is backed off."""
    return next(each for each in status_of(commands.reset(context, cluster, pool)).pools if each.name == pool)


@router.post("/{cluster}/pause", openapi_extra=changes("operator", "pause"))
def pause_cluster(
    context: TheContext, caller: TheCaller, cluster: ClusterName, body: views.Pause | None = None
) -> ClusterSummary:
    """No machine starts. Those that run stay until they are released."""
    return queries.summary_of(commands.pause(context, cluster, caller.name, body.note if body else ""))


@router.post("/{cluster}/resume", openapi_extra=changes("operator", "resume"))
def resume_cluster(context: TheContext, cluster: ClusterName) -> ClusterSummary:
    return queries.summary_of(commands.resume(context, cluster))


@router.get("/{cluster}/identity", openapi_extra=reads("admin"))
def head_identity(records: Records) -> HeadIdentity:
    """Holds the cluster's key."""
    cluster = records.cluster()
    key = records.context.head_key(cluster)
    return HeadIdentity(scheduler=cluster.spec.scheduler, key=key, key_number=cluster.key_number)


@router.post("/{cluster}/rotate-key", openapi_extra=changes("admin", "rotate key"))
def rotate_key(
    request: Request, context: TheContext, cluster: ClusterName, body: views.Rotate | None = None
) -> views.Rotated:
    """`identity` then has the new key."""
    if request.url.query:
        raise BadInput('The overlap goes in the body, as in {"overlap": "1h"}.')
    return clusters.rotate_key(context, cluster, (body or views.Rotate()).overlap)


def _spec_of(cluster: str, document: Any) -> ClusterSpec:
    spec = parse_cluster(document)
    if spec.name != cluster:
        raise BadInput(f"The document is for cluster {spec.name}, and the route for another.")
    return spec
