"""Whether the app works, for `deploy`, `doctor` and monitors. It needs no credential, and names no cluster."""

from fastapi import APIRouter

from nodetide.control.api.access import ThePlane
from nodetide.model.api.health import AppHealth, this_build
from nodetide.model.records import rows

router = APIRouter(tags=["health"])


@router.get("/health", openapi_extra={"security": []})
def show_health(plane: ThePlane) -> AppHealth:
    """Answers 503, with the cause, while a setting is faulty or the table cannot be read."""
    plane.store.read(rows.NO_CLUSTER, [rows.CLUSTER])
    return AppHealth(build=this_build(), time=plane.runtime.now())
