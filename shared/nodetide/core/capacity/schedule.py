"""A pool's `min` by the clock."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from nodetide.model.config.cluster import Pool
from nodetide.model.config.schedule import ScheduleEntry

# Entries that follow each other without a break may never change anything.
_MOST_STEPS = 1500


class MinChange(NamedTuple):
    at: datetime
    min: int


def min_at(pool: Pool, now: datetime) -> int:
    return _standing(pool.min, tuple(pool.schedule), now.replace(microsecond=0))[0] if pool.schedule else pool.min


def next_min(pool: Pool, now: datetime) -> MinChange | None:
    return _next_change(pool.min, tuple(pool.schedule), now.replace(microsecond=0)) if pool.schedule else None


def _next_change(base: int, schedule: tuple[ScheduleEntry, ...], now: datetime) -> MinChange | None:
    present = _standing(base, schedule, now)[0]
    return next((step for step in islice(_steps(base, schedule, now), _MOST_STEPS) if step.min != present), None)


def _steps(base: int, schedule: tuple[ScheduleEntry, ...], now: datetime) -> Iterator[MinChange]:
    at = _standing(base, schedule, now)[1]
    while at:
        least, following = _standing(base, schedule, at)
        yield MinChange(at, least)
        at = following


@lru_cache(4096)
def _standing(base: int, schedule: tuple[ScheduleEntry, ...], now: datetime) -> tuple[int, datetime | None]:
    """The `min` in force, and the first time at which it may differ."""
    starts = [(entry, start) for entry in schedule if (start := entry.first_start_after(now - entry.duration))]
    least = max([base, *(entry.min for entry, start in starts if start <= now)])
    ends = [start + entry.duration for entry, start in starts if start <= now and entry.min == least > base]
    rises = [start for entry, start in starts if entry.min > least]
    return least, min([*rises, *([max(ends)] if ends else [])], default=None)
