"""The node time that jobs have used, and what counts against the budgets."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

# By the hour of the day, in UTC.
Hourly = dict[int, float]
# A pool, a size and a priority.
Kind = tuple[str, str, str]


class Charge(NamedTuple):
    """A day has thousands, so each is stored as a list."""

    # Empty in the rows by user and account.
    job: str
    user: str
    account: str
    kind: Kind
    # Of a whole node.
    seconds: Hourly
    # The runs that an eviction ended in each hour, and all the time that they had had.
    evicted_runs: Hourly
    evicted_seconds: Hourly


class Occupancy(NamedTuple):
    """The time in which machines had any job."""

    kind: Kind
    seconds: Hourly
    # Of those, the ones outside the day's `complete` times.
    incomplete_seconds: Hourly


class JobDay(BaseModel):
    """A day may have several of these, which add up. Times are Unix times."""

    start: int
    # The times of which every job is known.
    complete: list[tuple[int, int]] = []
    occupancy: list[Occupancy] = []
    charges: list[Charge] = []


class JobMeter(BaseModel):
    """How far the head service has reported. One ETag sees that nothing is counted twice."""

    began: int
    # Of the last report. Its further parts count from `since` too.
    since: int
    until: int
    part: int
    # What has no rows of its own yet, and how often that has been moved to such rows.
    recent: JobDay
    filings: int = 0


class Spent(BaseModel):
    period_start: datetime
    total: float
    # The part of it before `settled_until`, which need not be read again.
    settled: float


class BudgetSpending(BaseModel):
    # The cluster's. A new file may give the past a price.
    uid: str
    revision: int
    settled_until: datetime
    # By each budget's key.
    spent: dict[str, Spent]
