"""What `decide` asks for, to be done once its rows are committed."""

from dataclasses import dataclass
from datetime import datetime

from nodetide.model.messages.replies import Order
from nodetide.model.records.nodes import Machine
from nodetide.model.records.scale_sets import ScaleSet


@dataclass(frozen=True)
class Create:
    machine: Machine
    # No call may start after this.
    lease: datetime


@dataclass(frozen=True)
class CreateSet:
    scale_set: ScaleSet
    lease: datetime


@dataclass(frozen=True)
class Delete:
    machine: Machine


@dataclass(frozen=True)
class Tell:
    order: Order


@dataclass(frozen=True)
class AskForSnapshot:
    """The head has something to do. It learns what from the answer to its next snapshot."""


@dataclass(frozen=True)
class Restart:
    """The node is wanted, and the machine that it had cannot serve."""

    node: str
    at: datetime


Action = Create | CreateSet | Delete | Tell | AskForSnapshot | Restart
