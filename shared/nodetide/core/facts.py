"""What `decide` can be told. Telling it the same fact twice is harmless."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from nodetide.model.api.views import Enrolment, Report
from nodetide.model.hostlist import in_order
from nodetide.model.messages.events import NodeHealth
from nodetide.model.messages.terms import Terms
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Arrival, Machine
from nodetide.model.records.requests import Origin
from nodetide.model.records.rows import request_key

# A transaction holds 100 rows, and a fact may also change the ledger and move a request.
MAX_NODES_PER_FACT = 90


def batches(names: Iterable[str], size: int = MAX_NODES_PER_FACT) -> Iterator[list[str]]:
    ordered = in_order(names)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


@dataclass(frozen=True, kw_only=True)
class Fact:
    # The node rows that deciding needs.
    nodes: Sequence[str] = ()

    @property
    def request(self) -> str | None:
        """The key of the request that deciding needs."""
        return None

    @property
    def scale_set(self) -> str | None:
        """Likewise."""
        return None


@dataclass(frozen=True, kw_only=True)
class Heard(Fact):
    """What an event or a snapshot says of nodes."""

    # None for what an admin says, which is heard at once.
    arrival: Arrival | None = None
    # The same for each delivery of one event. A snapshot has none.
    digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Asked(Fact):
    """Someone wants these `names`, or `count` more nodes of a `pool`."""

    id: str
    at: datetime
    origin: Origin
    names: frozenset[str] = frozenset()
    pool: str | None = None
    count: int = 0
    all_or_nothing: bool = False
    terms: Terms = field(default_factory=Terms)
    environment: Mapping[str, str] = field(default_factory=dict)
    expires_at: datetime | None = None
    trace: str | None = None

    @property
    def request(self) -> str:
        return request_key(self.id)


@dataclass(frozen=True, kw_only=True)
class Cancelled(Fact):
    """An admin wants none of the nodes that the request still waits for."""

    id: str

    @property
    def request(self) -> str:
        return request_key(self.id)


@dataclass(frozen=True, kw_only=True)
class RequestDue(Fact):
    """It is time to take these nodes of a request as far as they can go."""

    key: str

    @property
    def request(self) -> str:
        return self.key


@dataclass(frozen=True, kw_only=True)
class Released(Heard):
    """The nodes are no longer wanted."""

    # None for an admin's command, which applies now whatever the head's clock says.
    at: datetime | None
    force: bool = False
    # The scheduler has closed the nodes, and no job is left on them.
    closed: bool = False
    reason: Reason | None = None


@dataclass(frozen=True, kw_only=True)
class Borrowed(Fact):
    """A scheduler is about to give these machines jobs."""

    vms: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Returned(Heard):
    """A scheduler is done with these machines, which it knows by their nodes' names or by their own."""

    at: datetime
    names: frozenset[str]
    vms: frozenset[str]
    closed: bool


@dataclass(frozen=True, kw_only=True)
class Surplus(Fact):
    """Without these nodes, their pools would be within their max."""


@dataclass(frozen=True, kw_only=True)
class Activity(Heard):
    at: datetime
    busy: bool


@dataclass(frozen=True, kw_only=True)
class HeadHeard(Fact):
    at: datetime
    snapshot: NodeHealth


@dataclass(frozen=True, kw_only=True)
class Serving(Fact):
    """The scheduler shows these nodes as up, which is the proof that their image works."""

    vms: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Unregistered(Fact):
    """The scheduler has not accepted the daemons of these machines in time, or has refused them."""

    reasons: Mapping[str, Reason]


@dataclass(frozen=True)
class QuotaUsage:
    title: str
    limit: int
    used: int


@dataclass(frozen=True, kw_only=True)
class QuotasRead(Fact):
    region: str
    asked_at: datetime
    # By their names in lower case.
    usages: Mapping[str, QuotaUsage]


@dataclass(frozen=True, kw_only=True)
class ReportedUnhealthy(Fact):
    """An event calls these nodes unhealthy."""

    at: datetime
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class Recovered(Fact):
    at: datetime


@dataclass(frozen=True, kw_only=True)
class MassFailureSeen(Fact):
    pool: str
    # None once it is over.
    alarm: Reason | None


@dataclass(frozen=True, kw_only=True)
class MarkedForReplacement(Fact):
    """These nodes have been unhealthy for long enough to know that it is their own machines' fault."""


@dataclass(frozen=True, kw_only=True)
class OutdatedChosen(Fact):
    """It is the turn of these outdated nodes."""

    pool: str
    round: int


@dataclass(frozen=True, kw_only=True)
class HashesMissing(Fact):
    """The cluster file is about to change, and these nodes' machines have no configuration hashes yet."""


@dataclass(frozen=True, kw_only=True)
class Kept(Fact):
    until: datetime


@dataclass(frozen=True, kw_only=True)
class Replaced(Fact):
    """An admin wants fresh machines in the place of these."""

    vms: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Paused(Fact):
    # None to resume.
    reason: Reason | None


@dataclass(frozen=True, kw_only=True)
class BudgetsCounted(Fact):
    """Against that revision of the cluster file."""

    revision: int
    # If a budget of the whole cluster is used up.
    reason: Reason | None


@dataclass(frozen=True, kw_only=True)
class Reset(Fact):
    """An admin has mended what kept the pool from starting machines."""

    pool: str


@dataclass(frozen=True, kw_only=True)
class Adopted(Fact):
    """An admin gives nodes the VMs that have their tags and no record."""

    # By node.
    machines: Mapping[str, Machine]
    assume_busy: bool = False


@dataclass(frozen=True, kw_only=True)
class Restored(Fact):
    """An admin restores a backup."""


@dataclass(frozen=True, kw_only=True)
class OrphansAdopted(Fact):
    """After a restore, all that could be adopted from a list of the VMs have been."""

    listed_at: datetime


@dataclass(frozen=True, kw_only=True)
class Repriced(Fact):
    """These nodes' machines count at other prices than the cluster file gives."""


@dataclass(frozen=True, kw_only=True)
class PricesCounted(Fact):
    """Every machine counts at the prices of this revision."""

    revision: int


@dataclass(frozen=True, kw_only=True)
class ReconcileBegan(Fact):
    """It changes nothing itself, but any decision notices that the table was put back."""


@dataclass(frozen=True, kw_only=True)
class ReconcileEnded(Fact):
    # Seconds. None if the timer starts the next.
    next_in: float | None


@dataclass(frozen=True, kw_only=True)
class RowsRead(Fact):
    """These rows could not be opened."""

    # Each one's cause, by its key.
    unreadable: Mapping[str, str]
    # Every row was read, so all the others are sound.
    is_scan: bool


@dataclass(frozen=True, kw_only=True)
class LaunchDue(Fact):
    """A worker is about to create VMs, and needs a lease on each."""


@dataclass(frozen=True)
class Answer:
    """
    What came of one creation call.

    accepted:  the VM exists.
    refused:   this call created nothing.
    later:     the call was throttled, or never made.
    ambiguous: the VM may exist.
    """

    outcome: Literal["accepted", "refused", "later", "ambiguous"]
    reason: Reason | None = None
    retry_after: float = 0
    trace: str | None = None


@dataclass(frozen=True, kw_only=True)
class LaunchAnswered(Fact):
    lease: datetime
    answers: Mapping[str, Answer]


@dataclass(frozen=True)
class Observation:
    """What Azure said of one VM. `absent` comes from a point read only: a list may miss a VM."""

    asked_at: datetime
    status: Literal["absent", "foreign", "creating", "present", "failed", "stopped", "deleting"]
    error: Reason | None = None


@dataclass(frozen=True, kw_only=True)
class Inspected(Fact):
    """A reconcile looked at these nodes: at their deadlines, and at what Azure said of their VMs."""

    observations: Mapping[str, Observation] = field(default_factory=dict)
    running_requests: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class DeletionRefused(Fact):
    reasons: Mapping[str, Reason]


@dataclass(frozen=True, kw_only=True)
class Archived(Fact):
    """These machines are in the history table."""

    vms: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class AgentEnrolled(Fact):
    vm: str
    enrolment: Enrolment


@dataclass(frozen=True, kw_only=True)
class AgentCalled(Fact):
    """An agent is about to be told how much time it has left."""


@dataclass(frozen=True, kw_only=True)
class AgentReported(Fact):
    vm: str
    report: Report
