"""What a scan found, and the node time that it metered. Reports read these rows, and no node's own."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel

from nodetide.model.config.values import DEFAULT_CURRENCY
from nodetide.model.reasons import Reason

# What an admin wants to know of a node at a glance.
Condition = Literal["waiting", "booting", "busy", "idle", "unhealthy", "draining", "kept", "deleting"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
# What a machine's time is spent on.
Phase = Literal["booting", "busy", "idle"]
PHASES: tuple[Phase, ...] = get_args(Phase)


class Tariff(BaseModel):
    pool: str
    size: str
    priority: str
    # Per hour. None if the cluster file gave none.
    price: float | None


class Billed(Tariff):
    machines: int
    # Of those.
    deleting: int = 0


class Usage(Tariff):
    # Machine seconds for each minute of the hour. A single figure holds for all sixty.
    seconds: dict[Phase, list[float]]


class Hour(BaseModel):
    start: datetime
    usage: list[Usage] = []


class Nodes(BaseModel):
    count: int
    # A host list. It stays folded, since most readers only pass it on.
    names: str


class Trouble(BaseModel):
    """Nodes that share a cause."""

    nodes: Nodes
    reason: Reason


class Summary(BaseModel):
    # Of the cluster. This row outlives it.
    uid: str
    currency: str = DEFAULT_CURRENCY
    taken_at: datetime
    # Of nodes, with or without a machine.
    rows: int = 0
    pools: dict[str, dict[Condition, Nodes]]
    billed: list[Billed]
    # What has been metered without a price, with the first that the cluster file gave it afterwards.
    late_prices: list[Tariff] = []
    troubles: list[Trouble]
    alarms: list[Reason]
    # Node time is counted up to here. The hours before `hour` have rows of their own.
    metered_until: datetime
    hour: Hour
