"""Who a bearer token stands for: the issuer's, the shared admin token, or a session of the web page."""

from datetime import timedelta
from typing import Any, Literal

import jwt

from nodetide.control.admin.clusters import Refused
from nodetide.control.api.idempotency import Claim
from nodetide.control.context import Plane
from nodetide.control.triggers.agents import Unauthorised, same_secret
from nodetide.model.api.callers import SHARED_ADMIN, Caller
from nodetide.model.api.views import Pass
from nodetide.model.errors import Forbidden
from nodetide.model.keys import derive_key

_Purpose = Literal["ticket", "session"]
# A ticket travels in a browser's address, so it is good once, and briefly.
_LIFETIMES: dict[_Purpose, timedelta] = {"ticket": timedelta(minutes=2), "session": timedelta(hours=8)}


def caller_of(plane: Plane, token: str) -> Caller:
    if plane.admin_token and same_secret(token, plane.admin_token):
        return SHARED_ADMIN
    if claims := _claims_of(plane, "session", token):
        return Caller.model_validate(claims["caller"])
    if caller := plane.issuer.caller_of(token) if plane.issuer else None:
        return caller
    raise Unauthorised


def ticket_for(plane: Plane, caller: Caller, token: str) -> Pass:
    """The page needs no more than an operator's rights, and gets no more."""
    if _claims_of(plane, "session", token):
        raise Forbidden("A page's session cannot renew itself. Run `nodetide dashboard` again.")
    roles = sorted(
        {"operator" + role.removeprefix("admin") if role.startswith("admin") else role for role in caller.roles}
    )
    return _issue(plane, "ticket", caller.model_copy(update={"roles": roles}))


def session_for(plane: Plane, ticket: str) -> Pass:
    claims = _claims_of(plane, "ticket", ticket)
    if claims is None:
        raise Unauthorised
    try:
        Claim(plane, "ticket", claims["jti"]).begin()
    except Refused:
        raise Unauthorised from None
    return _issue(plane, "session", Caller.model_validate(claims["caller"]))


def _issue(plane: Plane, purpose: _Purpose, caller: Caller) -> Pass:
    expires_at = plane.runtime.now() + _LIFETIMES[purpose]
    claims = {"caller": caller.model_dump(), "jti": plane.runtime.unique_id(), "exp": expires_at}
    return Pass(token=jwt.encode(claims, derive_key(plane.secret, purpose), "HS256"), expires_at=expires_at)


def _claims_of(plane: Plane, purpose: _Purpose, token: str) -> dict[str, Any] | None:
    try:
        claims = jwt.decode(token, derive_key(plane.secret, purpose), ["HS256"], {"verify_exp": False})
    except (jwt.InvalidTokenError, RecursionError):
        return None
    # By the deployment's clock, like every other deadline.
    return claims if plane.runtime.now().timestamp() < claims["exp"] else None
