"""Who calls the API, and what they may do."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nodetide.model.names import is_name

Role = Literal["viewer", "operator", "admin"]
# Each includes those before it.
ROLES: tuple[Role, ...] = ("viewer", "operator", "admin")


class Signature(BaseModel):
    caller: str
    name: str
    at: datetime


class Caller(BaseModel):
    # Stays the same when a person's name changes.
    id: str
    name: str
    # Such as `viewer`, or `operator:lab` for one cluster.
    roles: list[str]

    def may(self, role: Role, cluster: str | None) -> bool:
        """With no cluster, the role must hold for all."""
        return any(scope in ("", cluster) for scope in self._scopes_of(role))

    def may_somewhere(self, role: Role) -> bool:
        return bool(self._scopes_of(role))

    def signs(self, now: datetime) -> Signature:
        return Signature(caller=self.id, name=self.name, at=now)

    def _scopes_of(self, role: Role) -> list[str]:
        parts = (each.partition(":") for each in known_roles(self.roles))
        return [scope for name, _, scope in parts if name in ROLES[ROLES.index(role) :]]


def known_roles(claimed: Iterable[str]) -> list[str]:
    parts = (role.lower().partition(":") for role in claimed)
    return sorted({"".join(part) for part in parts if part[0] in ROLES and (not part[1] or is_name(part[2]))})


# Whoever has NODETIDE_ADMIN_TOKEN.
SHARED_ADMIN = Caller(id="admin-token", name="the shared admin token", roles=["admin"])
