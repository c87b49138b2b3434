"""Keeps the jobs of a used-up budget waiting, and says in a job's comment what nodetide makes it wait for."""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.core.jobs.waiting import NO_NODE_STARTS
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.jobs.start_times import start_time_for
from nodetide.head.slurm.hooks import OUR_MARK, marked
from nodetide.head.slurm.jobs import REQUEUE_DELAY, attempt, cause_of, split_comment
from nodetide.head.slurm.queue.causes import Causes
from nodetide.head.slurm.queue.commands import QueueCommands, QueuedJob, number_in
from nodetide.head.state_file import StateFile
from nodetide.model.api.jobs import ExhaustedBudget, task_spans
from nodetide.model.errors import OperationFailed
from nodetide.model.reasons import BUDGET_EXHAUSTED_CODE, Reason, job_numbers

log = logging.getLogger(__name__)

# In one round. Each job is a call to the controller, and each different comment a process.
_MOST_START_TIMES, _MOST_COMMENTS, _MOST_PROCESSES = 10_000, 1000, 300
_MOST_TASKS_LISTED = 50_000
# In bytes. Slurm would refuse a longer one, and with it the start time.
_LONGEST_COMMENT = 1023

_Change = tuple[int | None, str | None]


class _Plan(NamedTuple):
    # None for what is to stay as it is.
    start_time: int | None
    comment: str | None
    reason: Reason | None
    # The start time that the job is to get back.
    own_time: int = 0

    @property
    def is_a_change(self) -> bool:
        return self.start_time is not None or self.comment is not None


class WaitsMemory(BaseModel):
    # The start times that we have given jobs, and those that their users had, by job and then by an array's tasks.
    ours: set[int] = set()
    users: dict[str, dict[str, int]] = {}


class Waits:
    def __init__(
        self,
        cluster: str,
        folder: Path,
        commands: QueueCommands,
        reporter: Reporter,
        notify: Callable[[str, str], None],
    ) -> None:
        self._cluster, self._commands, self._reporter, self._notify = cluster, commands, reporter, notify
        self._file = StateFile(folder / "start-times.json", WaitsMemory)

    def follow(
        self, jobs: Sequence[QueuedJob], causes: Causes, limited: Mapping[str, str], now: datetime
    ) -> tuple[dict[str, Reason], bool]:
        """
        `limited` has the comment of each job that waits for a limit, which `deferred` sees to.

        Returns each waiting job's cause, and whether start times are left for the next round.
        """
        memory, exhausted = self._file.memory, self._reporter.exhausted(now)
        memory.ours |= {start_time_for(self._cluster, budget) for budget in exhausted}
        plan = partial(self._plan, cache(partial(self._reporter.budget_against, now=now)), causes, int(now.timestamp()))
        reasons, changes = {}, list[tuple[QueuedJob, _Plan]]()
        for job in jobs:
            if job.id in limited and job.is_waiting:
                reasons[job.id] = causes.of_waiting(job, limited[job.id])
                continue
            found = plan(job)
            if found.reason:
                reasons[job.id] = found.reason
            changes += [(job, found)] * found.is_a_change
        deferrals = [job for job, found in changes if found.start_time]
        chosen = [
            *deferrals[:_MOST_START_TIMES],
            *[job for job, found in changes if not found.start_time][:_MOST_COMMENTS],
        ]
        changes = [(job, found) for job in self._taken_apart(chosen) if (found := plan(job)).is_a_change]
        for job, found in changes:
            if found.own_time > now.timestamp():
                memory.users.setdefault(job.number, {})[job.name.partition("_")[2]] = found.own_time
        numbers = {job.number for job in jobs} if memory.users else set()
        memory.ours = {time for time in memory.ours if time > now.timestamp()}
        memory.users = {job: times for job, times in memory.users.items() if job in numbers and memory.ours}
        self._file.save()
        done = self._update([(job, (found.start_time, found.comment)) for job, found in changes])
        return reasons, 0 < done < len(deferrals)

    def _plan(
        self, budget_of: Callable[[str, str], ExhaustedBudget | None], causes: Causes, now: int, job: QueuedJob
    ) -> _Plan:
        if not job.is_waiting:
            return _Plan(None, _new_comment(job, ""), None)
        memory, eligible = self._file.memory, number_in(job.eligible_time)
        is_deferred = eligible in memory.ours and eligible > now
        is_requeued = job.restarts != "0" and eligible <= number_in(job.submit_time) + REQUEUE_DELAY.seconds + 5
        own = self._own_time(job) if is_deferred else 0 if is_requeued else eligible
        budget = budget_of(job.user, job.account) if memory.ours else None
        if budget and own < (ours := start_time_for(self._cluster, budget)):
            reason = causes.of_waiting(job._replace(eligible_time=str(ours)), budget.cause)
            return _Plan(None if eligible == ours else ours, _new_comment(job, budget.cause), reason, own)
        start_time = max(own, now) if is_deferred else None
        reason = causes.of_waiting(job._replace(eligible_time=str(start_time)) if start_time else job, "")
        said = cause_of(reason) if reason.message.startswith(NO_NODE_STARTS) else ""
        return _Plan(start_time, _new_comment(job, said), reason)

    def _own_time(self, job: QueuedJob) -> int:
        """The latest entry counts."""
        task = next((span.start for span in job.task_numbers), None) if "_" in job.id else None
        entries = reversed(self._file.memory.users.get(job.number, {}).items())
        return next((time for tasks, time in entries if task is None or any(task in s for s in task_spans(tasks))), 0)

    def _taken_apart(self, jobs: Sequence[QueuedJob]) -> Iterator[QueuedJob]:
        """squeue shows an array's waiting tasks as one, even if some have a start time or a comment of their own."""
        arrays, left = set(), _MOST_TASKS_LISTED
        for job in jobs:
            if "[" not in job.id or job.count_of_tasks > _MOST_TASKS_LISTED:
                yield job
            elif (left := left - job.count_of_tasks) >= 0:
                arrays.add(job.number)
        alike = defaultdict(list)
        for task in (task for task in self._commands.named_jobs(sorted(arrays), each_task=True) if task.is_waiting):
            alike[task.number, task.eligible_time, task.comment_text, task.account_text, self._own_time(task)].append(
                task
            )
        for first, *others in alike.values():
            numbers = (int(task.id.partition("_")[2]) for task in (first, *others))
            yield first._replace(id=f"{first.number}_[{job_numbers(numbers, sys.maxsize)}]")

    def _update(self, changes: Sequence[tuple[QueuedJob, _Change]]) -> int:
        """Returns for how many Slurm has done it."""
        alike, done = defaultdict[_Change, list[QueuedJob]](list), 0
        for job, change in changes:
            alike[change].append(job)
        for (start_time, comment), jobs in islice(alike.items(), _MOST_PROCESSES):
            try:
                self._commands.update_jobs(
                    [name for job in jobs for name in job.names_for_scontrol], start_time, comment
                )
                done += len(jobs)
            except OperationFailed as error:
                # One of them may have started or ended meanwhile.
                log.warning("%s", error)
            if start_time and comment and BUDGET_EXHAUSTED_CODE in comment:
                for job in (job for job in jobs if job.batch_flag == "0"):
                    attempt(self._notify, job.id, marked(split_comment(comment)[1]))
        return done


def _new_comment(job: QueuedJob, said: str) -> str | None:
    """None if it is as it should be. What we wrote when the job lost a node stays, until there is more to say."""
    if not (said or OUR_MARK in job.comment_text):
        return None
    is_outdated = job.our_comment.startswith(BUDGET_EXHAUSTED_CODE) or NO_NODE_STARTS in job.our_comment
    if not (said or is_outdated):
        return None
    own = split_comment(job.comment)[0]
    lead = f"{own} " if own else ""
    room = max(_LONGEST_COMMENT - len(os.fsencode(lead)), 0)
    ours = _marked(said).encode()[:room].decode(errors="ignore").rstrip() if said else ""
    wanted = lead + ours if BUDGET_EXHAUSTED_CODE in ours or NO_NODE_STARTS in ours else own
    return None if wanted == job.comment else wanted


_marked = lru_cache(256)(marked)
