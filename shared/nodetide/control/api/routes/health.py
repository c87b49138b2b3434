"""Whether the app works, for `deploy`, `doctor` and monitors. It needs no credential, and names no cluster."""

from fastapi import APIRouter

from nodetide.control.api.access import TheContext
from nodetide.model.api.health import AppHealth, this_build
from nodetide.model.records import rows

router = APIRouter(tags=["health"])


@router.get("/health", openapi_extra={"security": []})
def show_health(context: TheContext) -> AppHealth:
    """Answers 503, with the cause, while a setting is invalid or the table cannot be read."""
    context.store.read(rows.NO_CLUSTER, [rows.CLUSTER])
    return AppHealth(build=this_build(), time=context.runtime.now())
