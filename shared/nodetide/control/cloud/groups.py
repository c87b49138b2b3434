"""The resource groups that a cluster has used. Each is watched until nothing of the cluster can appear there."""

from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from nodetide.control.context import Context
from nodetide.control.ports import Conflict, Group, put_one
from nodetide.core.machines.leftovers import may_stop_watching
from nodetide.model.errors import OperationFailed
from nodetide.model.records import rows
from nodetide.model.records.history import WatchedGroup, WatchedGroups

# So that a quiet cluster seldom writes.
_PRECISION = timedelta(hours=1)
_ATTEMPTS = 10


def deleted_clusters(context: Context, present: Collection[str]) -> list[str]:
    """Those whose groups are still watched."""
    watched = {key.removeprefix(rows.GROUPS) for key in context.history.keys(rows.NO_CLUSTER, rows.GROUPS)}
    return sorted(watched.difference(present))


def watch_of(context: Context, cluster: str) -> WatchedGroups:
    return _read(context, cluster)[1]


def watched_groups(context: Context, cluster: str) -> set[Group]:
    return {Group(each.subscription, each.name) for each in watch_of(context, cluster).groups}


def note_groups(
    context: Context,
    cluster: str,
    in_use: Collection[Group] = (),
    empty: Collection[Group] = (),
    orphans: list[str] | None = None,
) -> None:
    """The row is in the history table, so that putting back the other one loses no group."""
    for attempt in range(_ATTEMPTS):
        (row, before), now = _read(context, cluster), context.runtime.now()
        known = {Group(each.subscription, each.name): each for each in before.groups}
        for group in in_use:
            if group not in known or now > known[group].used_at + _PRECISION:
                known[group] = WatchedGroup(subscription=group.subscription, name=group.name, used_at=now)
        kept = [
            known[group] for group in sorted(known) if not (group in empty and may_stop_watching(known[group], now))
        ]
        after = WatchedGroups(groups=kept, orphans=before.orphans if orphans is None else orphans)
        with suppress(Conflict):
            if row.etag and not kept:
                context.history.commit(rows.NO_CLUSTER, [], [row])
            elif kept and after != before:
                put_one(context.history, rows.NO_CLUSTER, row, after)
            return
        context.runtime.back_off(attempt)
    raise OperationFailed(f"The resource groups of {cluster} are too busy to change. Try again.")


def _read(context: Context, cluster: str) -> tuple[rows.Row, WatchedGroups]:
    key = rows.GROUPS + cluster
    row = context.history.read(rows.NO_CLUSTER, [key]).get(key)
    return row or rows.Row(key, ""), (row.open_if_sound(WatchedGroups) if row else None) or WatchedGroups()
