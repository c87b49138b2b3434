"""Slurm ends a --no-requeue job whose node fails, even before it starts. So we let it be requeued until then."""

import logging
from collections.abc import Collection, Iterable

from nodetide.head.slurm.commands import Job, SlurmCommands
from nodetide.head.slurm.memory import Keeper, Requeueable
from nodetide.head.slurm.prolog import Prologs
from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)


def would_be_lost(job: Job) -> bool:
    return job.awaits_its_nodes and not (job.is_batch and job.may_requeue)


class NoRequeue:
    """
    Such a job must not start while Slurm may requeue it, even if the service dies.

    One whose prolog waits is safe, since that prolog undoes the change. Any other is held until the service has.
    """

    def __init__(self, commands: SlurmCommands, file: Keeper, prologs: Prologs) -> None:
        self._commands, self._file, self._prologs = commands, file, prologs
        self._changed = file.memory.requeueable

    def allow_requeue(self, jobs: Iterable[Job], in_prolog: Collection[str]) -> set[str]:
        """Returns those for which Slurm refused that."""
        chosen, refused = [job for job in jobs if job.is_batch and would_be_lost(job)], set()
        for job in chosen:
            is_held = job.id in self._changed and self._changed[job.id].is_held_by_us
            is_held |= not (job.number in in_prolog or job.is_held)
            self._changed[job.id] = Requeueable(number=job.number, is_held_by_us=is_held)
        self._file.save()
        for job in chosen:
            self._prologs.mark_no_requeue(job)
            try:
                self._commands.update_job(job.id, "Requeue=1", *["Priority=0"] * self._changed[job.id].is_held_by_us)
            except OperationFailed as error:
                log.warning("Job %s: %s", job.id, error)
                refused.add(job.id)
        return refused

    def restore(self, jobs: Iterable[Job], but: Collection[str] = ()) -> None:
        """`jobs` has each changed one that Slurm still knows. What fails is tried again at the next look."""
        known = {job.id for job in jobs}
        for job, change in list(self._changed.items()):
            if job in but and not change.is_held_by_us:
                continue
            try:
                if job in known:
                    self._commands.update_job(job, "Requeue=0")
                if job in known and change.is_held_by_us:
                    self._commands.release_job(job)
            except OperationFailed as error:
                log.warning("Job %s: %s", job, error)
            else:
                self._prologs.unmark(change.number)
                del self._changed[job]
        self._file.save()
