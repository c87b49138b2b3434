"""Metrics for Prometheus, and the token that it reads them with."""

from typing import Annotated

from fastapi import Query
from fastapi.responses import PlainTextResponse

from nodetide.control.api import metrics_tokens
from nodetide.control.api.access import TheCaller, TheContext
from nodetide.control.api.guard import changes, guarded_router, reads, require
from nodetide.control.engine.store import ClusterRecords
from nodetide.model.api.views import MetricsToken

router = guarded_router("metrics", "/metrics")

_Scope = Annotated[str | None, Query(description="Without it, the token for all clusters.", examples=["lab"])]


@router.get("", response_class=PlainTextResponse, openapi_extra=reads() | {"x-for-scrapers": True})
def show_metrics(context: TheContext, caller: TheCaller) -> PlainTextResponse:
    """In Prometheus's text format. It also takes the metrics token."""
    # Few calls need that library, and every cold start would pay for it.
    from nodetide.control.reports.prometheus import CONTENT_TYPE, metrics_text

    return PlainTextResponse(metrics_text(context, caller), media_type=CONTENT_TYPE)


@router.get("/token", openapi_extra=reads("admin"))
def show_metrics_token(context: TheContext, caller: TheCaller, cluster: _Scope = None) -> MetricsToken:
    _check(context, caller, cluster)
    return MetricsToken(token=metrics_tokens.token_for(context, cluster))


@router.post("/rotate-token", openapi_extra=changes("admin", "rotate metrics token"))
def rotate_metrics_token(context: TheContext, caller: TheCaller, cluster: _Scope = None) -> None:
    _check(context, caller, cluster)
    metrics_tokens.rotate_token(context, cluster)


def _check(context: TheContext, caller: TheCaller, cluster: str | None) -> None:
    require(caller, "admin", cluster)
    if cluster is not None:
        ClusterRecords(context, cluster).cluster()
