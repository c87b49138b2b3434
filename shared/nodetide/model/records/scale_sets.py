"""The record of one launch in bulk."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Budget, Offering
from nodetide.model.records.nodes import Machine


class Batch(BaseModel):
    """What machines must share to be launched by one call."""

    pool: str
    subscription: str
    resource_group: str
    offering: Offering
    tags: dict[str, str]

    @classmethod
    def of(cls, machine: Machine) -> "Batch":
        shared = {name: getattr(machine, name) for name in ("pool", "subscription", "resource_group", "offering")}
        return cls(**shared, tags=machine.terms.tags)


class ScaleSet(BaseModel):
    """
    Created once, under a name that is never used again, and never resized.

    gathering: machines are taking instance slots.
    calling:   a call may have created it.
    filling:   it exists, and its instances are bound to machines as Azure lists them.
    closed:    no further instance is bound.
    """

    name: str
    batch: Batch
    gathered_at: datetime | None = None
    state: Literal["gathering", "calling", "filling", "closed"] = "gathering"
    # The instance slots, by `vm`. Each counts against the limits until it has an instance or the set is closed.
    seats: list[str] = []
    # Fewer than the instance slots, where a quota allows no more.
    capacity: int = 0
    # The machine of each instance, by the instance's name.
    instances: dict[str, str] = {}
    recipe: dict[str, str] | None = None
    # As a machine's.
    open_leases: list[datetime] = []
    no_call_before: datetime
    landed_at: datetime | None = None
    # Where Azure tells how the creation ended, and when we first knew that it had.
    operation: str | None = None
    ended_at: datetime | None = None
    # Why an instance slot stays empty. Without one, its machine is launched again.
    reason: Reason | None = None
    # When its last machine was found gone, and why Azure will not delete it.
    emptied_at: datetime | None = None
    deletion_refusal: Reason | None = None
    # Our count of this set's own bucket of writes.
    writes: Budget | None = None
    trace: str | None = None
