"""Jobs that a limit or a quota turned away. They wait, and block nobody, until the function app says that they fit.

They wait for a start time, and not on hold. So an admin's hold is never touched, and without us they try again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from nodetide.head.slurm.commands import Job, SlurmCommands
from nodetide.head.slurm.jobs import REQUEUE_DELAY, Requeues, attempt, cause_of
from nodetide.head.slurm.memory import Deferred, Memory
from nodetide.model.messages.events import Need
from nodetide.model.messages.replies import Fit
from nodetide.model.names import pool_of
from nodetide.model.reasons import job_numbers

_DEFERRED_FOR = timedelta(minutes=10)
_MOST_NEEDS, _MOST_CHARACTERS = 50, 200
# Each takes a few calls, and the service has more to do. The rest follow at the next look.
_MOST_CHANGES = 200


class DeferredJobs:
    def __init__(self, cluster: str, commands: SlurmCommands, memory: Memory, requeues: Requeues) -> None:
        self._cluster, self._commands, self._requeues = cluster, commands, requeues
        self._jobs = memory.deferred
        self._pending: dict[str, Job] = {}

    def add(self, job: Job, cause: str, now: datetime) -> None:
        """While Slurm still shows its nodes."""
        before = self._jobs.get(job.id)
        entry = self._jobs[job.id] = Deferred(since=now, cause=cause)
        if before:
            entry.needs, entry.partitions = before.needs, before.partitions
            # Slurm may have chosen other nodes than those that we counted on, and would do so again.
            entry.not_before = now + REQUEUE_DELAY if before.is_let_go else before.not_before
        pools = Counter(filter(None, (pool_of(self._cluster, node) for node in job.nodes)))
        entry.needs[job.partitions] = dict(sorted(pools.items()))

    def follow(self, jobs: Iterable[Job], now: datetime) -> None:
        """`jobs` has each deferred one that Slurm still knows."""
        found = {job.id: job for job in jobs if job.id in self._jobs}
        self._pending = {name: job for name, job in found.items() if job.state == "PENDING"}
        for name, entry in list(self._jobs.items()):
            if name not in found or found[name].state in ("RUNNING", "SUSPENDED"):
                del self._jobs[name]
            elif (job := self._pending.get(name)) and not entry.is_let_go:
                self._follow(job, entry, now)

    def needs(self) -> list[Need]:
        alike = defaultdict(list)
        for job, entry in self._waiting():
            for nodes in entry.needs.values():
                alike[tuple(nodes.items())].append(int(job.number))
        return [
            Need(nodes=dict(nodes), jobs=job_numbers(numbers, _MOST_CHARACTERS), count=len(numbers))
            for nodes, numbers in list(alike.items())[:_MOST_NEEDS]
        ]

    def take(self, fit: Fit, basis: datetime, now: datetime) -> None:
        """In the order in which they were turned away."""
        alike = [(job, entry) for job, entry in self._waiting() if fit.nodes in entry.needs.values()]
        answered = [(job, entry) for job, entry in alike if entry.since < basis]
        going = [(job, entry) for job, entry in answered if now >= (entry.not_before or now)][: fit.count]
        for job, entry in going[:_MOST_CHANGES]:
            # With a reason, it is left to wait in Slurm's own queue.
            self._say(job, entry, cause_of(fit.reason) if fit.reason and fit.count >= len(alike) else "")
            self._let_go(job, entry)
        staying = [(job, entry) for job, entry in answered[fit.count :] if not entry.is_let_go]
        for job, entry in staying if fit.reason else ():
            if fit.nodes == [*entry.needs.values()][-1]:
                self._say(job, entry, cause_of(fit.reason))
            if entry.until and now > entry.until - _DEFERRED_FOR / 2:
                self._defer(job, entry, now)

    def _waiting(self) -> Iterator[tuple[Job, Deferred]]:
        for name, entry in self._jobs.items():
            if name in self._pending and not entry.is_let_go:
                yield self._pending[name], entry

    def _follow(self, job: Job, entry: Deferred, now: datetime) -> None:
        if entry.asked is None:
            untried = [name for name in job.partitions.split(",") if name not in entry.needs]
            if not untried:
                entry.asked = job.size, job.partitions
                self._defer(job, entry, now)
            # Slurm would choose the same partition again.
            elif attempt(self._commands.update_job, job.id, f"Partition={','.join(untried)}", "StartTime=now"):
                entry.partitions, entry.asked = entry.partitions or job.partitions, (job.size, ",".join(untried))
        elif entry.asked != (job.size, job.partitions):
            # Its user has changed it.
            entry.partitions = entry.partitions if entry.asked[1] == job.partitions else None
            self._say(job, entry, "")
            self._let_go(job, entry)
            del self._jobs[job.id]

    def _defer(self, job: Job, entry: Deferred, now: datetime) -> None:
        if attempt(self._commands.update_job, job.id, f"StartTime=now+{_DEFERRED_FOR.seconds}"):
            entry.until = now + _DEFERRED_FOR

    def _let_go(self, job: Job, entry: Deferred) -> None:
        widened = [f"Partition={entry.partitions}"] if entry.partitions else []
        if attempt(self._commands.update_job, job.id, *widened, "StartTime=now"):
            entry.is_let_go, entry.needs, entry.partitions = True, {}, None

    def _say(self, job: Job, entry: Deferred, cause: str) -> None:
        if cause != entry.cause and attempt(self._requeues.comment, job.id, cause):
            entry.cause = cause
