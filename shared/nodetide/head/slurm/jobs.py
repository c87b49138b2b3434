"""Jobs whose nodes are lost: they are told why, and spared the two minutes that Slurm holds a requeued job."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from nodetide.head.slurm.commands import Job, SlurmCommands
from nodetide.head.slurm.hooks import OUR_MARK, marked
from nodetide.head.slurm.memory import Memory
from nodetide.model.errors import OperationFailed
from nodetide.model.reasons import Reason

log = logging.getLogger(__name__)

# Slurm holds a requeued job this long by itself.
REQUEUE_DELAY = timedelta(minutes=2)
# It is a sentence, or begins with a code.
_OUR_PART = re.compile(rf"(?:^| ){OUR_MARK} (?=[A-Z]|[\w.]+: )")


class Loss(NamedTuple):
    cause: str
    # Not where the job would at once meet the same refusal.
    may_restart: bool = False
    # The job is to wait until all its nodes fit.
    is_over_a_limit: bool = False


def cause_of(reason: Reason | None) -> str:
    """At a limit, the job's user can do something about it."""
    if reason is None:
        return "The node was released, as by `nodetide down`."
    return f"{reason.code}: {reason.message}" + f" {reason.advice}" * is_a_limit(reason)


def is_a_limit(reason: Reason | None) -> bool:
    return reason is not None and reason.kind in ("limit", "quota")


def split_comment(comment: str) -> tuple[str, str]:
    """Its user's own text, and what we have added, without our mark."""
    found = _OUR_PART.search(comment)
    return (comment[: found.start()], comment[found.end() :].strip()) if found else (comment, "")


def attempt(change: Callable[..., None], job: str, *arguments: str) -> bool:
    try:
        change(job, *arguments)
    except OperationFailed as error:
        # The job may have ended meanwhile.
        log.warning("Job %s: %s", job, error)
        return False
    return True


class Requeues:
    def __init__(self, commands: SlurmCommands, memory: Memory) -> None:
        self._commands, self._memory = commands, memory
        self._told: set[str] = set()

    def announce(self, job: Job, loss: Loss, now: datetime) -> None:
        """Before its nodes are forced down."""
        if attempt(self.comment, job.id, loss.cause) and job.id in self._memory.deferred:
            # Or the limit that it still waits for would never be named again.
            self._memory.deferred[job.id].cause = loss.cause
        if not job.is_batch:
            attempt(self._commands.notify, job.id, marked(loss.cause))
        elif loss.may_restart:
            self._memory.requeued[job.id] = now

    def tell_queued(self, jobs: Iterable[Job], causes: Mapping[str, str]) -> None:
        """An `srun` or `salloc` would wait in silence while its partition's stopped nodes are held."""
        queued = [job for job in jobs if job.state == "PENDING" and not job.is_batch]
        self._told &= {job.id for job in queued}
        for job in (job for job in queued if job.id not in self._told):
            if cause := next(filter(None, map(causes.get, job.partitions.split(","))), None):
                self._told.add(job.id)
                attempt(self._commands.notify, job.id, marked(f"No further node can start for now. {cause}"))

    def release(self, jobs: Iterable[Job], now: datetime) -> None:
        requeued = self._memory.requeued
        for job in jobs:
            if job.state == "PENDING" and job.id in requeued:
                attempt(self._commands.update_job, job.id, "StartTime=now")
                del requeued[job.id]
        self._memory.requeued = {job: since for job, since in requeued.items() if now < since + REQUEUE_DELAY}

    def comment(self, job: str, cause: str) -> None:
        """After the user's own text. Without a cause, only that stays."""
        own = split_comment(self._commands.comment_of(job))[0]
        self._commands.update_job(job, f"Comment={f'{own} {marked(cause)}'.lstrip() if cause else own}")
