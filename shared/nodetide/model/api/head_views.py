"""What the HTTP API tells a head node. Scripts import this: keep it light."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from nodetide.model.config.values import Scheduler
from nodetide.model.hostlist_syntax import MAX_HOSTS
from nodetide.model.reasons import Reason


class HeadIdentity(BaseModel):
    """All that a head node needs to know of its cluster."""

    scheduler: Scheduler
    key: str = Field(repr=False)
    key_number: int = 0


class HostView(BaseModel):
    # The full name first, if there is one, and the node's own last.
    names: list[str]
    address: str
    host_key: str | None
    since: float


class SizeOffer(BaseModel):
    name: str
    # 1 in a pool without slots.
    slots: int
    vcpus: int
    cores: int
    # What a node reports, which is less than the catalogue says.
    memory_mib: int
    gpus: int
    # In millionths per hour, as it counts against the limit.
    cost: int
    # Of the pool's new slots, under a strategy that spreads them.
    share: float
    obstacle: Reason | None
    # Admitted, and without a machine yet.
    granted: int


class PoolOffer(BaseModel):
    name: str
    has_slots: bool
    min: int
    max: int
    # What `max` still allows.
    free: int
    idle_seconds: float
    boot_seconds: float
    attributes: dict[str, bool | int | float | str]
    queue: str | None
    host_group: str | None
    # Best first.
    sizes: list[SizeOffer]


class Allowance(BaseModel):
    """None where there is no limit."""

    cores: int | None
    cost: int | None


class MachineView(BaseModel):
    node: str
    # The node's full name, if it has one.
    host: str
    vm: str
    pool: str
    size: str
    slots: int
    phase: Literal["starting", "ready", "ill", "draining", "kept", "leaving", "gone"]
    lent: bool
    was_ready: bool = True
    address: str | None
    asked_at: datetime
    planned_at: datetime
    reason: Reason | None


class Overview(BaseModel):
    pools: list[PoolOffer]
    # Also those that have left the file.
    known_pools: list[str]
    limits: Allowance
    left: Allowance
    machines: list[MachineView]
    # The cluster's. An earlier release does not say.
    revision: int | None = None


class Planned(BaseModel):
    size: str
    zone: str | None
    priority: str
    count: int
    slots: int


class Progress(BaseModel):
    id: str
    state: Literal["running", "complete", "partial", "failed", "cancelled"]
    asked: int
    ready: int
    reason: Reason | None
    tags: dict[str, str] = {}
    plan: list[Planned] = []
    machines: list[MachineView] = []


class Polled(BaseModel):
    # Messages of any cluster.
    handled: int
    # In seconds. None if the cluster has no reconcile coming soon.
    again_in: float | None


class Names(BaseModel):
    """Of requests, or of VMs."""

    names: list[Annotated[str, Field(max_length=256)]] = Field(max_length=MAX_HOSTS)


class Holding(BaseModel):
    """A machine that the scheduler believes it has."""

    node: str = Field(max_length=64)
    vm: str | None = Field(None, max_length=64)


class Holdings(BaseModel):
    machines: list[Holding] = Field(max_length=MAX_HOSTS)


class Recall(BaseModel):
    """A machine that the scheduler is to return."""

    node: str
    host: str
    vm: str | None
    seconds_left: int
    is_lost: bool
    reason: Reason | None
