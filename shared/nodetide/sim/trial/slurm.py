"""Slurm's controller, as far as power saving goes. The real head code reads and steers it.

tests/end_to_end/slurm/test_model.py takes it and a real Slurm through the same steps.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from nodetide.core.slurm.definitions import SUSPEND_TIMEOUT, never_suspended
from nodetide.head.slurm.commands import Job, Partition, SlurmCommands
from nodetide.head.slurm.hooks import GAVE_UP
from nodetide.head.slurm.nodes import SlurmNode
from nodetide.head.splitting import by_job
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import fold
from nodetide.sim.trial.engine import Broken
from nodetide.sim.trial.stage import Stage

PARTITION = "all"
_HOLD_AFTER_REQUEUE = 120
_SLURMD_TIMEOUT = 300
_PERIODIC_CHECK = 30
_RESERVATION_SECONDS = 60


@dataclass(eq=False)
class ModelJob:
    id: str
    size: int
    seconds: float
    is_batch: bool = True
    # As its user submitted it.
    no_requeue: bool = False
    may_requeue: bool = field(init=False)
    is_held: bool = False
    not_before: float = 0
    comment: str = ""
    was_notified: bool = False
    nodes: list["ModelNode"] = field(default_factory=list)
    # By the head's clock.
    allocated_at: datetime | None = None
    was_all_cold: bool = False
    is_in_prolog: bool = False
    ends_at: float | None = None

    def __post_init__(self) -> None:
        self.may_requeue = not self.no_requeue

    @property
    def state(self) -> str:
        return "RUNNING" if self.ends_at else "CONFIGURING" if self.nodes else "PENDING"


@dataclass(eq=False)
class ModelNode:
    name: str
    power: Literal["powered_down", "powering_up", "on", "powering_down"] = "powered_down"
    since: float = 0
    # down, drain, power_up and power_down.
    marks: set[str] = field(default_factory=set)
    reason: str | None = None
    job: ModelJob | None = None
    # The VM whose daemon has registered, and when it last answered.
    vm: str | None = None
    heard_at: float = 0
    reserved_until: float = 0


class Controller(SlurmCommands):
    def __init__(self, stage: Stage) -> None:
        self._stage, self._engine, self._referee = stage, stage.engine, stage.referee
        ((name, self._pool),) = stage.spec.pools.items()
        self._nodes = {node: ModelNode(node) for node in stage.spec.node_names(name)}
        self._never_suspended = never_suspended(stage.spec)
        self._resume_timeout = int(self._pool.boot_timeout.total_seconds()) + 60
        self._next_check = 0.0
        # With the jobs of other partitions.
        self.queue_length = self._engine.random.choice([0, 50_000])
        self.queue: list[ModelJob] = []
        # Called before each command that changes something, when a job has got its nodes, and when Slurm ends one.
        self.before_command: Callable[[], None] = lambda: None
        self.start_prolog: Callable[[ModelJob], None] = self.end_prolog
        self.on_ended: Callable[[ModelJob, bool], None] = lambda job, is_by_command: None
        self.is_service_away: Callable[[], bool] = lambda: False

    def view(self) -> object:
        """Changes whenever the output of sinfo or squeue would."""
        nodes = [(n.power, *sorted(n.marks), n.reason, n.job, n.job and n.job.ends_at) for n in self._nodes.values()]
        return nodes, len(self.queue)

    def tick(self) -> None:
        for node in self._nodes.values():
            self._watch(node)
        self.schedule()
        if is_checking := self._engine.seconds >= self._next_check:
            self._next_check = self._engine.seconds + _PERIODIC_CHECK
        for job in list(self.queue):
            if is_checking and not job.is_in_prolog:
                self._start_if_up(job)
            self._complete_if_done(job)
        self._suspend([node for node in self._nodes.values() if self._is_due_to_suspend(node)])
        self._resume(
            [n for n in self._nodes.values() if n.power == "powered_down" and (n.job or "power_up" in n.marks)]
        )

    def schedule(self) -> None:
        """As with backfill, a job that cannot start holds up no other."""
        now = self._engine.seconds
        for job in self.queue:
            if job.nodes or job.is_held or job.is_in_prolog or now < job.not_before:
                continue
            free = [node for node in self._nodes.values() if self._is_free(node)]
            if len(free) >= job.size:
                job.nodes = sorted(free, key=lambda node: node.power != "on")[: job.size]
                job.was_all_cold = all(node.power == "powered_down" and not node.marks for node in job.nodes)
                job.allocated_at, job.is_in_prolog = self._stage.head_time(), True
                for node in job.nodes:
                    node.job = job
                self.start_prolog(job)

    def end_prolog(self, job: ModelJob) -> None:
        job.is_in_prolog = False
        self._start_if_up(job)

    def cancel(self, job: ModelJob) -> None:
        self._engine.tell(f"user: cancels job {job.id}")
        self._end(job)

    # What the service calls

    def nodes(self, cluster: str) -> dict[str, SlurmNode]:
        found = {}
        for name, node in self._nodes.items():
            flags = frozenset({"cloud", node.power, "allocated" if node.job else "idle", *node.marks})
            found[name] = SlurmNode(name, flags, node.reason, 2, 3000)
        return found

    def jobs(self, cluster: str, also: Collection[str] = ()) -> list[Job]:
        return [_row_of(job) for job in self.queue if job.nodes or job.id in also]

    def running_config(self) -> dict[str, str]:
        return {}

    def partitions(self) -> dict[str, Partition]:
        return {PARTITION: Partition(frozenset(self._nodes), self._resume_timeout)}

    def reserve(self, name: str, nodes: Collection[str]) -> None:
        self.before_command()
        for node in nodes:
            self._nodes[node].reserved_until = self._engine.seconds + _RESERVATION_SECONDS

    def end_reservation(self, name: str) -> None:
        self.before_command()
        for node in self._nodes.values():
            node.reserved_until = 0

    def update(self, nodes: Sequence[str], *settings: str) -> None:
        self.before_command()
        self._engine.tell(f"head: scontrol update {fold(nodes)} {' '.join(settings)[:70]}")
        given = dict(setting.split("=", 1) for setting in settings)
        for node in map(self._nodes.__getitem__, nodes):
            node.reason = given.get("Reason", node.reason)
            state = given.get("State", "").lower()
            if node.job and (state in ("down", "power_down_force") or (state == "drain" and node.power != "on")):
                for other in node.job.nodes if all(map(self._is_served, node.job.nodes)) else ():
                    self._referee.check_ending_jobs(other.vm or "", "is forced down in Slurm")
                self._fail(node.job, is_by_command=True)
            if state in ("idle", "resume"):
                # As on 24.11 without accounting, the reason stays.
                node.marks = set()
            elif state:
                node.marks.add("power_down" if state.startswith("power_down") else state)
            if state == "power_down_asap":
                node.marks.add("drain")
            if state == "power_down_force" and node.power == "powering_up":
                node.power = "on"

    def set_addresses(self, addresses: Mapping[str, str]) -> None:
        """As at a site where names resolve, a daemon registers without this."""

    def comment_of(self, job: str) -> str:
        return self._job(job).comment

    def update_job(self, job: str, *settings: str) -> None:
        self.before_command()
        self._engine.tell(f"head: scontrol update job {job} {' '.join(settings)[:90]}")
        found, given = self._job(job), dict(setting.split("=", 1) for setting in settings)
        found.comment = given.get("Comment", found.comment)
        found.may_requeue = given["Requeue"] == "1" if "Requeue" in given else found.may_requeue
        found.is_held |= given.get("Priority") == "0"
        if "StartTime" in given:
            found.not_before = self._engine.seconds + int(given["StartTime"].partition("+")[2] or 0)

    def release_job(self, job: str) -> None:
        self.before_command()
        self._job(job).is_held = False

    def notify(self, job: str, message: str) -> None:
        self._job(job).was_notified = True

    def _job(self, name: str) -> ModelJob:
        if found := next((job for job in self.queue if job.id == name), None):
            return found
        raise OperationFailed("scontrol failed: Invalid job id specified")

    def _is_served(self, node: ModelNode) -> bool:
        return self._referee.is_alive(node.vm or "") and node.name not in self._referee.forced

    def _is_free(self, node: ModelNode) -> bool:
        is_closed = node.marks - {"power_up"} or node.power == "powering_down"
        return not (node.job or is_closed or self._engine.seconds < node.reserved_until)

    def _watch(self, node: ModelNode) -> None:
        now, daemons = self._engine.seconds, self._stage.daemons
        if node.power == "powering_up":
            # Slurm accepts only a daemon whose machine booted after the resume.
            vms = self._stage.cloud.vms
            fresh = (
                vm
                for vm, booted in daemons.items()
                if booted >= node.since and self._referee.node_of(vms[vm]) == node.name
            )
            if vm := next(fresh, None):
                self._engine.tell(f"slurm: {vm} registers")
                node.power, node.since, node.vm = "on", now, vm
            elif now > node.since + self._resume_timeout:
                self._fail(node.job)
                node.power, node.reason, node.marks = "powered_down", "ResumeTimeout reached", {"down", "power_down"}
                self._stage.post("failure", nodes=node.name, closed=True, reason=GAVE_UP)
        elif node.power == "powering_down" and now > node.since + SUSPEND_TIMEOUT:
            node.power = "powered_down"
        if node.power != "on" or node.vm in daemons:
            node.heard_at = now
        elif now > node.heard_at + _SLURMD_TIMEOUT and "down" not in node.marks:
            self._fail(node.job)
            node.marks.add("down")
            node.reason = "Not responding"

    def _start_if_up(self, job: ModelJob) -> None:
        if job.state == "CONFIGURING" and all(node.power == "on" for node in job.nodes):
            self._engine.tell(f"slurm: job {job.id} runs on {fold(node.name for node in job.nodes)}")
            if job.no_requeue and job.may_requeue and not self._was_left_halfway(job):
                raise Broken(f"Promise 5: job {job.id} is --no-requeue, and starts while Slurm may requeue it.")
            job.ends_at = self._engine.seconds + job.seconds
            self._referee.jobs.update(node.vm or "" for node in job.nodes)

    def _was_left_halfway(self, job: ModelJob) -> bool:
        """Slurm has no one command that makes a job requeueable and powers its node down."""
        return job.is_held and self.is_service_away()

    def _complete_if_done(self, job: ModelJob) -> None:
        if job.ends_at and self._engine.seconds >= job.ends_at and all(n.vm in self._stage.daemons for n in job.nodes):
            self._engine.tell(f"slurm: job {job.id} completes")
            self._end(job)

    def _fail(self, job: ModelJob | None, is_by_command: bool = False) -> None:
        if job and job.is_batch and job.may_requeue:
            self._engine.tell(f"slurm: job {job.id} is requeued")
            if job.no_requeue and job.ends_at and not self._was_left_halfway(job):
                raise Broken(f"Promise 5: job {job.id} is --no-requeue, has started, and will run again.")
            self._vacate(job)
            job.not_before = self._engine.seconds + _HOLD_AFTER_REQUEUE
        elif job:
            self._engine.tell(f"slurm: job {job.id} ends as NODE_FAIL")
            self.on_ended(job, is_by_command)
            self._end(job)

    def _end(self, job: ModelJob) -> None:
        self._vacate(job)
        job.is_in_prolog = False
        self.queue.remove(job)

    def _vacate(self, job: ModelJob) -> None:
        for node in job.nodes:
            self._referee.jobs.discard(node.vm or "")
            node.job, node.since = None, self._engine.seconds if node.power == "on" else node.since
        job.nodes, job.ends_at = [], None

    def _is_due_to_suspend(self, node: ModelNode) -> bool:
        if node.job or node.power == "powering_up":
            return False
        has_idled = node.power == "on" and self._engine.seconds > node.since + self._pool.idle_timeout.total_seconds()
        return "power_down" in node.marks or (has_idled and node.name not in self._never_suspended)

    def _suspend(self, nodes: list[ModelNode]) -> None:
        for node in nodes:
            node.power, node.since, node.marks, node.vm = "powering_down", self._engine.seconds, set(), None
        if nodes:
            self._stage.post("scale-down", nodes={node.name for node in nodes}, closed=True)

    def _resume(self, nodes: list[ModelNode]) -> None:
        for node in nodes:
            node.power, node.since = "powering_up", self._engine.seconds
            node.marks.discard("power_up")
        if nodes:
            self._engine.tell(f"slurm: resumes {fold(node.name for node in nodes)}")
            event = self._stage.event("scale-up", nodes={node.name for node in nodes})
            for part in by_job(event, [fold(node.name for node in job.nodes) for job in self.queue if job.nodes]):
                self._stage.send(part)


def _row_of(job: ModelJob) -> Job:
    return Job(
        id=job.id,
        state=job.state,
        nodes={node.name for node in job.nodes},
        number=job.id,
        is_batch=job.is_batch,
        may_requeue=job.may_requeue,
        is_held=job.is_held,
        size=str(job.size),
        partitions=PARTITION,
        allocated_at=job.allocated_at if job.nodes else None,
    )
