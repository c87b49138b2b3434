"""From runs of jobs to the share of each node that each job pays for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.model.api.jobs import LONGEST_OWNER, MOST_JOB_TIMES, NO_ACCOUNT, JobTime, JobUsage, NodeTime
from nodetide.model.hostlist import expand, fold

# In seconds. A node cannot get another VM in less, so an array's tasks that are this close count as one stretch.
_SAME_VM_WITHIN = 5


class Run(BaseModel):
    """One start of a job, or of an array's task. Times are Unix times."""

    job: str
    user: str
    account: str
    start: int
    end: int | None = None
    # The largest of its shares of a node's cores, memory and GPUs, by host list.
    shares: dict[str, float]
    was_interrupted: bool = False
    # How often the job had been requeued before.
    restarts: int = 0


class _Stretch(NamedTuple):
    # The job, its user and its account. None for the time in which the node has any job.
    payer: tuple[str, str, str] | None
    start: int
    end: int
    # Of the whole node.
    seconds: float


def owner_name(text: str) -> str:
    """A user writes the account's name, and it may be anything."""
    plain = "".join(c if c.isprintable() else "\ufffd" for c in text[:LONGEST_OWNER])
    return plain.encode()[:LONGEST_OWNER].decode(errors="ignore") or NO_ACCOUNT


def by_host_list(shares: dict[str, float]) -> dict[str, float]:
    alike = defaultdict(list)
    for node, share in shares.items():
        alike[round(min(share, 1), 6)].append(node)
    return {fold(nodes): share for share, nodes in alike.items()}


def usage_of(runs: Sequence[Run], since: int, until: int, is_complete: bool) -> list[JobUsage]:
    on_node = defaultdict(list)
    for run in runs:
        # A run of less than a second costs nothing, and is still listed.
        is_instant = run.end == run.start
        start, end = max(run.start, since), min(until if run.end is None else run.end + is_instant, until)
        for nodes, share in run.shares.items() if start < end else ():
            for node in expand(nodes):
                seconds = 0 if is_instant else share * (end - start)
                on_node[node].append(_Stretch((run.job, run.user, run.account), start, end, seconds))
    alike = defaultdict(list)
    for node, stretches in on_node.items():
        for stretch in _joined(_fitted(stretches)):
            alike[stretch].append(node)
    jobs, occupied = list[JobTime](), list[NodeTime]()
    for (payer, start, end, seconds), names in alike.items():
        time = NodeTime(nodes=fold(names), start=start, end=end, share=round(seconds / (end - start), 7))
        if payer:
            jobs.append(JobTime(job=payer[0], user=payer[1], account=payer[2], **dict(time)))
        else:
            occupied.append(time)
    interrupted = [_whole(run, run.end) for run in runs if run.was_interrupted and run.end and since < run.end <= until]
    most = MOST_JOB_TIMES
    return [
        JobUsage(
            since=since,
            until=until,
            part=part,
            is_complete=is_complete,
            jobs=jobs[first : first + most],
            occupied=occupied[first : first + most],
            interrupted=interrupted[first : first + most],
        )
        for part, first in enumerate(range(0, max(len(jobs), len(occupied), len(interrupted), 1), most))
    ]


def _fitted(stretches: Sequence[_Stretch]) -> Iterator[_Stretch]:
    """One job may hold most of the cores, and another most of the memory. Together they still pay for one node."""
    changes = defaultdict[int, float](float)
    for each in stretches:
        changes[each.start] += each.seconds / (each.end - each.start)
        changes[each.end] -= each.seconds / (each.end - each.start)
    times = sorted(changes)
    paid_until = {times[0]: 0.0}
    for (start, end), held in zip(pairwise(times), accumulate(map(changes.__getitem__, times)), strict=False):
        paid_until[end] = paid_until[start] + (end - start) / max(held, 1)
        if held > 1e-9:
            yield _Stretch(None, start, end, end - start)
    for each in stretches:
        paid = (paid_until[each.end] - paid_until[each.start]) / (each.end - each.start)
        yield each._replace(seconds=each.seconds * paid)


def _joined(stretches: Iterable[_Stretch]) -> list[_Stretch]:
    found = list[_Stretch]()
    for each in sorted(stretches, key=lambda each: (each.payer or (), each.start)):
        if found and (last := found[-1]).payer == each.payer and each.start <= last.end + _SAME_VM_WITHIN:
            found[-1] = last._replace(end=max(last.end, each.end), seconds=last.seconds + each.seconds)
        else:
            found.append(each)
    return found


def _whole(run: Run, end: int) -> list[JobTime]:
    payer = run.model_dump(include={"job", "user", "account"})
    return [JobTime(nodes=nodes, start=run.start, end=end, share=share, **payer) for nodes, share in run.shares.items()]
