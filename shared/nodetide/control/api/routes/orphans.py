"""Listing, adopting and deleting VMs that have no record."""

from nodetide.control.admin.orphans import Orphanage
from nodetide.control.api.access import ClusterName, TheContext
from nodetide.control.api.guard import changes, guarded_router, reads
from nodetide.control.api.listing import Pager
from nodetide.model.api import views

router = guarded_router("orphans and dead letters")


@router.get("/clusters/{cluster}/orphans", openapi_extra=reads())
def list_orphans(
    context: TheContext, cluster: ClusterName, pager: Pager, node: str | None = None
) -> list[views.OrphanView]:
    found = Orphanage(context, cluster).views()
    return pager.page((orphan for orphan in found if node in (None, orphan.node)), lambda orphan: orphan.vm)


@router.post("/clusters/{cluster}/orphans/adopt", openapi_extra=changes("operator", "adopt orphans"))
def adopt_orphans(context: TheContext, cluster: ClusterName, body: views.Chosen) -> views.Settled:
    return Orphanage(context, cluster).adopt(body.names)


@router.post("/clusters/{cluster}/orphans/delete", openapi_extra=changes("admin", "delete orphans"))
def delete_orphans(context: TheContext, cluster: ClusterName, body: views.Chosen) -> views.Settled:
    return Orphanage(context, cluster).delete(body.names)
