"""How clusters stand now. `status` imports this, and none of the records: keep it light."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nodetide.model.reasons import Reason, Unmet
from nodetide.model.records.summary import Condition, Nodes

# The gravest first.
Topic = Literal[
    "stalled", "head-silent", "breaker", "outbreak", "capacity", "quota", "cost-limit", "orphans", "overdue",
    "dead-letters", "paused", "core-limit", "blocked", "nodes", "request",
]  # fmt: skip


class ClusterSummary(BaseModel):
    name: str
    scheduler: str
    revision: int
    pools: list[str]
    nodes: int
    deleting: bool
    paused: bool = False


class BackOffView(BaseModel):
    # In words, such as "Standard_D16ls_v5 in zone 1".
    what: str
    until: datetime
    reason: Reason


class Problem(BaseModel):
    topic: Topic
    pool: str | None = None
    # What `why` can tell more about.
    subject: str | None = None
    # Such as `account ml, per month`.
    budget: str | None = None
    reason: Reason


class Amount(BaseModel):
    """Money. Sums in different currencies are unknown."""

    # None if any part has no price.
    total: float | None
    # Of the parts that have one. None if no part has.
    at_least: float | None
    currency: str | None = None


class BudgetView(BaseModel):
    # With neither, it is the whole cluster's.
    account: str | None
    user: str | None
    per: Literal["day", "week", "month"]
    amount: float
    spent: float
    exhausted: bool
    resets_at: datetime
    currency: str

    @property
    def owner(self) -> str:
        return f"account {self.account}" if self.account else f"user {self.user}" if self.user else "the cluster"


class ScheduleView(BaseModel):
    """A pool's `min`, as its schedule has it."""

    min: int
    # None if no change is in sight.
    next_min: int | None
    next_at: datetime | None


class PoolView(BaseModel):
    name: str
    sizes: list[str]
    min: int
    max: int
    counts_slots: bool
    nodes: dict[Condition, Nodes]
    cost_per_hour: Amount
    # What a job that needs another node of this pool can expect.
    outlook: str
    breaker_is_open: bool
    schedule: ScheduleView | None = None


class Status(BaseModel):
    name: str
    scheduler: str
    problems: list[Problem]
    # What is under way, or worth knowing, and keeps no node from starting.
    notices: list[Reason] = []
    # The cluster's last revision that a Slurm head service has dealt with. An earlier release does not say.
    slurm_revision: int | None = None
    unmet: list[Unmet]
    pools: list[PoolView]
    set_aside: list[BackOffView]
    cost_per_hour: Amount
    budgets: list[BudgetView] = []
    max_hourly_cost: float | None
    # Against that, a spot machine counts at the most that it can cost.
    counted_cost: float
    paused: bool
    deleting: bool
    has_head: bool
    head_heard_at: datetime | None
    # When the nodes were counted, and the app's time now.
    counted_at: datetime
    now: datetime
