"""Who a bearer token stands for: the issuer's, the shared admin token, or a session of the web page."""

from datetime import timedelta
from typing import Any, Literal

import jwt

from nodetide.control.admin.clusters import Refused
from nodetide.control.api.idempotency import IdempotencyKey
from nodetide.control.context import Context
from nodetide.control.triggers.agents import Unauthorised, same_secret
from nodetide.model.api.callers import SHARED_ADMIN, Caller
from nodetide.model.api.views import Pass
from nodetide.model.errors import Forbidden
from nodetide.model.keys import derive_key

_Purpose = Literal["ticket", "session"]
# A ticket travels in a browser's address, so it is good once, and briefly.
_LIFETIMES: dict[_Purpose, timedelta] = {"ticket": timedelta(minutes=2), "session": timedelta(hours=8)}


def caller_of(context: Context, token: str) -> Caller:
    if context.admin_token and same_secret(token, context.admin_token):
        return SHARED_ADMIN
    if claims := _claims_of(context, "session", token):
        return Caller.model_validate(claims["caller"])
    if caller := context.issuer.caller_of(token) if context.issuer else None:
        return caller
    raise Unauthorised


def ticket_for(context: Context, caller: Caller, token: str) -> Pass:
    """The page needs no more than an operator's rights, and gets no more."""
    if _claims_of(context, "session", token):
        raise Forbidden("A page's session cannot renew itself. Run `nodetide dashboard` again.")
    roles = sorted(
        {"operator" + role.removeprefix("admin") if role.startswith("admin") else role for role in caller.roles}
    )
    return _issue(context, "ticket", caller.model_copy(update={"roles": roles}))


def session_for(context: Context, ticket: str) -> Pass:
    claims = _claims_of(context, "ticket", ticket)
    if claims is None:
        raise Unauthorised
    try:
        IdempotencyKey(context, "ticket", claims["jti"]).begin()
    except Refused:
        raise Unauthorised from None
    return _issue(context, "session", Caller.model_validate(claims["caller"]))


def _issue(context: Context, purpose: _Purpose, caller: Caller) -> Pass:
    expires_at = context.runtime.now() + _LIFETIMES[purpose]
    claims = {"caller": caller.model_dump(), "jti": context.runtime.unique_id(), "exp": expires_at}
    return Pass(token=jwt.encode(claims, derive_key(context.secret, purpose), "HS256"), expires_at=expires_at)


def _claims_of(context: Context, purpose: _Purpose, token: str) -> dict[str, Any] | None:
    try:
        claims = jwt.decode(token, derive_key(context.secret, purpose), ["HS256"], {"verify_exp": False})
    except (jwt.InvalidTokenError, RecursionError):
        return None
    # By the deployment's clock, like every other deadline.
    return claims if context.runtime.now().timestamp() < claims["exp"] else None
