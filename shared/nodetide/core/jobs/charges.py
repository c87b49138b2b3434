"""From a share of a node to the time of the VM that the node had, by the hour."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from nodetide.model.api.jobs import JobTime, JobUsage, NodeTime
from nodetide.model.api.reports import HistoryEntry
from nodetide.model.hostlist import expand
from nodetide.model.records.jobs import Charge, Hourly, JobDay, Kind, Occupancy

SECONDS_A_DAY = 86_400
# The scheduler's times are whole seconds, by another clock.
_SLACK = 2
# From the end of a run until its VM is on record as gone.
_GONE_WITHIN = 600


class _InService(NamedTuple):
    start: float
    end: float
    kind: Kind
    was_evicted: bool


class Machines:
    """When each node had which VM."""

    def __init__(self, entries: Iterable[HistoryEntry]) -> None:
        own = defaultdict(list)
        for entry in entries:
            if entry.ready_at:
                end = entry.gone_at.timestamp() if entry.gone_at else math.inf
                was_evicted = entry.reason is not None and entry.reason.kind == "evicted"
                kind = entry.pool, entry.size, entry.priority
                # The scheduler rounds a job's start down.
                own[entry.node].append(_InService(int(entry.ready_at.timestamp()), end, kind, was_evicted))
        # A node's next VM can be ready while its last is still being deleted.
        self._by_node = dict[str, list[_InService]]()
        for node, some in own.items():
            some.sort()
            earlier = (each._replace(end=min(each.end, later.start)) for each, later in pairwise(some))
            self._by_node[node] = [*earlier, some[-1]]

    def seconds_in(self, time: NodeTime, since: int = 0) -> Iterator[tuple[Kind, float]]:
        start = max(time.start, since)
        for node in expand(time.nodes) if start < time.end else ():
            for each in self._by_node.get(node, ()):
                if (seconds := min(time.end, each.end) - max(start, each.start)) > 0:
                    yield each.kind, seconds * time.share

    def reach_back_to(self, time: NodeTime) -> bool:
        earliest = (self._by_node.get(node, ()) for node in expand(time.nodes))
        return all(some and some[0].start <= time.start + _SLACK for some in earliest)

    def evicted(self, run: Sequence[JobTime]) -> bool:
        machines = ((time, each) for time in run for node in expand(time.nodes) for each in self._by_node.get(node, ()))
        return any(
            each.was_evicted
            and each.start < time.end
            and (each.end == math.inf or time.start < each.end < time.end + _GONE_WITHIN)
            for time, each in machines
        )


def times_in(usage: JobUsage) -> list[NodeTime]:
    return [*usage.occupied, *usage.jobs, *(time for run in usage.interrupted for time in run)]


def day_of(usage: JobUsage, since: int, machines: Machines) -> JobDay:
    """Leaves out what lies before `since`, and the time in which a node had no VM."""
    start, second = divmod(usage.since, SECONDS_A_DAY)
    day, hour = JobDay(start=start * SECONDS_A_DAY), second // 3600
    day.complete = [(since, usage.until)] * usage.is_complete
    for kind, seconds in (each for time in usage.occupied for each in machines.seconds_in(time, since)):
        day.occupancy.append(Occupancy(kind, {hour: seconds}, {} if usage.is_complete else {hour: seconds}))
    for time in usage.jobs:
        for kind, seconds in machines.seconds_in(time, since):
            day.charges.append(Charge(time.job, time.user, time.account, kind, {hour: seconds}, {}, {}))
    for run in (run for run in usage.interrupted if run and run[0].end > since and machines.evicted(run)):
        for number, (kind, seconds) in enumerate(each for time in run for each in machines.seconds_in(time)):
            runs: Hourly = {} if number else {hour: 1}
            day.charges.append(Charge(run[0].job, run[0].user, run[0].account, kind, {}, runs, {hour: seconds}))
    return merged([day])


def merged(days: Sequence[JobDay], with_jobs: bool = True) -> JobDay:
    """They are all of one day."""
    occupancy, charges = dict[Kind, Occupancy](), dict[tuple[str, str, str, Kind], Charge]()
    for kind, *figures in (each for day in days for each in day.occupancy):
        _add(occupancy.setdefault(kind, Occupancy(kind, {}, {}))[1:], figures)
    for each in (each for day in days for each in day.charges):
        key = each.job if with_jobs else "", each.user, each.account, each.kind
        _add(charges.setdefault(key, Charge(*key, {}, {}, {}))[4:], each[4:])
    complete = joined(span for day in days for span in day.complete)
    return JobDay.model_construct(
        start=days[0].start, complete=complete, occupancy=[*occupancy.values()], charges=[*charges.values()]
    )


def joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


def _add(sums: Sequence[Hourly], parts: Sequence[Hourly]) -> None:
    for into, part in zip(sums, parts, strict=True):
        for hour, figure in part.items():
            into[hour] = round(into.get(hour, 0) + figure, 3)
