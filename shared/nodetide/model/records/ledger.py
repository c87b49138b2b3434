"""What counts against the limits and Azure's quotas, and the offerings that are backed off."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from nodetide.model.hostlist import FrozenHosts, Hosts
from nodetide.model.reasons import Reason


class Resources(BaseModel):
    """What a machine counts against the limits. Cost is in millionths per hour, so that sums are exact."""

    model_config = ConfigDict(frozen=True)

    cores: int = 0
    cost: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(cores=self.cores + other.cores, cost=self.cost + other.cost)

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, count: int) -> "Resources":
        return Resources(cores=self.cores * count, cost=self.cost * count)


class Offering(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: str
    zone: str | None
    priority: Literal["regular", "spot"]
    max_spot_price: float | None = None
    # Its resources. This and a few other fields keep the names under which they are stored.
    room: Resources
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


class BackOff(BaseModel):
    """After `until`, one machine at a time may probe the scope. The first that succeeds ends this."""

    scope: Scope
    reason: Reason
    failed_at: datetime
    until: datetime
    probe: str | None = None
    probe_until: datetime | None = None


class Reservation(BaseModel):
    """Capacity promised to nodes whose machines are not planned yet."""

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
    occupied: FrozenHosts = frozenset()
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
    # The alarm, while so many nodes are unhealthy that none is replaced.
    outbreak: Reason | None = None
    outbreak_ended_at: datetime | None = None
    # When the last few unhealthy machines left service.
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
        return len(self.occupied) - len(self.occupied & self.draining) + self.extra_slots - self.extra_draining


class Shortfall(BaseModel):
    """A request that ended with fewer nodes than it asked for."""

    request: str
    at: datetime
    reason: Reason


class Ledger(BaseModel):
    # Follows the cluster's, so that an admission under outdated limits cannot commit.
    revision: int = 0
    # Resources of all machines that are not gone, and the part of it that is being deleted.
    held: Resources = Resources()
    leaving: Resources = Resources()
    pools: dict[str, PoolLedger] = {}
    # Stored names, for the reservations and the back-offs.
    grants: list[Reservation] = []
    set_aside: list[BackOff] = []
    quotas: list[Quota] = []
    # Why no machine may start. These are here so that no admission can miss them.
    pause: Reason | None = None
    over_budget: Reason | None = None
    # The last of each cause, for a few causes.
    shortfalls: list[Shortfall] = []
    # The alarm, while a scale set outlives its machines.
    stuck_set: Reason | None = None
    # Nodes whose rows cannot be read, and the alarm while any row cannot.
    quarantined: Hosts = set()
    unreadable: Reason | None = None
    # A new cluster file has other prices, and `held` may still count the old ones.
    is_repricing: bool = False
    # The heartbeat: when the next reconcile is expected, and when nodetide was last back from a gap, or a long one.
    heartbeat_due: datetime | None = None
    back_at: datetime | None = None
    back_from_outage_at: datetime | None = None
    gaps_in_a_row: int = 0
    # The ETag of the row `canary`, and when that was last found to have been put back from a copy.
    canary: str | None = None
    restored_at: datetime | None = None
    # Set from a restore until the VMs that have no record have been adopted.
    adopting_since: datetime | None = None

    @property
    def nodes(self) -> int:
        return sum(len(pool.occupied) for pool in self.pools.values())

    @property
    def why_none_starts(self) -> Reason | None:
        return self.pause or self.over_budget

    def of_pool(self, name: str) -> PoolLedger:
        """For reading: a pool that has never had a node gets no entry by this."""
        return self.pools.get(name) or PoolLedger()


class Budget(BaseModel):
    """Our count of what is left in Azure's token buckets, for one kind of call in one subscription."""

    tokens: list[float]
    counted_at: datetime
    paused_until: datetime | None = None
