"""Replays a log with each setting, and works out the two bounds."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import ceil
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.model.config.values import NEVER
from nodetide.model.records.cluster import Cluster
from nodetide.sim.replay.fleet import Fleet
from nodetide.sim.replay.scheduler import Scheduler
from nodetide.sim.replay.shapes import Shape, shapes_of
from nodetide.sim.replay.traces import Job


class Run(BaseModel):
    title: str
    # None for a bound, and where each pool has its own.
    idle_timeout_s: float | None = None
    jobs: int
    skipped: int
    busy_core_hours: float
    billed_core_hours: float
    utilisation: float
    # None unless each pool that was billed has a price.
    cost: float | None
    mean_wait_s: float
    p95_wait_s: float
    vm_starts: int | None = None


class Setting(NamedTuple):
    title: str
    # In place of the file's.
    idle_timeout: timedelta | None
    follows_schedule: bool = True


class Replay:
    def __init__(self, cluster: Cluster, log: Sequence[Job], boot: float, epoch: float = 0) -> None:
        """`epoch` is the Unix time from which the log counts."""
        self._cluster, self._boot, self.shapes = cluster, boot, shapes_of(cluster)
        sized = [job for job in log if job.run > 0 and job.processors > 0]
        known = [job for job in sized if job.submit >= 0]
        # A schedule that is in force when the first job comes has had the time to start its nodes.
        zero = (known[0].submit if known else 0) - boot * any(pool.schedule for pool in cluster.spec.pools.values())
        self.start = datetime.fromtimestamp(epoch + zero, UTC)
        placed = ((job._replace(submit=job.submit - zero), self._pool_for(job)) for job in known)
        self.jobs = [(job, pool) for job, pool in placed if pool]
        self.skipped = {
            "no run time or no processors": len(log) - len(sized),
            "no submit time": len(sized) - len(known),
            "fit no pool": len(known) - len(self.jobs),
        }
        self.jobs_by_pool = Counter(pool for _, pool in self.jobs)
        self.strange_partitions = sorted({j.partition for j, pool in self.jobs if j.partition.lower() != pool} - {""})
        self._busy_seconds = dict.fromkeys(cluster.spec.pools, 0.0)
        for job, pool in self.jobs:
            self._busy_seconds[pool] += job.run * job.processors

    def run(self, setting: Setting, tell: Callable[[int], None]) -> Run:
        cluster = self._cluster_with(setting)
        spec, fleet = cluster.spec, Fleet(cluster, self.start)
        scheduler = Scheduler(spec.name, self.shapes, self._boot, fleet)
        scheduler.run(self.jobs, tell)
        timeouts = {
            None if pool.idle_timeout == NEVER else pool.idle_timeout.total_seconds() for pool in spec.pools.values()
        }
        own = {"vm_starts": fleet.starts, "idle_timeout_s": timeouts.pop() if len(timeouts) == 1 else None}
        return self._summed(setting.title, scheduler.waits, fleet.billed_seconds).model_copy(update=own)

    def bounds(self) -> list[Run]:
        """No job waits for a boot in either. Always on has the most nodes that were ever in use at once."""
        spec = self._cluster.spec
        # Only the rules know how pools share a limit.
        shares_limits = len(spec.pools) > 1 and (spec.limits.max_cores or spec.limits.max_hourly_cost)
        fleet = Fleet(self._cluster_with(Setting("", timedelta(), False)), self.start) if shares_limits else None
        scheduler = Scheduler(spec.name, self.shapes, 0, fleet)
        scheduler.run(self.jobs, lambda _: None)
        span = scheduler.last_end - self.jobs[0][0].submit
        always = {s.pool: max(scheduler.most_in_use(s.pool), s.fewest_nodes) * span for s in self.shapes}
        busy = {shape.pool: self._busy_seconds[shape.pool] / shape.cores for shape in self.shapes}
        return [
            self._summed("always on", scheduler.waits, always),
            self._summed("busy time only", scheduler.waits, busy),
        ]

    def _cluster_with(self, setting: Setting) -> Cluster:
        spec = self._cluster.spec
        changes: dict[str, object] = {} if setting.follows_schedule else {"schedule": []}
        changes |= {} if setting.idle_timeout is None else {"idle_timeout": setting.idle_timeout}
        pools = {name: pool.model_copy(update=changes) for name, pool in spec.pools.items()}
        return self._cluster.model_copy(update={"spec": spec.model_copy(update={"pools": pools})})

    def _pool_for(self, job: Job) -> str:
        """Its partition if that is a pool, and otherwise the first that is large enough."""
        named = [shape for shape in self.shapes if shape.pool == job.partition.lower()]
        return next((s.pool for s in named or self.shapes if job.processors <= s.cores * s.most_nodes), "")

    def _summed(self, title: str, waits: list[float], node_seconds: Mapping[str, float]) -> Run:
        hours: dict[Shape, float] = {s: node_seconds[s.pool] / 3600 for s in self.shapes if node_seconds.get(s.pool)}
        busy, billed = sum(self._busy_seconds.values()) / 3600, sum(s.cores * each for s, each in hours.items())
        is_priced = all(shape.price is not None for shape in hours)
        return Run(
            title=title,
            jobs=len(waits),
            skipped=sum(self.skipped.values()),
            busy_core_hours=round(busy, 4),
            billed_core_hours=round(billed, 4),
            utilisation=round(busy / billed, 4) if billed else 0,
            cost=round(sum((s.price or 0) * each for s, each in hours.items()), 4) if is_priced else None,
            mean_wait_s=round(fmean(waits), 2),
            p95_wait_s=sorted(waits)[ceil(0.95 * len(waits)) - 1],
        )
