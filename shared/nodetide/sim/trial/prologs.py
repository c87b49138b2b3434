"""What head/slurm/prolog.bash does, without its pipes."""

from collections.abc import Collection, Mapping

from nodetide.head.slurm.commands import Job
from nodetide.head.slurm.nodes import SlurmNode
from nodetide.sim.trial.slurm import Controller, ModelJob


class ModelPrologs:
    def __init__(self, controller: Controller, most_waiting: int) -> None:
        self._controller, self._most_waiting = controller, most_waiting
        self._cold: set[str] = set()
        self._marked: set[str] = set()
        self._is_served = False
        controller.start_prolog = self._start

    def lose_service(self) -> None:
        self._is_served = False
        self.let_go(self._waiting())

    def waiting(self) -> set[str]:
        self._is_served = True
        return self._waiting()

    def let_go(self, jobs: Collection[str]) -> None:
        for job in self._controller.queue:
            if job.id in jobs and job.is_in_prolog:
                self._end(job)

    def publish(self, nodes: Mapping[str, SlurmNode], timeout: int | None) -> None:
        self._cold = {name for name, node in nodes.items() if not node.is_up}

    def mark_no_requeue(self, job: Job) -> None:
        self._marked.add(job.number)

    def unmark(self, job: str) -> None:
        self._marked.discard(job)

    def _waiting(self) -> set[str]:
        return {job.id for job in self._controller.queue if job.is_in_prolog}

    def _start(self, job: ModelJob) -> None:
        has_pipe = self._is_served and len(self._waiting()) <= self._most_waiting
        if not (has_pipe and any(node.name in self._cold for node in job.nodes)):
            self._end(job)

    def _end(self, job: ModelJob) -> None:
        # With no pipe at all, the site is one that has no prolog.
        if job.id in self._marked and self._most_waiting:
            job.may_requeue = False
        self._controller.end_prolog(job)
