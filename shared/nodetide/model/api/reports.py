"""What the API reports: cost, and machines of the past."""

from datetime import datetime

from pydantic import BaseModel

from nodetide.model.api.status import Amount
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.summary import Phase


class Spending(BaseModel):
    node_hours: dict[Phase, float]
    cost: dict[Phase, Amount]
    total_node_hours: float
    total_cost: Amount


class CostLine(Spending):
    """A field that the report is not split by is None."""

    cluster: str
    pool: str | None
    size: str | None
    priority: str | None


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
