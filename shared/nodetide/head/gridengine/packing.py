"""Packs waiting jobs onto the hosts that are there, then onto those on their way, and then onto new ones.

A job gets all its slots or none, so one that cannot have them all starts nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil

from nodetide.head.gridengine.best_fit import BestFitIndex
from nodetide.head.gridengine.demand import ONE_HOST, Budget, Capacity, Demand, Host, Need, Supply
from nodetide.model.reasons import Reason

NEVER_FITS = Reason(
    code="JobNeverFits",
    kind="config",
    message="No pool that the job may use has the slots, memory and resources for it, even at its max and limits.",
    advice="Ask for less, or give the cluster a larger size, a higher max or higher limits.",
)
AT_A_LIMIT = Reason(
    code="WaitingForRoom",
    kind="limit",
    message="More nodes for the job would pass a pool's max or a limit of the cluster.",
    advice="It runs when other jobs end. To start it sooner, raise the max or the limit.",
)

Opening = list[tuple[Supply, int]]


@dataclass
class Packing:
    new: Counter[Supply] = field(default_factory=Counter)
    # Hosts that a waiting job counts on.
    needed: set[str] = field(default_factory=set)
    # By the demand's index: why some of its jobs have no place.
    unmet: dict[int, Reason] = field(default_factory=dict)
    # By the demand's index: ready hosts on which a job of it could start right now.
    could_start_on: dict[int, list[str]] = field(default_factory=dict)


def pack(
    demands: Iterable[Demand], hosts: Sequence[Host], supplies: Sequence[Supply], left: Budget, whole: Budget
) -> Packing:
    """Earlier demands and supplies come first. This uses up the hosts' free capacity and what is `left`."""
    packer = _Packer(hosts, supplies, left, whole)
    for index, demand in enumerate(demands):
        packer.add(index, demand)
    return packer.packing


class _Options:
    """What jobs with the same places may use."""

    def __init__(self, indexes: list[BestFitIndex], hosts: list[Host], supplies: list[Supply]) -> None:
        self.indexes, self.supplies = indexes, supplies
        # Hosts of one size are alike, and there are few sizes.
        kinds: dict[object, tuple[Capacity, list[str]]] = {}
        for host in hosts:
            key = host.whole.slots, host.whole.memory, *host.whole.others.items()
            kinds.setdefault(key, (host.whole, []))[1].append(host.name or "")
        self.kinds = list(kinds.values())
        self.kept: set[int] = set()
        # Of spread jobs that found no place. None that needs at least as much can find one later.
        self.failed: list[Need] = []


class _Packer:
    def __init__(self, hosts: Sequence[Host], supplies: Sequence[Supply], left: Budget, whole: Budget) -> None:
        self.packing = Packing()
        self._hosts, self._supplies, self._left, self._whole = hosts, supplies, left, whole
        self._indexes: dict[tuple[bool, str], BestFitIndex] = defaultdict(BestFitIndex)
        self._options: dict[frozenset[str], _Options] = {}
        for host in hosts:
            self._indexes[host.is_ready, host.place].put(host)

    def add(self, index: int, demand: Demand) -> None:
        options, need, jobs = self._options_for(demand.places), demand.need, demand.jobs
        while jobs and (placed := self._place(index, need, jobs, options)):
            jobs -= placed
        if jobs:
            self.packing.unmet[index] = self._why_not(need, options)

    def _options_for(self, places: frozenset[str]) -> _Options:
        if places not in self._options:
            indexes = [self._indexes[is_ready, place] for is_ready in (True, False) for place in sorted(places)]
            hosts = [host for host in self._hosts if host.place in places]
            self._options[places] = _Options(indexes, hosts, [s for s in self._supplies if s.pool in places])
        return self._options[places]

    def _place(self, index: int, need: Need, jobs: int, options: _Options) -> int:
        """Places one job, or as many as one host takes, and says how many."""
        is_spread = need.per_host != ONE_HOST
        if is_spread and any(_is_at_least(need, failed) for failed in options.failed):
            return 0
        share, lacking, hosts = need.per_host or 1 if is_spread else need.slots, need.slots, []
        for indexes in options.indexes:
            while lacking > 0 and (host := indexes.take(need, share)):
                hosts.append(host)
                lacking -= host.free.holds(need)
        opening = self._opening(need, lacking, self._by_strategy(options), self._left) if lacking > 0 else []
        if opening is None:
            options.failed += [need] * is_spread
            for host in hosts:
                self._indexes[host.is_ready, host.place].put(host)
            return 0
        for supply, count in opening:
            self._left.spend(supply, count)
            self.packing.new[supply] += count
            hosts += [Host(None, supply.pool, supply.capacity, supply.capacity.copy(), False) for _ in range(count)]
        if hosts[-1].is_ready:
            self.packing.could_start_on.setdefault(index, []).extend(host.name or "" for host in hosts)
        # Memory that is counted once for each job is not in `holds`.
        is_single = is_spread or need.is_exclusive or need.host_memory
        placed = 1 if is_single else min(jobs, hosts[0].free.holds(need) // need.slots)
        slots = placed * need.slots
        for host in hosts:
            slots -= self._use(host, need, min(slots, host.free.holds(need)))
        return placed

    def _use(self, host: Host, need: Need, slots: int) -> int:
        free = host.free
        if slots:
            free.slots = 0 if need.is_exclusive else free.slots - slots
            free.memory -= need.host_memory + slots * need.memory
            for name, amount in need.others:
                free.others[name] -= slots * amount
            if host.name:
                self.packing.needed.add(host.name)
        self._indexes[host.is_ready, host.place].put(host)
        return slots

    def _by_strategy(self, options: _Options) -> list[Supply]:
        """Within a pool that spreads its sizes, the one that is furthest behind its share comes first."""
        usable = [supply for supply in options.supplies if not supply.obstacle and self._left.allows(supply)]
        if any(supply.share for supply in usable):
            pools, new = [supply.pool for supply in usable], self.packing.new
            usable.sort(
                key=lambda s: (pools.index(s.pool), not s.share, s.share and (new[s] + 0.5) * s.units / s.share)
            )
        return usable

    @staticmethod
    def _opening(need: Need, slots: int, supplies: Sequence[Supply], budget: Budget) -> Opening | None:
        """New machines for that many slots: of the first size that can give them all, or else the largest first."""
        fitting = [(supply, each) for supply in supplies if (each := supply.capacity.holds(need))]
        for supply, each in fitting:
            if ceil(slots / each) <= budget.allows(supply):
                return [(supply, ceil(slots / each))]
        if len(fitting) < 2 or need.per_host == ONE_HOST:
            return None
        opening, budget = [], budget.copy()
        for supply, each in sorted(fitting, key=lambda pair: -pair[1] / pair[0].units):
            if slots > 0 and (count := min(ceil(slots / each), budget.allows(supply))):
                budget.spend(supply, count)
                opening.append((supply, count))
                slots -= count * each
        return opening if slots <= 0 else None

    def _why_not(self, need: Need, options: _Options) -> Reason:
        """Also keeps the hosts that the job will use once the rest can be had. Those of no use to it must make way."""
        holdings = [whole.holds(need) * len(names) for whole, names in options.kinds]
        lacking = need.slots - sum(holdings)
        if lacking <= 0 or self._opening(need, lacking, options.supplies, self._left) is not None:
            for kind, slots in enumerate(holdings):
                if slots and kind not in options.kept:
                    options.kept.add(kind)
                    self.packing.needed.update(filter(None, options.kinds[kind][1]))
        elif self._opening(need, need.slots, options.supplies, self._whole) is None:
            return NEVER_FITS
        blocked = (
            s.obstacle for s in options.supplies if s.obstacle and s.capacity.holds(need) and self._left.allows(s)
        )
        return next(blocked, AT_A_LIMIT)


def _is_at_least(need: Need, other: Need) -> bool:
    is_alike = (need.per_host, need.others, need.is_exclusive) == (other.per_host, other.others, other.is_exclusive)
    return (
        is_alike and need.slots >= other.slots and need.memory >= other.memory and need.host_memory >= other.host_memory
    )
