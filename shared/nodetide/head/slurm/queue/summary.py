"""The jobs that have not ended, in groups that are small enough to send."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from nodetide.core.jobs.waiting import booting, slurms_code
from nodetide.head.slurm.queue.causes import Causes
from nodetide.head.slurm.queue.commands import QueuedJob
from nodetide.model.api.jobs import JobGroup, JobQueue, JobState
from nodetide.model.reasons import Reason, job_numbers

# Together these fit a table row. In characters, but for the first.
_MOST_GROUPS, _FOR_JOBS, _FOR_NODES = 60, 380_000, 40_000
_MANY_CAUSES = Reason(
    code="OtherCauses",
    kind="unknown",
    message="The jobs wait for more causes than the head service lists.",
    advice="Where `squeue` works, `nodetide why JOB` gives the cause of any of them.",
)

# A state, a cause, Slurm's reason, the pools, and how long their nodes take to start.
_Standing = tuple[JobState, Reason | None, str | None, tuple[str, ...], int | None]


def queue_of(jobs: Iterable[QueuedJob], reasons: Mapping[str, Reason], causes: Causes, now: datetime) -> JobQueue:
    alike, awaited, left = defaultdict[_Standing, list[QueuedJob]](list), {}, _FOR_NODES
    for job in jobs:
        if job.is_waiting:
            pools = tuple(pool.note.pool for pool in causes.pools_in(job.partitions))
            alike["waiting", reasons[job.id], slurms_code(job.reason), pools, None].append(job)
        elif job.awaits_its_nodes:
            nodes, names, usual = causes.of_starting(job)
            alike["starting", booting("", names, usual), None, tuple(names), usual].append(job)
            if (left := left - len(job.id) - len(nodes) - 6) > 0:
                awaited[job.id if "+" not in job.id else str(_number_of(job))] = nodes
        elif job.is_running:
            alike["running", None, None, (), None].append(job)
    ranked = sorted(alike.items(), key=lambda pair: (pair[0][0] == "waiting", -len(pair[1])))
    if rest := [job for _, some in ranked[_MOST_GROUPS:] for job in some]:
        ranked[_MOST_GROUPS:] = [(("waiting", _MANY_CAUSES, None, (), None), rest)]
    groups, left = [], _FOR_JOBS
    for (state, reason, code, pools, usual), some in reversed(ranked):
        ids = _ids_of(some, left)
        left -= len(ids)
        count = sum(job.count_of_tasks for job in some)
        groups.append(
            JobGroup(
                state=state,
                jobs=ids,
                count=count,
                reason=reason,
                scheduler_reason=code,
                pools=list(pools),
                usual_boot_seconds=usual,
            )
        )
    return JobQueue(as_of=now, groups=groups, booting=awaited)


def _number_of(job: QueuedJob) -> int:
    """The parts of a heterogeneous job have numbers that follow each other."""
    return sum(map(int, job.id.split("+")))


def _ids_of(jobs: Iterable[QueuedJob], most_characters: int) -> str:
    numbers, tasks, spans = [], defaultdict(list), defaultdict(list)
    for job in jobs:
        task = job.name.partition("_")[2]
        if not task:
            numbers.append(_number_of(job))
        elif task.isdecimal():
            tasks[int(job.number)].append(int(task))
        else:
            spans[int(job.number)].append(task.strip("[]"))
    parts = [job_numbers(numbers, most_characters)] if numbers else []
    left = most_characters - sum(map(len, parts))
    for number in sorted(tasks.keys() | spans.keys()):
        own = ",".join([*([job_numbers(tasks[number], left)] if tasks[number] else []), *spans[number]])
        if (left := left - len(own) - len(str(number)) - 4) > 0:
            parts.append(f"{number}_{own}" if own.isdecimal() else f"{number}_[{own}]")
    return ",".join(parts)
