"""Listing, replaying and deleting dead letters."""

from collections.abc import Sequence

from fastapi import Request

from nodetide.control.admin.dead_letters import dead_letters, discard, replay
from nodetide.control.api.access import TheCaller, TheContext
from nodetide.control.api.guard import changes, guarded_router, reads, require
from nodetide.control.api.listing import Pager
from nodetide.control.context import Context
from nodetide.control.triggers.retries import collect_given_up
from nodetide.model.api import views
from nodetide.model.api.callers import Caller, Role
from nodetide.model.records import rows
from nodetide.model.records.history import DeadLetter

router = guarded_router("orphans and dead letters")


@router.get("/dead-letters", openapi_extra=reads())
def list_dead_letters(
    context: TheContext, caller: TheCaller, pager: Pager, cluster: str | None = None, queue: str | None = None
) -> list[DeadLetter]:
    """Only an admin is shown a letter's body, which may hold anything."""
    collect_given_up(context)
    visible = (
        letter if caller.may("admin", letter.cluster) else letter.model_copy(update={"body": ""})
        for letter in dead_letters(context)
        if caller.may("viewer", letter.cluster)
    )
    return pager.page(
        (letter for letter in visible if cluster in (None, letter.cluster) and queue in (None, letter.queue)),
        lambda letter: f"{rows.time_key(letter.time)} {letter.id}",
    )


@router.post("/dead-letters/replay", openapi_extra=changes("operator", "replay dead letters"))
def replay_dead_letters(request: Request, context: TheContext, caller: TheCaller, body: views.Chosen) -> views.Settled:
    request.state.cluster = _require_for_each(context, caller, "operator", body.names)
    return replay(context, body.names)


@router.post("/dead-letters/delete", openapi_extra=changes("admin", "delete dead letters"))
def delete_dead_letters(request: Request, context: TheContext, caller: TheCaller, body: views.Chosen) -> views.Settled:
    request.state.cluster = _require_for_each(context, caller, "admin", body.names)
    return discard(context, body.names)


def _require_for_each(context: Context, caller: Caller, role: Role, ids: Sequence[str]) -> str | None:
    """Returns the letters' cluster, if they share one."""
    chosen = set(ids)
    clusters = {letter.cluster for letter in dead_letters(context) if letter.id in chosen}
    for cluster in clusters:
        require(caller, role, cluster)
    return clusters.pop() if len(clusters) == 1 else None
