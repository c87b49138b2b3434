"""Throttling. Function instances share one row for each subscription and kind of call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nodetide.control.context import Plane
from nodetide.control.ports import Conflict, In
from nodetide.core.azure import rate_limits
from nodetide.core.azure.rate_limits import CallKind
from nodetide.model.records import rows
from nodetide.model.records.ledger import Budget

_ATTEMPTS = 10


def affordable(plane: Plane, kind: CallKind, items: Sequence[In], subscription_of: Callable[[In], str]) -> list[In]:
    """Takes a token for each item while they last. The others wait for a later pass."""
    allowed: list[In] = []
    for subscription in sorted(set(map(subscription_of, items))):
        theirs = [item for item in items if subscription_of(item) == subscription]
        allowed += theirs[: _change(plane, kind, subscription, partial(_spend, plane, kind, len(theirs)))]
    return allowed


def pause(plane: Plane, kind: CallKind, subscription: str, seconds: float) -> None:
    _change(
        plane, kind, subscription, lambda budget: (rate_limits.pause(budget, kind, seconds, plane.runtime.now()), 1)
    )


def _spend(plane: Plane, kind: CallKind, wanted: int, budget: Budget | None) -> tuple[Budget, int]:
    return rate_limits.spend(budget, kind, wanted, plane.runtime.now())


def _change(
    plane: Plane, kind: CallKind, subscription: str, step: Callable[[Budget | None], tuple[Budget, int]]
) -> int:
    key = f"{rows.BUDGETS}{subscription}|{kind}"
    # The row as this process last wrote it is mostly still current, and saves a read.
    row = plane.budget_rows.get(key)
    for attempt in range(_ATTEMPTS):
        if attempt or row is None:
            row = plane.store.read(rows.NO_CLUSTER, [key]).get(key)
        budget, count = step(row.open(Budget) if row else None)
        if not count:
            return 0
        changed = rows.Row(key, budget.model_dump_json(), etag=row.etag if row else None)
        try:
            plane.budget_rows[key] = replace(changed, etag=plane.store.commit(rows.NO_CLUSTER, [changed])[key])
            return count
        except Conflict:
            plane.runtime.back_off(attempt)
    return 0
