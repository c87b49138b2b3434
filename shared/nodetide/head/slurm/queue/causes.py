"""Sets a job beside its partitions' pools. The service and a user's `why` both find the cause this way."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache

from nodetide.core.jobs.waiting import NO_NODE_STARTS, PoolNote, PoolState, booting, cause_of_wait
from nodetide.head.slurm.queue.commands import Nodes, QueuedJob, number_in
from nodetide.model.hostlist import expand, fold
from nodetide.model.reasons import BUDGET_EXHAUSTED_CODE, Reason


def stem_of(node: str) -> str:
    """What the names of a pool's nodes begin with."""
    return node.rpartition("-")[0]


class Causes:
    def __init__(self, nodes: Sequence[Nodes], notes: Mapping[str, PoolNote], now: datetime) -> None:
        """`notes` are by stem."""
        self._notes, self._now = notes, now
        self._cold = set[str]().union(*(each.names for each in nodes if not each.is_up))
        self._members: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        for each in nodes:
            is_stopped, pools = each.is_stopped, self._members[each.partition]
            for name in each.names:
                pools[stem_of(name)].append(is_stopped)
        # A long queue has few kinds of job.
        self.pools_in, self._cause = cache(self._pools_in), cache(self._find_cause)

    def of_waiting(self, job: QueuedJob, said: str) -> Reason:
        return self._cause(job.reason, number_in(job.eligible_time) > self._now.timestamp(), said, job.partitions)

    def of_starting(self, job: QueuedJob) -> tuple[str, list[str], int | None]:
        """What `booting` takes."""
        cold = expand(job.nodes) & self._cold
        notes = [self._notes.get(stem) or PoolNote(pool=stem) for stem in sorted({*map(stem_of, cold)})]
        usual = max((note.usual_boot_seconds for note in notes if note.usual_boot_seconds is not None), default=None)
        return fold(cold), [note.pool for note in notes], usual

    def of(self, job: QueuedJob) -> Reason | None:
        """A job's user can write its comment too, so that counts only where we may have written it."""
        code, _, message = job.our_comment.partition(": ")
        if job.is_waiting and not self._members and message.startswith(NO_NODE_STARTS):
            # PrivateData=nodes hides the pools' notes from a user.
            return self._cause(job.reason, True, job.our_comment, job.partitions)
        if job.is_waiting:
            return self.of_waiting(job, job.our_comment * (job.restarts != "0" or code == BUDGET_EXHAUSTED_CODE))
        if job.state == "CANCELLED" and job.batch_flag == "0" and code == BUDGET_EXHAUSTED_CODE:
            advice = "Run it again then, or when an admin has raised the amount."
            return Reason(code=code, kind="limit", message=message, advice=advice)
        return booting(*self.of_starting(job)) if job.awaits_its_nodes else None

    def _pools_in(self, partitions: str) -> list[PoolState]:
        found = {stem: own for name in partitions.split(",") for stem, own in self._members.get(name, {}).items()}
        return [PoolState(self._notes[stem], len(own), sum(own)) for stem, own in found.items() if stem in self._notes]

    def _find_cause(self, text: str, is_deferred: bool, said: str, partitions: str) -> Reason:
        return cause_of_wait(text, is_deferred, said, self.pools_in(partitions), self._now)
