"""Backups. They hold every cluster, so each route is for an admin of all."""

from fastapi import Request

from nodetide.control.admin import backups
from nodetide.control.api.access import ClusterName, TheCaller, TheContext
from nodetide.control.api.guard import changes, guarded_router, reads, require
from nodetide.model.records.backups import Added, Key, Origin, Restored, SavedRow, SavedRows, Table

router = guarded_router("backups")


@router.get("/backup", openapi_extra=reads("admin"))
def show_origin(context: TheContext, caller: TheCaller) -> Origin:
    require(caller, "admin", None)
    return backups.origin_of(context)


@router.get("/backup/rows", openapi_extra=reads("admin"))
def list_rows(
    context: TheContext,
    caller: TheCaller,
    table: Table = "records",
    partition: Key | None = None,
    key: Key | None = None,
) -> list[SavedRow]:
    """Some of the rows after that partition and key. Ask again from the last, until there is none."""
    require(caller, "admin", None)
    return backups.rows_after(context, table, partition or "", key or "")


@router.put("/restore/rows", openapi_extra=changes("admin", "restore rows"))
def restore_rows(request: Request, context: TheContext, caller: TheCaller, body: SavedRows) -> Added:
    require(caller, "admin", None)
    request.state.detail = f"{len(body.rows)} rows"
    return Added(rows=backups.take_rows(context, body.rows))


@router.post("/clusters/{cluster}/restore", openapi_extra=changes("admin", "restore"))
def restore_cluster(context: TheContext, caller: TheCaller, cluster: ClusterName) -> Restored:
    """Once its rows are sent: brings the cluster back if it is lost, and adopts its VMs."""
    require(caller, "admin", None)
    return backups.finish_restore(context, cluster)
