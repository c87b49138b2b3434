"""The last output of `squeue`. Slurm sends its whole queue for each, so a long one is read only when it matters."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodetide.head.slurm.commands import Job
from nodetide.head.slurm.nodes import SlurmNode

_SHORT_QUEUE, _KEPT_PER_JOB = 500, timedelta(milliseconds=2)
_LONGEST_KEPT = timedelta(minutes=2)
_OF_JOBS = frozenset(["idle", "allocated", "mixed", "completing", "planned"])


@dataclass(frozen=True)
class JobList:
    jobs: list[Job]
    read_at: datetime
    # Of all partitions.
    queue_length: int
    # As sinfo had them just before.
    flags: Mapping[str, frozenset[str]]

    def still_serves(self, nodes: Mapping[str, SlurmNode], now: datetime) -> bool:
        """While jobs only start and end on nodes that are up, the nodes' own states say all that is needed."""
        if self.queue_length <= _SHORT_QUEUE or nodes.keys() != self.flags.keys():
            return False
        changed = [node for name, node in nodes.items() if node.flags != self.flags[name]]
        is_routine = all(node.is_up and node.flags ^ self.flags[node.name] <= _OF_JOBS for node in changed)
        is_recent = self.read_at <= now < self.read_at + min(self.queue_length * _KEPT_PER_JOB, _LONGEST_KEPT)
        return is_routine and is_recent and not any(node.phase == "starting" for node in nodes.values())

    def nodes_with_jobs(self, nodes: Mapping[str, SlurmNode]) -> set[str]:
        """Of those whose state has not changed since. One whose job is suspended shows as idle."""
        names = set[str]().union(*(job.nodes for job in self.jobs if job.has_started)) & nodes.keys()
        return {name for name in names if nodes[name].flags == self.flags[name]}
