"""First come, first served, with EASY backfilling. As in Slurm, a job is given its nodes, and waits while they boot."""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice

from nodetide.model.names import node_name, number_of, pool_of
from nodetide.sim.replay.fleet import Fleet
from nodetide.sim.replay.free_cores import FreeCores
from nodetide.sim.replay.shapes import Shape
from nodetide.sim.replay.traces import Job

# As Slurm's bf_max_job_test. It also keeps a long queue from making the replay quadratic.
_BACKFILL_DEPTH = 100
# Of two things in one instant, the lower comes first. So a node is not released as a job arrives for it.
_ENDS, _BOOTED, _SUBMITTED, _IDLE = range(4)


@dataclass
class _Pool:
    shape: Shape
    free_cores: int
    # The numbers of the nodes that have no VM, as a heap.
    off: list[int]
    free: FreeCores = field(default_factory=FreeCores)
    queue: deque[Job] = field(default_factory=deque)
    # When each running job is expected to end, and its cores. The soonest comes first.
    running: list[tuple[float, int]] = field(default_factory=list)
    most_in_use: int = 0


class Scheduler:
    def __init__(self, cluster: str, shapes: Sequence[Shape], boot: float, fleet: Fleet | None) -> None:
        """Without a fleet, a node stays up for good once it has been used."""
        self._cluster, self._boot, self._fleet = cluster, boot, fleet
        self._pools = {s.pool: _Pool(s, s.cores * s.most_nodes, list(range(1, s.most_nodes + 1))) for s in shapes}
        self._events: list[tuple[float, int, int, Callable[[], None]]] = []
        self._ids, self._now = count(), 0.0
        self.waits: list[float] = []
        self.last_end, self._unended = 0.0, 0

    def most_in_use(self, pool: str) -> int:
        return self._pools[pool].most_in_use

    def run(self, jobs: Sequence[tuple[Job, str]], tell: Callable[[int], None]) -> None:
        """Each job comes with its pool, in the order of submission."""
        self._unended = len(jobs)
        self._follow_min()
        for done, (job, name) in enumerate(jobs):
            self._run_until(job.submit, _SUBMITTED)
            self._set_time(job.submit)
            self._pools[name].queue.append(job)
            self._schedule(self._pools[name])
            if done % 200 == 0:
                tell(done)
        self._run_until(float("inf"), _IDLE)
        if self._fleet:
            # What is left is the minimum, which would stay for ever.
            self._fleet.set_time(self.last_end)
            self._fleet.close_the_bill()

    def _follow_min(self) -> None:
        """At the start, and whenever a pool's schedule changes its `min`."""
        if not (self._fleet and self._unended):
            return
        for node in self._fleet.start_minimum():
            pool = self._pools[pool_of(self._cluster, node) or ""]
            pool.off.remove(number_of(node))
            heapq.heapify(pool.off)
            self._started(pool, [node])
        for pool in self._pools.values():
            self._time_idleness(pool)
        if (change := self._fleet.next_min_change()) is not None:
            self._at(change, _BOOTED, self._follow_min)

    def _time_idleness(self, pool: _Pool) -> None:
        """Of the nodes that `min` has kept, or is starting."""
        for number in sorted(set(range(1, pool.shape.most_nodes + 1)).difference(pool.off), reverse=True):
            node = node_name(self._cluster, pool.shape.pool, number)
            ready_at = pool.free.booting_until.get(node, self._now)
            self._at(ready_at, _IDLE, partial(self._await_timeout, pool, [node]))

    def _await_timeout(self, pool: _Pool, nodes: list[str]) -> None:
        if self._fleet and (deadline := self._fleet.idle_until(nodes[0])) is not None:
            self._at(max(deadline, self._now), _IDLE, lambda: self._inspect(pool, nodes))

    def _run_until(self, time: float, rank: int) -> None:
        while self._events and self._events[0][:2] < (time, rank):
            due, _, _, happen = heapq.heappop(self._events)
            self._set_time(due)
            happen()

    def _set_time(self, time: float) -> None:
        self._now = max(self._now, time)
        if self._fleet:
            self._fleet.set_time(self._now)

    def _at(self, time: float, rank: int, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, rank, next(self._ids), happen))

    def _schedule(self, pool: _Pool) -> None:
        queue = pool.queue
        while queue and queue[0].processors <= pool.free_cores and self._allocate(pool, queue[0]):
            queue.popleft()
        if len(queue) < 2 or not pool.free_cores:
            return
        reserved_at, spare = self._reservation(pool, queue[0])
        for job in list(islice(queue, 1, _BACKFILL_DEPTH)):
            ends_in_time = self._now + self._boot + max(job.limit, job.run) <= reserved_at
            if (
                job.processors <= pool.free_cores
                and (ends_in_time or job.processors <= spare)
                and self._allocate(pool, job)
            ):
                queue.remove(job)
                spare -= 0 if ends_in_time else job.processors

    def _reservation(self, pool: _Pool, first: Job) -> tuple[float, int]:
        """When the first job in the queue can start at the latest, and the cores that it then leaves."""
        time, cores = self._now, pool.free_cores
        for end, freed in pool.running:
            if cores >= first.processors:
                break
            time, cores = end, cores + freed
        return time, cores - first.processors

    def _allocate(self, pool: _Pool, job: Job) -> bool:
        if (lacking := job.processors - pool.free.total) > 0:
            numbers = [heapq.heappop(pool.off) for _ in range(-(-lacking // pool.shape.cores))]
            new = [node_name(self._cluster, pool.shape.pool, number) for number in numbers]
            if self._fleet and not self._fleet.start(new):
                for number in numbers:
                    heapq.heappush(pool.off, number)
                return False
            self._started(pool, new)
        shares = pool.free.take(job.processors)
        start = max(pool.free.booting_until.get(node, self._now) for node in shares)
        pool.free_cores -= job.processors
        expected = start + max(job.limit, job.run), job.processors
        insort(pool.running, expected)
        self.waits.append(start - job.submit)
        if self._fleet:
            self._fleet.report([*shares], busy=True)
        self._at(start + job.run, _ENDS, lambda: self._end(pool, expected, shares))
        return True

    def _started(self, pool: _Pool, nodes: list[str]) -> None:
        pool.most_in_use = max(pool.most_in_use, pool.shape.most_nodes - len(pool.off))
        for node in nodes:
            pool.free.booting_until[node] = self._now + self._boot
            pool.free.add(node, pool.shape.cores)
        self._at(self._now + self._boot, _BOOTED, lambda: self._booted(pool, nodes))

    def _booted(self, pool: _Pool, nodes: list[str]) -> None:
        for node in nodes:
            pool.free.note_booted(node)
        if self._fleet:
            self._fleet.boot(nodes)

    def _end(self, pool: _Pool, expected: tuple[float, int], shares: dict[str, int]) -> None:
        pool.free_cores += pool.running.pop(bisect_left(pool.running, expected))[1]
        self.last_end, self._unended = self._now, self._unended - 1
        for node, share in shares.items():
            pool.free.add(node, share)
        self._schedule(pool)
        idle = [node for node in shares if pool.free.of(node) == pool.shape.cores]
        if self._fleet and idle:
            self._fleet.report(idle, busy=False)
            self._await_timeout(pool, idle)

    def _inspect(self, pool: _Pool, nodes: list[str]) -> None:
        idle = [node for node in reversed(nodes) if pool.free.of(node) == pool.shape.cores]
        if gone := self._fleet.inspect(idle) if self._fleet and idle else []:
            for node in gone:
                pool.free.remove(node)
                heapq.heappush(pool.off, number_of(node))
            # Their cores may be what another pool waits for.
            for other in self._pools.values():
                self._schedule(other)
