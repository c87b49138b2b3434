"""The ASGI app behind the HTTP trigger, and its OpenAPI document."""

from functools import cache
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException

from nodetide.control.api.edge import Edge
from nodetide.control.api.problems import STATUSES, ProblemDetails, answer_to
from nodetide.control.api.routes import agents, heads, health
from nodetide.control.context import Context
from nodetide.model.errors import PROBLEM_TYPE

PREFIX = "/api/v1"

# Head nodes and agents call only these, so their cold start need not wait for the rest.
_FOR_NODES = heads.router, agents.router, health.router
NODES_PREFIXES = tuple(f"{PREFIX}/{each}" for each in ("heads/", "agents/", "health"))


def _routers() -> list[APIRouter]:
    from nodetide.control.api.routes import backups, callers, clusters, dead_letters, metrics, nodes, orphans, reports

    for_admins = clusters, nodes, reports, metrics, orphans, dead_letters, callers, backups
    return [*(each.router for each in for_admins), callers.ticket_router, *_FOR_NODES]


def create_api(context: Context, only_for_nodes: bool = False) -> FastAPI:
    # The framework's own log records would quote bodies.
    api = FastAPI(openapi_url=None, redirect_slashes=False, telemetry={"logs": False, "operation_spans": False})
    api.state.context = context
    for router in _FOR_NODES if only_for_nodes else _routers():
        api.include_router(router, prefix=PREFIX)
    if not only_for_nodes:
        from nodetide.control.api.routes import page

        api.include_router(page.router)
        api.add_api_route(f"{PREFIX}/openapi.json", openapi_document, response_model=None)
    for kind in STATUSES:
        api.add_exception_handler(kind, answer_to)
    api.add_exception_handler(HTTPException, _answer_routing)
    api.add_middleware(Edge, heads_prefix=f"{PREFIX}/heads/")
    return api


@cache
def openapi_document() -> dict[str, Any]:
    whole = APIRouter(generate_unique_id_function=lambda route: route.name, responses={400: {"model": ProblemDetails}})
    for router in _routers():
        whole.include_router(router)
    document = get_openapi(title="nodetide", version="1", routes=whole.routes, servers=[{"url": PREFIX}])
    content = {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    for operation in (each for path in document["paths"].values() for each in path.values()):
        successes = {status: answer for status, answer in operation["responses"].items() if status < "300"}
        operation["responses"] = successes | {"default": {"description": "RFC 9457", "content": content}}
    for unused in ("HTTPValidationError", "ValidationError"):
        document["components"]["schemas"].pop(unused, None)
    document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"bearer": []}]}


async def _answer_routing(request: Request, error: Exception) -> Response:
    """The router's `Allow` names the methods of only the first route with that path."""
    response = await answer_to(request, error)
    if response.status_code == 405:
        steps = request.url.path.removeprefix(PREFIX).split("/")
        for path, methods in openapi_document()["paths"].items():
            pattern = path.split("/")
            if len(pattern) == len(steps) and all(p == s or "{" in p for p, s in zip(pattern, steps, strict=True)):
                response.headers["Allow"] = ", ".join(methods).upper()
    return response
