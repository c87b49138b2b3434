"""What `decide` can be told about a launch in bulk."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from nodetide.core.facts import Answer, Fact
from nodetide.model.reasons import Reason
from nodetide.model.records.scale_sets import Batch


@dataclass(frozen=True, kw_only=True)
class SetFact(Fact):
    name: str

    @property
    def scale_set(self) -> str:
        return self.name


@dataclass(frozen=True, kw_only=True)
class Gathered(SetFact):
    """These nodes' machines are to take instance slots. After the last of them, the call is made."""

    batch: Batch
    is_first: bool
    is_last: bool


@dataclass(frozen=True, kw_only=True)
class SetAnswered(SetFact):
    lease: datetime
    answer: Answer
    operation: str | None = None


@dataclass(frozen=True, kw_only=True)
class SetDelayed(SetFact):
    """These nodes' machines wait, since Azure put the call off or gave no clear answer."""

    reason: Reason


@dataclass(frozen=True, kw_only=True)
class Listed(SetFact):
    """Azure lists these instances, which are not bound to a machine yet."""

    # The name and the id of an instance, for each machine.
    instances: Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class SetObservation:
    asked_at: datetime
    status: Literal["absent", "creating", "ended", "deleting"]
    capacity: int = 0
    error: Reason | None = None


@dataclass(frozen=True, kw_only=True)
class SetInspected(SetFact):
    observation: SetObservation | None
    # When the list was asked for whose instances have all been offered an instance slot.
    listed_at: datetime | None
    # A machine still wants an instance.
    is_wanted: bool


@dataclass(frozen=True, kw_only=True)
class LeftWithoutInstance(SetFact):
    """The set is closed, and these nodes' machines have no instance."""


@dataclass(frozen=True, kw_only=True)
class SetEmptied(SetFact):
    """No machine is left in the set."""


@dataclass(frozen=True, kw_only=True)
class SetDeletionRefused(SetFact):
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class SetsAudited(Fact):
    alarm: Reason | None


@dataclass(frozen=True, kw_only=True)
class SetStayedSilent(Fact):
    """No VM of a set was ever heard from. Unlike single VMs, they have no default outbound access."""

    pool: str
