"""A node's row, with its machines."""

from datetime import datetime
from enum import StrEnum
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, field_validator

from nodetide.model.messages.terms import Terms
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Offering


class MachineState(StrEnum):
    PLANNED = "planned"
    LAUNCHING = "launching"
    BOOTING = "booting"
    READY = "ready"
    DRAINING = "draining"
    KEPT = "kept"
    DELETING = "deleting"
    GONE = "gone"


class _HeldInThousands(BaseModel):
    def model_post_init(self, context: object) -> None:
        # Which fields were given is of no use here, and would take a third of a scan's memory.
        self.model_fields_set.clear()


class HealthFailure(BaseModel):
    since: datetime
    # Of the event that reported it, by the sender's clock. None if the agent did.
    event_time: datetime | None = None
    # Both did.
    also_by_agent: bool = False


class Machine(_HeldInThousands):
    """One attempt at one VM, under a name that is never used again."""

    vm: str
    node: str
    pool: str
    request: str
    subscription: str
    resource_group: str
    offering: Offering
    state: MachineState
    # When it first entered each state.
    timeline: dict[MachineState, datetime]
    # The time of the event that asked for it, by the sender's clock.
    asked_at: datetime
    boot_deadline: datetime
    # When each lease ends whose creation call has no known outcome.
    open_leases: list[datetime] = []
    # When we first knew that the VM exists.
    landed_at: datetime | None = None
    no_call_before: datetime | None = None
    enrolled_at: datetime | None = None
    credential_digest: str | None = None
    address: str | None = None
    reason: Reason | None = None
    deletion_refusal: Reason | None = None
    # When the node began to try offerings. This may be a later one.
    sought_since: datetime | None = None
    kept_until: datetime | None = None
    # No job can reach this kept machine: its daemon never started, or the scheduler has powered the node down.
    closed: bool = False
    host_key: str | None = None
    # Its agent takes introductions from other nodes.
    listens: bool = False
    # It has the cluster's public key, and so needs no seal that was made for it alone.
    checks_signatures: bool = False
    # It is `ready` on record, so that its daemon may start, and is shown as booting until the scheduler has seen that.
    awaits_registration: bool = False
    # An unhealthy machine stays `ready` on record until it is given up, and takes no new job.
    illness: HealthFailure | None = None
    healthy_as_of: datetime | None = None
    # A digest of each key of the cluster file that it was made from.
    recipe: dict[str, str] | None = None
    # Keys that had ruled its offering out before it got its hashes.
    excused: list[str] = []
    terms: Terms = Terms()
    # A scheduler may give it jobs unknown to us, so it stays until that scheduler returns it.
    lent: bool = False
    # When Azure has said that it will take or restart the VM.
    reclaim_at: datetime | None = None
    # Its time with jobs: the stretch under way, the last that ended, those just before, and the sum of all past ones.
    busy_since: datetime | None = None
    last_busy: tuple[datetime, datetime] | None = None
    earlier_busy: list[tuple[datetime, datetime]] = []
    busy_seconds: float = 0
    # The W3C traceparent of the last step towards it.
    trace: str | None = None
    # In a launch in bulk, Azure names the VM. These two are known once it has listed one for this machine.
    scale_set: str | None = None
    instance: str | None = None
    instance_id: str | None = None
    # When Azure answered 404 for its VM, until a second read confirms or corrects that.
    missing_since: datetime | None = None
    # The second read confirmed it.
    has_vanished: bool = False
    # Its VM has lost the cluster's tags, so we may not delete it.
    is_untagged: bool = False
    # Its record was restored then. It may have a job until its scheduler says something newer.
    unconfirmed_since: datetime | None = None
    # It is due to go, and waits for events that might say that it has a job.
    held_since: datetime | None = None
    # It is ready, and a reconcile is yet to tell the ledger. In a burst, agents would all conflict over that row.
    counts_as_starting: bool = False

    @field_validator("offering", "terms")
    @staticmethod
    @lru_cache(256)
    def _shared(value: BaseModel) -> BaseModel:
        """Thousands of machines have the same."""
        return value

    @property
    def name_in_azure(self) -> str:
        return self.instance or self.vm

    @property
    def awaits_instance(self) -> bool:
        return self.scale_set is not None and self.instance is None

    @property
    def planned_at(self) -> datetime:
        return self.timeline[MachineState.PLANNED]

    @property
    def is_starting(self) -> bool:
        return self.state in (MachineState.PLANNED, MachineState.LAUNCHING, MachineState.BOOTING)

    @property
    def is_on_its_way(self) -> bool:
        return self.is_starting or (self.state is MachineState.READY and self.awaits_registration)

    @property
    def is_leaving(self) -> bool:
        return self.state in (MachineState.DELETING, MachineState.GONE)


class Search(BaseModel):
    """A node's way through its pool's offerings. One that has failed `since` it began is not tried again."""

    request: str
    asked_at: datetime
    since: datetime
    terms: Terms = Terms()
    trace: str | None = None


class Loss(BaseModel):
    """A lent machine that went before it was returned."""

    vm: str
    at: datetime


class Arrival(BaseModel):
    """How an event reached its queue."""

    model_config = ConfigDict(frozen=True)

    # By Azure's clock, which ours follows. None where the transport has lost it.
    queued_at: datetime | None
    # The seconds by which the sender's clock was ahead then.
    lead: float = 0


class IgnoredEvent(BaseModel):
    at: datetime
    # Such as `busy` or `scale-down`.
    said: str
    # Its own time, and that of the event to which it lost.
    time: datetime
    lost_to: datetime


class Node(_HeldInThousands):
    """A name that the scheduler knows, with its machines. One ETag guards them all."""

    name: str
    pool: str
    wanted: bool = False
    # The times of the newest events that set `wanted` and `busy`.
    as_of: datetime | None = None
    busy: bool = False
    busy_as_of: datetime | None = None
    busy_arrival: Arrival | None = None
    idle_since: datetime | None = None
    last_ready_at: datetime | None = None
    # We took its machine away or gave it none, and the scheduler has yet to power it down.
    lost: bool = False
    reason: Reason | None = None
    machines_planned: int = 0
    last_vm: str | None = None
    last_request: str | None = None
    unreturned: Loss | None = None
    machines: list[Machine] = []
    # Set while the node is between one offering and the next.
    search: Search | None = None
    # We gave its machine up, and will ask for the next one ourselves.
    awaits_successor: bool = False
    # Digests of the last few releases, and of the last few reports of busy or idle, which would crowd those out.
    applied: list[str] = []
    applied_reports: list[str] = []
    # The last few events that lost to a newer one.
    ignored: list[IgnoredEvent] = []
    # Follows the ledger's. A row that differs is from before the table was put back.
    restored_at: datetime | None = None

    @property
    def machine(self) -> Machine | None:
        """The one that is not on its way out."""
        return next((machine for machine in self.machines if not machine.is_leaving), None)

    def machine_named(self, vm: str) -> Machine | None:
        return next((machine for machine in self.machines if machine.vm == vm), None)
