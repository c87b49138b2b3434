"""The answer of `why`, which imports this and little else: keep it light."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nodetide.model.api.status import BackOffView
from nodetide.model.reasons import Reason
from nodetide.model.records.logs import Log
from nodetide.model.records.nodes import MachineState


class Moment(BaseModel):
    time: datetime
    what: str
    # In a node's timeline, the one that it is about.
    vm: str | None = None


class Attempt(BaseModel):
    """One machine, and so one offering that was tried."""

    node: str
    vm: str
    size: str
    zone: str | None
    priority: str
    state: MachineState
    reason: Reason | None


class Why(BaseModel):
    subject: str
    about: Literal["node", "request", "job"]
    state: str
    timeline: list[Moment]
    tried: list[Attempt]
    set_aside: list[BackOffView]
    reason: Reason | None
    # Of the last machine that failed.
    log: Log | None = None
    busy: bool = False
    # Of a job: Slurm's own word, such as Resources.
    scheduler_reason: str | None = None
