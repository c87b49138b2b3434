"""What every admin's call passes through, before its body is parsed: the role, the idempotency key and the audit."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from nodetide.control.api.access import bearer_of, plane_of
from nodetide.control.api.audit_log import Entry
from nodetide.control.api.auth import caller_of
from nodetide.control.api.idempotency import IdempotencyKey
from nodetide.control.api.metrics_tokens import PREFIX, scraper_of
from nodetide.control.api.problems import status_for
from nodetide.model.api.callers import Caller, Role
from nodetide.model.errors import BadInput, Forbidden
from nodetide.model.names import is_name

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_LONGEST_KEY = 255
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A change that is sent again under its key within a day is not made again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": _LONGEST_KEY},
}


def reads(role: Role = "viewer") -> dict[str, Any]:
    """On a route without a cluster, the role for any cluster will do. The route then leaves the others out."""
    return {"x-role": role}


def changes(role: Role, action: str) -> dict[str, Any]:
    return reads(role) | {"x-action": action, "parameters": [_KEY]}


def guarded_router(tag: str, prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=_Guarded)


def require(caller: Caller, role: Role, cluster: str | None) -> None:
    if not caller.may(role, cluster):
        raise _refusal(caller, f"{role} for {f'cluster {cluster[:60]}' if cluster else 'all clusters'}")


def _refusal(caller: Caller, needed: str) -> Forbidden:
    own = ", ".join(caller.roles) or "none"
    return Forbidden(f"This needs the role {needed}. Your roles: {own}. Ask whoever manages the app in Entra ID.")


class _Guarded(APIRoute):
    def get_route_handler(self) -> Handler:
        handle, rules = super().get_route_handler(), self.openapi_extra or {}
        # A route that names no role fails here, and so is never served.
        role, action = rules["x-role"], rules.get("x-action")

        async def permitted(request: Request) -> Response:
            caller, cluster = request.state.caller, request.path_params.get("cluster")
            if cluster is not None:
                require(caller, role, cluster)
            elif not caller.may_somewhere(role):
                raise _refusal(caller, role)
            return await (_once(handle, request) if action else handle(request))

        async def guarded(request: Request) -> Response:
            token = await bearer_of(request)
            identify = scraper_of if rules.get("x-for-scrapers") and token.startswith(PREFIX) else caller_of
            caller = await run_in_threadpool(identify, await plane_of(request), token)
            request.state.caller = caller
            # Anyone in the tenant may hold a token without a role, and must not be able to fill the audit log.
            return await (_audited(permitted, request, action) if action and caller.roles else permitted(request))

        return guarded


async def _audited(handle: Handler, request: Request, action: str) -> Response:
    cluster = request.path_params.get("cluster")
    # A cluster file holds secrets. Its route gives `detail` the keys that changed.
    body = "" if request.method == "PUT" else _in_brief(await request.body())
    detail = " ".join(filter(None, [request.path_params.get("pool"), request.url.query, body]))
    known = cluster if cluster and is_name(cluster) else None
    entry = await run_in_threadpool(Entry, await plane_of(request), request.state.caller, action, known, detail)
    try:
        response = await handle(request)
    except Exception as error:
        await run_in_threadpool(entry.close, status_for(error))
        raise
    await run_in_threadpool(
        entry.close, response.status_code, *(getattr(request.state, each, None) for each in ("detail", "cluster"))
    )
    return response


def _in_brief(body: bytes) -> str:
    """The short fields first, so that a long host list cannot push `force` out of sight."""
    try:
        fields = sorted(json.loads(body).items(), key=lambda field: len(str(field[1])))
    except (ValueError, AttributeError, RecursionError):
        return body.decode(errors="replace")
    return json.dumps(dict(fields), separators=(",", ":"), ensure_ascii=False)


async def _once(handle: Handler, request: Request) -> Response:
    key = request.headers.get("Idempotency-Key")
    if key is None:
        return await handle(request)
    if not 0 < len(key) <= _LONGEST_KEY:
        raise BadInput(f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters.")
    content = f"{request.method} {request.url.path}?{request.url.query} ".encode() + await request.body()
    claim = IdempotencyKey(await plane_of(request), request.state.caller.id, key, content)
    if first := await run_in_threadpool(claim.begin):
        request.state.detail = "sent again under its idempotency key, and not made again"
        return Response(first[1], first[0], {"Idempotent-Replayed": "true"}, "application/json")
    try:
        response = await handle(request)
    except Exception:
        await run_in_threadpool(claim.give_up)
        raise
    await run_in_threadpool(claim.finish, response.status_code, bytes(response.body))
    return response
