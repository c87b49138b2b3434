"""What Table storage holds. A released format must open in every later release: see `rows`."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

from nodetide.model.api.callers import Signature
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.hostlist import Hosts
from nodetide.model.messages.events import Definition, OutOfService
from nodetide.model.messages.terms import Terms
from nodetide.model.reasons import Reason, Unmet


class SizeFacts(BaseModel):
    """One size, as Azure's catalogue describes it."""

    name: str
    vcpus: int
    threads_per_core: int
    memory_gib: float
    # Sizes of one family share a quota.
    family: str = ""
    # Only where it differs: a constrained size counts against quota with all the vCPUs that it is named for.
    quota_vcpus: int | None = None
    gpus: int = 0
    most_data_disks: int | None = None
    # What the catalogue says that it cannot do, in the words of `core.fitness`.
    lacks: list[str] = []

    @property
    def usable_memory_mib(self) -> int:
        """What a scheduler may count on."""
        return self.memory_mib_less(0.05)

    def memory_mib_less(self, share: float) -> int:
        """A node reports less than the catalogue says: at least 1 GiB, unless it is tiny."""
        total = self.memory_gib * 1024
        return int(max(total - max(total * share, 1024), total / 2))


class Cluster(BaseModel):
    spec: ClusterSpec
    # Keys derive from this, so a deleted cluster's head cannot speak for a new cluster of the same name.
    uid: str
    revision: int
    sizes: dict[str, SizeFacts]
    deleting: bool = False
    # Who applied this revision's file, and when.
    applied: Signature | None = None
    # How often the head's key was rotated, and until when the one before still counts.
    key_number: int = 0
    old_key_until: datetime | None = None


class Room(BaseModel):
    """What a machine counts against the limits. Cost is in millionths per hour, so that sums are exact."""

    model_config = ConfigDict(frozen=True)

    cores: int = 0
    cost: int = 0

    def __add__(self, other: "Room") -> "Room":
        return Room(cores=self.cores + other.cores, cost=self.cost + other.cost)

    def __sub__(self, other: "Room") -> "Room":
        return self + other * -1

    def __mul__(self, count: int) -> "Room":
        return Room(cores=self.cores * count, cost=self.cost * count)


class Offering(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: str
    zone: str | None
    priority: Literal["regular", "spot"]
    max_spot_price: float | None = None
    room: Room
    # What it counts against the pool's max.
    slots: int = 1


class Scope(BaseModel):
    """The offerings that an error rules out. A field that is None matches all."""

    model_config = ConfigDict(frozen=True)

    # Subscription and location, for what is short there. A pool, for what is wrong with its settings.
    region: str | None = None
    pool: str | None = None
    size: str | None = None
    family: str | None = None
    zone: str | None = None
    priority: Literal["regular", "spot"] | None = None
    above_cores: int = 0


class SetAside(BaseModel):
    """After `until`, one machine at a time may probe the scope. The first that succeeds ends this."""

    scope: Scope
    reason: Reason
    failed_at: datetime
    until: datetime
    probe: str | None = None
    probe_until: datetime | None = None


class Grant(BaseModel):
    """Room promised to nodes whose machines are not planned yet."""

    request: str
    pool: str
    offering: Offering
    nodes: Hosts


class Losses(BaseModel):
    """Nodes whose lent machines went within one minute, and have not been returned."""

    at: datetime
    nodes: Hosts


class VmCount(BaseModel):
    """Machines that are not gone, and those of them not yet ready, not yet created, ever created, or being deleted."""

    machines: int = 0
    starting: int = 0
    launching: int = 0
    created: int = 0
    deleting: int = 0


class Quota(BaseModel):
    """In vCPUs."""

    region: str
    name: str
    limit: int
    # In use when it was read, and how much of that by VMs that are not this cluster's.
    used: int = 0
    others: int = 0
    read_at: datetime


class PoolLedger(BaseModel):
    # Nodes that have a machine which is not yet being deleted, and those of them that are draining or kept.
    occupied: Hosts = set()
    draining: Hosts = set()
    # The slots of those nodes beyond one each, so that a pool without slots has none to count.
    extra_slots: int = 0
    extra_draining: int = 0
    # By size and priority, with a space between.
    vms: dict[str, VmCount] = {}
    # Lent nodes take their names in turn, so that a name stays unused for as long as it can.
    last_number: int = 0
    losses: list[Losses] = []
    no_top_up_before: datetime | None = None
    # Of the machines planned since the pool was last known to boot.
    boot_failures: int = 0
    booted_at: datetime | None = None
    # The alarm, while so many nodes are ill that none is replaced.
    outbreak: Reason | None = None
    outbreak_ended_at: datetime | None = None
    # When the last few ill machines left service.
    given_up_ill: list[datetime] = []
    # How often outdated machines were chosen for replacement.
    renewal_round: int = 0
    renewed_at: datetime | None = None
    # Nodes that gave an outdated machine up, and have had no new one since.
    unreplaced: Hosts = set()
    # A launch in bulk has failed where single calls may not.
    no_bulk_before: datetime | None = None
    no_bulk_reason: Reason | None = None
    # Until then a few machines wait for others, so that a trickle of requests does not use up a region's sets.
    no_small_set_before: datetime | None = None

    @property
    def in_service(self) -> int:
        """In slots, where the pool has them."""
        return len(self.occupied - self.draining) + self.extra_slots - self.extra_draining


class Shortfall(BaseModel):
    """A request that ended with fewer nodes than it asked for."""

    request: str
    at: datetime
    reason: Reason


class Ledger(BaseModel):
    # Follows the cluster's, so that an admission under outdated limits cannot commit.
    revision: int = 0
    # Room of all machines that are not gone, and the part of it that is being deleted.
    held: Room = Room()
    leaving: Room = Room()
    pools: dict[str, PoolLedger] = {}
    grants: list[Grant] = []
    set_aside: list[SetAside] = []
    quotas: list[Quota] = []
    # Why no machine may start. It is here so that no admission can miss it.
    pause: Reason | None = None
    # The last of each cause, for a few causes.
    shortfalls: list[Shortfall] = []
    # The alarm, while a scale set outlives its machines.
    stuck_set: Reason | None = None


class MachineState(StrEnum):
    PLANNED = "planned"
    LAUNCHING = "launching"
    BOOTING = "booting"
    READY = "ready"
    DRAINING = "draining"
    KEPT = "kept"
    DELETING = "deleting"
    GONE = "gone"


class Illness(BaseModel):
    since: datetime
    # Of the event that reported it, by the sender's clock. None if the agent did.
    event_time: datetime | None = None
    # Both did.
    also_by_agent: bool = False


class Machine(BaseModel):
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
    # It is `ready` on record, so that its daemon may start, and is shown as booting until the scheduler has seen that.
    awaits_registration: bool = False
    # An ill machine stays `ready` on record until it is given up, and takes no new job.
    illness: Illness | None = None
    healthy_as_of: datetime | None = None
    # A digest of each key of the cluster file that it was made from.
    recipe: dict[str, str] | None = None
    # Keys that had ruled its offering out before it got its recipe.
    excused: list[str] = []
    terms: Terms = Terms()
    # A scheduler may give it jobs unknown to us, so it stays until that scheduler returns it.
    lent: bool = False
    # When Azure has said that it will take or restart the VM.
    reclaim_at: datetime | None = None
    # Its time with jobs: the stretch under way, the last that ended, and the sum of all that ended.
    busy_since: datetime | None = None
    last_busy: tuple[datetime, datetime] | None = None
    busy_seconds: float = 0
    # The W3C traceparent of the last step towards it.
    trace: str | None = None
    # In a launch in bulk, Azure names the VM. These two are known once it has listed one for this machine.
    scale_set: str | None = None
    instance: str | None = None
    instance_id: str | None = None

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


class Node(BaseModel):
    """A name that the scheduler knows, with its machines. One ETag guards them all."""

    name: str
    pool: str
    wanted: bool = False
    # The times of the newest events that set `wanted` and `busy`.
    as_of: datetime | None = None
    busy: bool = False
    busy_as_of: datetime | None = None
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

    @property
    def machine(self) -> Machine | None:
        """The one that is not on its way out."""
        return next((machine for machine in self.machines if not machine.is_leaving), None)

    def machine_named(self, vm: str) -> Machine | None:
        return next((machine for machine in self.machines if machine.vm == vm), None)


RequestState = Literal["running", "complete", "partial", "failed", "cancelled"]
# `min` keeps a pool's minimum up. `repair` makes up for an event that came late or never.
Origin = Literal["event", "admin", "min", "repair"]


class Portion(BaseModel):
    """The nodes of one size in a request's mix."""

    size: str
    slots: int
    nodes: Hosts


class Request(BaseModel):
    key: str
    id: str
    origin: Origin
    # Set when we chose the nodes.
    pool: str | None
    asked: int
    all_or_nothing: bool
    asked_at: datetime
    created_at: datetime
    deadline: datetime
    state: RequestState = "running"
    finished_at: datetime | None = None
    # A node moves from `queued` to `starting` to `ready`, or to `dropped`.
    queued: Hosts = set()
    starting: Hosts = set()
    ready: Hosts = set()
    dropped: Hosts = set()
    # Set once the request can no longer have all its nodes and wants none.
    undoing: bool = False
    reason: Reason | None = None
    terms: Terms = Terms()
    environment: dict[str, str] = {}
    portions: list[Portion] = []
    cancelled: bool = False
    trace: str | None = None

    @property
    def ready_count(self) -> int:
        """In slots, if it asked for those."""
        return len(self.ready) + sum((part.slots - 1) * len(part.nodes & self.ready) for part in self.portions)

    @property
    def open_nodes(self) -> set[str]:
        return self.queued | self.starting | (self.ready if self.undoing else set())


class Head(BaseModel):
    """The head node's latest snapshot, as far as decisions need it."""

    snapshot_time: datetime
    heard_at: datetime
    # Our clock less the head's, from the snapshot that came quickest.
    clock_offset: float = 0
    addressed: Hosts = set()
    unavailable: Hosts = set()
    definitions: dict[str, Definition] = {}
    unmet: list[Unmet] = []
    out_of_service: list[OutOfService] = []


class NextPass(BaseModel):
    due_at: datetime
    is_focused: bool = False


class Orphans(BaseModel):
    """VMs that carry our tags and have no record."""

    vms: list[str]


class Budget(BaseModel):
    """Our count of what is left in Azure's token buckets, for one kind of call in one subscription."""

    tokens: list[float]
    counted_at: datetime
    paused_until: datetime | None = None


class SealedFiles(BaseModel):
    """The content of a cluster's `files`, as a Fernet token."""

    token: str


class Log(BaseModel):
    node: str
    vm: str
    time: datetime
    source: Literal["agent", "console"]
    # The one that failed, if any did.
    step: str | None
    text: str


class DeadLetter(BaseModel):
    id: str
    time: datetime
    queue: str
    cluster: str | None
    cause: str
    size: int
    body: str
