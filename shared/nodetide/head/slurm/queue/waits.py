"""Keeps the jobs of a used-up budget waiting, and says in a job's comment what nodetide makes it wait for."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from nodetide.core.jobs.waiting import NO_NODE_STARTS
from nodetide.core.reasons import BUDGET_EXHAUSTED_CODE
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.jobs.start_times import start_time_for
from nodetide.head.slurm.hooks import OUR_MARK, marked
from nodetide.head.slurm.jobs import REQUEUE_DELAY, attempt, cause_of
from nodetide.head.slurm.queue.causes import Causes
from nodetide.head.slurm.queue.commands import QueueCommands, QueuedJob, number_in
from nodetide.head.state_file import StateFile
from nodetide.model.api.jobs import ExhaustedBudget
from nodetide.model.errors import OperationFailed
from nodetide.model.reasons import Reason

log = logging.getLogger(__name__)

# In one round. Each job is a call to the controller, and each different comment a process.
_MOST_START_TIMES, _MOST_COMMENTS, _MOST_PROCESSES = 10_000, 1000, 300
# In bytes. Slurm would refuse a longer one, and with it the start time.
_LONGEST_COMMENT = 1023

_Change = tuple[int | None, str | None]


class WaitsMemory(BaseModel):
    # The start times that we have given jobs, and those that their users had, by job.
    ours: set[int] = set()
    users: dict[str, int] = {}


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
        budget_of = cache(lambda user, account: self._reporter.budget_against(user, account, now))
        reasons, deferrals, comments = {}, list[tuple[QueuedJob, _Change]](), list[tuple[QueuedJob, _Change]]()
        for job in jobs:
            start_time, said = None, ""
            if job.id in limited and job.is_waiting:
                reasons[job.id] = causes.of_waiting(job, limited[job.id])
                continue
            if job.is_waiting:
                budget = budget_of(job.user, job.account) if exhausted else None
                start_time, said, reasons[job.id] = self._for_waiting(job, budget, causes, int(now.timestamp()))
            comment = _new_comment(job, said) if said or OUR_MARK in job.comment_text else None
            if start_time or comment is not None:
                (deferrals if start_time else comments).append((job, (start_time, comment)))
        numbers = {job.number for job in jobs} if memory.users else set()
        memory.ours = {time for time in memory.ours if time > now.timestamp()}
        memory.users = {job: time for job, time in memory.users.items() if job in numbers and time > now.timestamp()}
        self._file.save()
        done = self._update([*deferrals[:_MOST_START_TIMES], *comments[:_MOST_COMMENTS]])
        return reasons, 0 < done < len(deferrals)

    def _for_waiting(
        self, job: QueuedJob, budget: ExhaustedBudget | None, causes: Causes, now: int
    ) -> tuple[int | None, str, Reason]:
        """Any new start time, what its comment should say, and its cause."""
        memory, eligible = self._file.memory, number_in(job.eligible_time)
        is_deferred = eligible in memory.ours and eligible > now
        is_requeued = job.restarts != "0" and eligible <= number_in(job.submit_time) + REQUEUE_DELAY.seconds + 5
        own = memory.users.get(job.number, 0) if is_deferred else 0 if is_requeued else eligible
        if budget and own < (ours := start_time_for(self._cluster, budget)):
            if own > now:
                memory.users[job.number] = own
            said = budget.cause
            reason = causes.of_waiting(job._replace(eligible_time=str(ours)), said)
            return None if eligible == ours else ours, said, budget.reason if reason.kind == "limit" else reason
        start_time = max(own, now) if is_deferred else None
        reason = causes.of_waiting(job._replace(eligible_time=str(start_time)) if start_time else job, "")
        return start_time, cause_of(reason) if reason.message.startswith(NO_NODE_STARTS) else "", reason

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
                    attempt(self._notify, job.id, comment[comment.find(OUR_MARK) :])
        return done


def _new_comment(job: QueuedJob, said: str) -> str | None:
    """None if it is as it should be. What we wrote when the job lost a node stays, until there is more to say."""
    is_outdated = job.our_comment.startswith(BUDGET_EXHAUSTED_CODE) or NO_NODE_STARTS in job.our_comment
    if not (said or is_outdated):
        return None
    own = job.comment.partition(OUR_MARK)[0].rstrip()
    lead = f"{own} " if own else ""
    room = max(_LONGEST_COMMENT - len(os.fsencode(lead)), 0)
    ours = _marked(said).encode()[:room].decode(errors="ignore").rstrip() if said else ""
    wanted = lead + ours if BUDGET_EXHAUSTED_CODE in ours or NO_NODE_STARTS in ours else own
    return None if wanted == job.comment else wanted


_marked = lru_cache(256)(marked)
