"""What the service must still know after a restart."""

from datetime import datetime
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from nodetide.head.state_file import StateFile
from nodetide.model.hostlist import Hosts
from nodetide.model.reasons import Reason


class Binding(BaseModel):
    vm: str
    planned_at: datetime


class Held(BaseModel):
    pool: str | None
    nodes: Hosts
    until: datetime
    cause: str
    reason: Reason | None = None


class Requeueable(BaseModel):
    """A --no-requeue job that Slurm may requeue for now."""

    number: str
    is_held_by_us: bool


class Deferred(BaseModel):
    """A job that a limit or a quota turned away."""

    since: datetime
    # What its comment says.
    cause: str
    # The nodes of each pool that it needs, by the partition in which it was turned away.
    needs: dict[str, dict[str, int]] = {}
    # Its own list, while it has only those that it has not tried.
    partitions: str | None = None
    # Its size and partitions, to notice when its user changes them.
    asked: tuple[str, str] | None = None
    # The start time that we gave it, and the earliest at which we let it go.
    until: datetime | None = None
    not_before: datetime | None = None
    is_let_go: bool = False


class Memory(BaseModel):
    # The newest machine that each node was given the address of.
    machines: dict[str, Binding] = {}
    # An admin's reason for each node that they drained. Slurm clears the drain when it suspends the node.
    drains: dict[str, str] = {}
    # Those of them that were last seen drained while they were off.
    drained_off: Hosts = set()
    # Nodes whose address leads nowhere until they are powered down.
    parked: Hosts = set()
    holds: list[Held] = []
    # The snapshot that those holds answer.
    holds_basis: datetime | None = None
    # Jobs that we requeued and that may start again at once, each with the time of that.
    requeued: dict[str, datetime] = {}
    requeueable: dict[str, Requeueable] = {}
    deferred: dict[str, Deferred] = {}
    # How long each pool's last nodes took to start.
    boot_seconds: dict[str, list[int]] = {}

    def jobs(self) -> set[str]:
        return {*self.requeued, *self.requeueable, *self.deferred}


class Keeper(Protocol):
    memory: Memory

    def save(self) -> None: ...


class MemoryFile(StateFile[Memory]):
    def __init__(self, path: Path) -> None:
        super().__init__(path, Memory)
