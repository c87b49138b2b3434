"""Slurm places a new job at once, before any round can give it a start time. This stops it before it runs.

A job is taken back only while it cannot start: it waits in our prolog, or one of its nodes has been given no VM.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from nodetide.head.jobs.reporter import Reporter
from nodetide.head.jobs.start_times import start_time_for
from nodetide.head.slurm.commands import Job
from nodetide.head.slurm.jobs import attempt
from nodetide.head.slurm.queue.commands import QueueCommands
from nodetide.model.api.jobs import ExhaustedBudget
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import expand

log = logging.getLogger(__name__)

# In seconds. The resume hook's event comes well within this, and the node is then powering down for as long.
_WITHHELD_FOR = 20


class Stop(NamedTuple):
    job: Job
    cause: str
    start_time: int


class OverBudget:
    """The thread that ships the outbox calls `withheld`, and the one that tends the nodes the rest."""

    def __init__(self, cluster: str, reporter: Reporter, commands: QueueCommands, wake: Callable[[], None]) -> None:
        self._cluster, self._reporter, self._commands, self._wake = cluster, reporter, commands, wake
        self._withheld_at: dict[str, float] = {}
        # The jobs that had their nodes before their budget was used up, or that no such budget covers.
        self._spared: set[tuple[str, datetime | None]] = set()
        self._has_looked = False

    @property
    def _exhausted(self) -> list[ExhaustedBudget]:
        return self._reporter.exhausted(datetime.now(UTC))

    @property
    def without_a_vm(self) -> set[str]:
        now = time.monotonic()
        return {node for node, since in self._withheld_at.copy().items() if now < since + _WITHHELD_FOR}

    def withheld(self, nodes: set[str]) -> set[str]:
        """Of the nodes that Slurm wants started, those that only such jobs want."""
        if not self._exhausted:
            return set()
        unwanted, wanted = self.without_a_vm, set[str]()
        try:
            for names, budget in self._starting_jobs().values():
                (unwanted if budget else wanted).update(names)
        except OperationFailed as error:
            log.warning("%s", error)
            return set()
        found = (nodes & unwanted) - wanted
        self._withheld_at.update(dict.fromkeys(found, time.monotonic()))
        for node in nodes - found:
            self._withheld_at.pop(node, None)
        return found

    def jobs_to_stop(
        self, jobs: Iterable[Job], in_prolog: Collection[str], starts_for: Callable[[Job], set[str]]
    ) -> list[Stop]:
        """`starts_for` gives the nodes that Slurm starts for a job's sake. Their hook's event may be yet to come."""
        starting = {(job.id, job.allocated_at): job for job in jobs if job.awaits_its_nodes}
        if not (self._exhausted and self._has_looked):
            self._spared, self._has_looked = set(starting), True
            return []
        self._spared &= starting.keys()
        withheld = self.without_a_vm
        stuck = {
            key: job
            for key, job in starting.items()
            if job.nodes & withheld or (job.number in in_prolog and key not in self._spared)
        }
        found, stops = self._starting_jobs() if stuck else {}, []
        for key, job in stuck.items():
            if budget := found[job.id][1] if job.id in found else None:
                stops.append(Stop(job, budget.cause, start_time_for(self._cluster, budget)))
                self._withheld_at.update(dict.fromkeys(starts_for(job), time.monotonic()))
            elif job.id in found:
                self._spared.add(key)
                # The snapshot then asks for their VMs.
                for node in job.nodes:
                    self._withheld_at.pop(node, None)
        if stops:
            self._wake()
        return stops

    def take_back(self, stops: Iterable[Stop], requeue: Callable[[str], None]) -> None:
        """A heterogeneous job is requeued whole. Each gets its start time at once, or 22.05 would place it again."""
        wholes = defaultdict[str, list[Stop]](list)
        for stop in stops:
            wholes[stop.job.leader or stop.job.id].append(stop)
        for whole, parts in wholes.items():
            if not parts[0].job.is_batch:
                attempt(self._commands.cancel, whole)
            elif attempt(requeue, whole):
                for job, _, start_time in parts:
                    attempt(partial(self._defer, start_time=start_time), job.id)

    def _defer(self, job: str, start_time: int) -> None:
        self._commands.update_jobs([job], start_time)

    def _starting_jobs(self) -> dict[str, tuple[set[str], ExhaustedBudget | None]]:
        now = datetime.now(UTC)
        return {
            job.id: (expand(job.nodes), self._reporter.budget_against(job.user, job.account, now))
            for job in self._commands.jobs("--states=CONFIGURING")
        }
