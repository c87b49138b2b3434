"""One look at the cell and at the cluster, as input for the packer, and what comes of that."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from nodetide.head.gridengine import unmet
from nodetide.head.gridengine.configuration import Configuration, amount
from nodetide.head.gridengine.demand import Budget, Capacity, Demand, Host, Supply
from nodetide.head.gridengine.expressions import matches
from nodetide.head.gridengine.listings import Asks, ExecHost, Jobs
from nodetide.head.gridengine.matching import Matcher, host_patterns
from nodetide.head.gridengine.packing import pack
from nodetide.head.gridengine.places import Place, any_host_of, capacity_of, place_of, standby_of, trouble_with
from nodetide.head.gridengine.shut_pools import ShutPools
from nodetide.head.gridengine.stalls import Stalls
from nodetide.model.api.head_views import MachineView, Overview
from nodetide.model.names import pool_of
from nodetide.model.reasons import Reason, Unmet

# No pool's name begins like this.
_SITE = "@site-"


@dataclass(frozen=True)
class Look:
    cluster: str
    overview: Overview
    configuration: Configuration
    hosts: dict[str, ExecHost]
    jobs: Jobs
    now: float

    @cached_property
    def machines(self) -> dict[str, MachineView]:
        """By node: those that are not on their way out."""
        return {machine.node: machine for machine in self.overview.machines if machine.phase != "leaving"}

    @cached_property
    def matcher(self) -> Matcher:
        """For the cluster's own pools."""
        pools = (pool for pool in self.overview.pools if not trouble_with(pool, self.configuration))
        return Matcher(self.configuration, [place_of(self.cluster, pool, self.configuration) for pool in pools])

    def is_ours(self, host: str) -> bool:
        return pool_of(self.cluster, host) in self.overview.known_pools

    def is_busy(self, node: str) -> bool:
        return node in self.jobs.by_host or (node in self.hosts and self.hosts[node].used > 0)


@dataclass(frozen=True)
class Plan:
    new: Counter[Supply]
    needed: set[str]
    unmet: list[Unmet]


class Planner:
    """`closing` are nodes that we disabled only for being idle, and `coming` those that have yet to join."""

    def __init__(self, look: Look, closing: Collection[str], coming: Collection[str]) -> None:
        self._look, self._closing, self._coming = look, closing, coming
        configuration, pools = look.configuration, look.overview.pools
        self._troubles = {pool.name: trouble for pool in pools if (trouble := trouble_with(pool, configuration))}
        self._pools = [pool for pool in pools if pool.name not in self._troubles]
        self._capacities = {(p.name, s.name): capacity_of(p, s, configuration) for p in self._pools for s in p.sizes}
        self._site_places: dict[tuple[frozenset[str], tuple[str, ...]], Place] = {}
        self._site_hosts = list(self._hosts_of_the_site())
        self._places = [place_of(look.cluster, pool, configuration) for pool in self._pools]
        self._matcher = Matcher(configuration, [*self._places, *self._site_places.values()])

    def plan(self, stalls: Stalls, shut: ShutPools, idle_since: Mapping[str, float]) -> Plan:
        look, found = self._look, unmet.UnmetJobs()
        hosts = [*self._own_hosts(), *self._site_hosts]
        asked, demands, pinned = self._demands(stalls, {host.place for host in hosts}, found)
        packing = pack(demands, hosts, list(self._supplies(shut)), *self._budgets())
        for index, asks in enumerate(asked):
            idle = (look.now - idle_since[name] for name in packing.could_start_on.get(index, ()) if name in idle_since)
            stalls.note_offer(asks, max(idle, default=None), look.now, look.configuration.schedule_seconds)
            if index in packing.unmet:
                found.add(packing.unmet[index], look.jobs.waiting[asks].jobs)
        stalls.keep_only(look.jobs.waiting)
        for reason, jobs in look.jobs.over_budget.items():
            found.add(reason, jobs)
        found.add(unmet.HELD, look.jobs.held)
        found.add(unmet.IN_ERROR, look.jobs.in_error)
        named = {node for node in idle_since if any(matches(pattern, node) for pattern in pinned)}
        return Plan(packing.new, packing.needed | named, found.listed())

    def _demands(
        self, stalls: Stalls, with_hosts: set[str], found: unmet.UnmetJobs
    ) -> tuple[list[Asks], list[Demand], set[str]]:
        """Also the patterns of the hosts that jobs ask for by name."""
        look, pools = self._look, frozenset(pool.name for pool in self._pools)
        # By then Grid Engine has started what the site's own hosts can run.
        sites_turn = 2 * look.configuration.schedule_seconds + 5
        asked, demands, pinned = [], [], set[str]()
        mismatches: dict[int, Reason] = {}
        for asks, waiting in look.jobs.waiting.items():
            route, waited = self._matcher.route(asks), stalls.watch(asks, (waiting.jobs[0], waiting.count), look.now)
            ours = route.places & pools
            if not ours:
                if id(route) not in mismatches:
                    causes = {name: cause for name, cause in route.causes.items() if not name.startswith(_SITE)}
                    mismatches[id(route)] = unmet.mismatch(causes | self._troubles)
                found.add(mismatches[id(route)], waiting.jobs)
                pinned.update(host_patterns(asks) if waited < sites_turn + 60 else ())
            elif stalls.is_stalled(asks, not ours.isdisjoint(with_hosts), look.now):
                found.add(unmet.STALLED, waiting.jobs)
            else:
                need = self._matcher.need(asks, route.environment)
                asked.append(asks)
                demands.append(Demand(waiting.count, need, route.places if waited < sites_turn else ours))
        return asked, demands, pinned

    def _own_hosts(self) -> Iterator[Host]:
        look = self._look
        naming = (asks for asks in look.jobs.waiting if asks.queues or "hostname" in dict(asks.resources))
        shunning = {pattern for asks in naming for pattern in host_patterns(asks) if "!" in pattern}
        for node, machine in look.machines.items():
            whole, host = self._capacities.get((machine.pool, machine.size)), look.hosts.get(node)
            if whole is None or machine.phase not in ("starting", "ready"):
                continue
            # A job that wants any of the pool's hosts but this one must not be counted on it.
            if any(matches(each, any_host_of(look.cluster, machine.pool)) > matches(each, node) for each in shunning):
                continue
            if node in self._coming or machine.phase == "starting":
                yield Host(node, machine.pool, whole, whole.copy(), is_ready=False)
            elif host and (host.takes_jobs or (node in self._closing and host.is_only_disabled)):
                yield Host(node, machine.pool, whole, self._left_on(node, whole, host.used), is_ready=True)
            elif host and host.used:
                # Such as one whose load is high. It will be of use when its jobs end.
                yield Host(node, machine.pool, whole, Capacity(0, 0), is_ready=True)
        for pool in self._pools:
            for size in pool.sizes:
                whole = self._capacities[pool.name, size.name]
                yield from (Host(None, pool.name, whole, whole.copy(), is_ready=False) for _ in range(size.granted))

    def _left_on(self, node: str, whole: Capacity, used: int) -> Capacity:
        free = whole.copy()
        free.slots -= used
        for job, slots in Counter(self._look.jobs.by_host.get(node, ())).items():
            need = self._matcher.need(job.asks, None)
            free.slots = 0 if need.is_exclusive else free.slots
            free.memory -= need.host_memory + need.memory * slots
            for name, each in need.others:
                free.others[name] = free.others.get(name, 0) - each * slots
        return free

    def _hosts_of_the_site(self) -> Iterator[Host]:
        look = self._look
        for name, host in look.hosts.items():
            queues = {queue: instance for queue, instance in host.queues.items() if not instance.state}
            slots = max((instance.slots for instance in queues.values()), default=0) - host.used
            if slots > 0 and not look.is_ours(name):
                groups = look.configuration.groups_around(name)
                known = sorted(queues.keys() & look.configuration.queues.keys())
                fresh = Place(f"{_SITE}{len(self._site_places)}", groups, known)
                place = self._site_places.setdefault((groups, tuple(known)), fresh)
                free = Capacity(slots, int(amount(host.memory) / 2**20) * slots // (slots + host.used))
                yield Host(name, place.name, free.copy(), free, is_ready=True)

    def _supplies(self, shut: ShutPools) -> Iterator[Supply]:
        look, standby = self._look, self._look.hosts.get(standby_of(self._look.cluster).names[0])
        ready = {n: m.pool for n, m in look.machines.items() if m.phase == "ready" and n not in self._closing}
        joined = {node: host for node, host in look.hosts.items() if node in ready and host.has_joined}
        for pool, place in zip(self._pools, self._places, strict=True):
            own = {node: host for node, host in joined.items() if ready[node] == pool.name}
            closed = shut.reason_for(place, own, standby, look.configuration, look.now)
            for size in pool.sizes:
                capacity, uses = self._capacities[pool.name, size.name], self._limited(size.vcpus, size.cost)
                yield Supply(
                    pool.name, size.name, capacity, size.slots, tuple(uses), size.share, closed or size.obstacle
                )

    def _budgets(self) -> tuple[Budget, Budget]:
        left, limits = self._look.overview.left, self._look.overview.limits
        return (
            Budget({pool.name: pool.free for pool in self._pools}, self._limited(left.cores, left.cost)),
            Budget({pool.name: pool.max for pool in self._pools}, self._limited(limits.cores, limits.cost)),
        )

    def _limited(self, cores: int | None, cost: int | None) -> list[int]:
        """Of these two figures, those that the cluster has a limit on."""
        limits = self._look.overview.limits
        return [value or 0 for value, limit in ((cores, limits.cores), (cost, limits.cost)) if limit is not None]
