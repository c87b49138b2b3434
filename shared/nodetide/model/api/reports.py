"""What the API reports: cost, and machines of the past."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nodetide.model.api.status import Amount
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.summary import Phase

# What a line's time went to. `unused` is the rest of a node that had a job.
Use = Literal["jobs", "booting", "idle", "unused", "unknown"]


class Spending(BaseModel):
    node_hours: dict[Phase, float]
    cost: dict[Phase, Amount]
    total_node_hours: float
    total_cost: Amount


class SizeCost(BaseModel):
    size: str
    priority: str
    node_hours: float
    cost: Amount


class Evicted(BaseModel):
    """Runs that an eviction ended in the period, with all the time that they had had."""

    runs: int
    node_hours: float
    cost: Amount


class CostLine(Spending):
    """A field that the report is not split by is None."""

    cluster: str
    pool: str | None
    size: str | None
    priority: str | None
    # The rest belongs to a report by job, user or account. These three are None for time that no job used.
    job: str | None = None
    user: str | None = None
    account: str | None = None
    use: Use | None = None
    sizes: list[SizeCost] = []
    evicted: Evicted | None = None


class CostReport(Spending):
    since: datetime
    until: datetime
    lines: list[CostLine]


class UsageSeries(BaseModel):
    """Means over each step."""

    step_seconds: int
    times: list[datetime]
    nodes: dict[Phase, list[float]]
    # Of the machines that have a price. None where none of them has.
    cost_per_hour: dict[Phase, list[float | None]]
    # Those that the cost leaves out.
    unpriced_nodes: list[float]
    currency: str | None = None


class HistoryEntry(BaseModel):
    """One machine."""

    cluster: str
    node: str
    vm: str
    pool: str
    size: str
    priority: str
    zone: str | None
    state: MachineState
    planned_at: datetime
    ready_at: datetime | None
    gone_at: datetime | None
    seconds: dict[Phase, float]
    reason: Reason | None
