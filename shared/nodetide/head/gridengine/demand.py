"""Waiting jobs, the hosts that could run them, and the machines that could be had, in no scheduler's words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nodetide.model.reasons import Reason

# Slots for each host, or one of these.
ONE_HOST, ANY_SPREAD = -1, 0


class Need(NamedTuple):
    slots: int
    per_host: int = ONE_HOST
    # MiB for each slot, and once on each host.
    memory: int = 0
    host_memory: int = 0
    # Further resources that each slot uses up, such as GPUs.
    others: tuple[tuple[str, float], ...] = ()
    is_exclusive: bool = False


class Demand(NamedTuple):
    """Jobs that are alike. `places` are the pools, and any other groups of hosts, that they may use."""

    jobs: int
    need: Need
    places: frozenset[str]


@dataclass(slots=True)
class Capacity:
    slots: int
    memory: int
    others: dict[str, float] = field(default_factory=dict)

    def holds(self, need: Need) -> int:
        """How many of the need's slots fit, in whole shares."""
        memory = self.memory - need.host_memory
        slots = 0 if memory < 0 else min(self.slots, memory // need.memory) if need.memory else self.slots
        for name, amount in need.others:
            slots = min(slots, int(self.others.get(name, 0) / amount + 1e-9))
        share = need.slots if need.per_host == ONE_HOST else need.per_host or 1
        return max(slots - slots % share, 0)

    def copy(self) -> "Capacity":
        return Capacity(self.slots, self.memory, dict(self.others))


@dataclass(slots=True, eq=False)
class Host:
    # None for one that has no machine yet.
    name: str | None
    place: str
    whole: Capacity
    free: Capacity
    is_ready: bool


@dataclass(frozen=True, eq=False)
class Supply:
    """One size of one pool."""

    pool: str
    size: str
    capacity: Capacity
    # What one machine uses of the pool's max, and of each of the cluster's limits.
    units: int
    uses: tuple[int, ...] = ()
    share: float = 0
    obstacle: Reason | None = None


@dataclass
class Budget:
    units: dict[str, int]
    limits: list[int]

    def allows(self, supply: Supply) -> int:
        most = self.units[supply.pool] // supply.units
        for left, use in zip(self.limits, supply.uses, strict=True):
            most = min(most, left // use) if use else most
        return most

    def spend(self, supply: Supply, count: int) -> None:
        self.units[supply.pool] -= count * supply.units
        self.limits = [left - count * use for left, use in zip(self.limits, supply.uses, strict=True)]

    def copy(self) -> "Budget":
        return Budget(dict(self.units), list(self.limits))
