"""Gives the waiting jobs of a used-up budget a start time in its next period, and takes that back if it is raised."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.listings import JOBS_PER_CALL, JobDetails, Jobs, read_details
from nodetide.head.gridengine.planning import Look
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.jobs.start_times import start_time_for
from nodetide.head.state_file import StateFile
from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)


class Deferred(NamedTuple):
    user: str
    account: str
    start_time: int


class DeferredMemory(BaseModel):
    jobs: dict[int, Deferred] = {}


class OverBudget:
    def __init__(self, cluster: str, folder: Path, commands: Commands, reporter: Reporter) -> None:
        self._cluster, self._commands, self._reporter = cluster, commands, reporter
        self._file = StateFile(folder / "over-budget.json", DeferredMemory)

    def follow(self, look: Look, known: JobDetails, now: datetime) -> bool:
        """Returns whether it has changed any job."""
        deferred, jobs, changes = self._file.memory.jobs, look.jobs, defaultdict(list)
        held = set(jobs.held)
        for number in deferred.keys() - held:
            del deferred[number]
        # Its user may have moved it to another account.
        deferred |= {n: deferred[n]._replace(account=each.account) for n, each in known.of(deferred.keys()).items()}
        due = {number: time for number, job in deferred.items() if (time := self._time_for(job, now)) != job.start_time}
        # Its user may have given it a start time of their own since.
        for number, details in read_details(self._commands, sorted(due)).items():
            if details.not_before == deferred[number].start_time:
                changes[due[number] or int(now.timestamp())].append(number)
                deferred[number] = deferred[number]._replace(start_time=due[number] or deferred[number].start_time)
            else:
                del deferred[number]
        for number, job in self._waiting(look, known, now).items():
            if start_time := self._time_for(job, now):
                changes[start_time].append(number)
                deferred[number] = job._replace(start_time=start_time)
        self._file.save()
        for start_time, numbers in changes.items():
            self._set_start_time(numbers, start_time)
        return bool(changes)

    def explain(self, jobs: Jobs, now: datetime) -> None:
        held = set(jobs.held)
        for number, job in self._file.memory.jobs.items():
            if number in held and (budget := self._reporter.budget_against(job.user, job.account, now)):
                jobs.over_budget.setdefault(budget.reason, []).append(number)
                held.remove(number)
        jobs.held = [number for number in jobs.held if number in held]

    def _waiting(self, look: Look, known: JobDetails, now: datetime) -> dict[int, Deferred]:
        """Those that could use one of the pools."""
        exhausted = self._reporter.exhausted(now)
        waiting = (each for each in look.jobs.waiting.items() if exhausted and look.matcher.route(each[0]).places)
        owners = {number: asks.owner for asks, alike in waiting for number in alike.jobs}
        found = known.of(owners.keys()) if any(budget.account for budget in exhausted) else {}
        return {n: Deferred(user, found[n].account if n in found else "", 0) for n, user in owners.items()}

    def _time_for(self, job: Deferred, now: datetime) -> int | None:
        budget = self._reporter.budget_against(job.user, job.account, now)
        return start_time_for(self._cluster, budget) if budget else None

    def _set_start_time(self, numbers: Sequence[int], start_time: int) -> None:
        when = f"{datetime.fromtimestamp(start_time, UTC):%Y%m%d%H%M.%S}"
        for first in range(0, len(numbers), JOBS_PER_CALL):
            try:
                self._commands.output("qalter", "-a", when, ",".join(map(str, numbers[first : first + JOBS_PER_CALL])))
            except OperationFailed as error:
                # One of them may have ended meanwhile.
                log.warning("%s", error)
