"""Finds each run of a job in squeue, which keeps an ended job for MinJobAge. It needs no slurmdbd."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nodetide.head.jobs.meter import MeterMemory, is_uncounted
from nodetide.head.jobs.shares import Run, by_host_list
from nodetide.head.slurm.queue.commands import Allocation, Nodes, QueueCommands, QueuedJob, gpus_in, number_in
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import expand

_MIB = {"K": 2**-10, "M": 1, "": 1, "G": 2**10, "T": 2**20, "P": 2**30}
# In seconds. A job that is requeued this soon after a look had no run to speak of, and has mostly had no VM.
_TOO_SHORT_FOR_A_RUN = 3


class Settings(NamedTuple):
    # 0 if Slurm keeps ended jobs for ever.
    min_job_age: int
    schedules_memory: bool

    @classmethod
    def of(cls, config: Mapping[str, str]) -> "Settings":
        age = config.get("minjobage", "300").partition(" ")[0]
        return cls(number_in(age), "memory" in config.get("selecttypeparameters", "").lower())


class Runs:
    def __init__(self, commands: QueueCommands, memory: MeterMemory) -> None:
        self._commands, self._memory = commands, memory
        # What each run's shares were worked out from.
        self._bases: dict[str, tuple[str, str]] = {}

    def follow(self, jobs: Sequence[QueuedJob], nodes: Mapping[str, Nodes], settings: Settings, now: int) -> None:
        """`jobs` are all that Slurm knows in the cluster's partitions, and `nodes` the cluster's."""
        memory = self._memory
        unended = {name: run for name, run in memory.runs.items() if run.end is None}
        for job in jobs:
            if job.nodes and not (job.is_waiting or job.awaits_its_nodes):
                unended.pop(self._note(job, nodes, settings), None)
        by_id = {job.id: job for job in jobs}
        hidden = [task for name in unended if "_" in (task := name.partition("@")[0]) and task not in by_id]
        by_id |= {job.id: job for job in self._commands.named_jobs(hidden, each_task=True)}
        for name, run in unended.items():
            self._end(run, by_id.get(name.partition("@")[0]), now)
        known = {(name.partition("@")[0], run.restarts) for name, run in memory.runs.items()}
        for job in (job for job in by_id.values() if job.restarts != "0"):
            requeued_at, is_known = number_in(job.submit_time), (job.id, number_in(job.restarts) - 1) in known
            if not is_known and requeued_at > memory.looked_at + _TOO_SHORT_FOR_A_RUN:
                memory.gaps.append((memory.looked_at, requeued_at))
        if settings.min_job_age and now - settings.min_job_age > memory.looked_at:
            memory.gaps.append((memory.looked_at, now - settings.min_job_age))
        memory.gaps = sorted(set(memory.gaps))
        self._bases = {name: basis for name, basis in self._bases.items() if name in memory.runs}

    def _note(self, job: QueuedJob, nodes: Mapping[str, Nodes], settings: Settings) -> str:
        name, runs = f"{job.id}@{job.start_time}", self._memory.runs
        if job.has_ended_before(self._memory.counted_until) and name not in runs:
            return name
        end = None if job.is_running else max(number_in(job.end_time), number_in(job.start_time))
        run = runs.get(name) or Run(
            job=job.number,
            user=job.user,
            account=job.account,
            start=number_in(job.start_time),
            shares={},
            restarts=number_in(job.restarts),
        )
        run.end, run.was_interrupted = end, job.state == "NODE_FAIL" or number_in(job.restarts) > run.restarts
        # While a job completes, Slurm shows only the nodes that are not done yet.
        if self._bases.get(name) != (job.nodes, job.tres) and not (run.shares and job.state == "COMPLETING"):
            run.shares = self._shares_of(job, nodes, settings) or run.shares
            self._bases[name] = job.nodes, job.tres
        if run.shares and run.start and (name in runs or is_uncounted(run, self._memory.counted_until)):
            runs[name] = run
        return name

    def _end(self, run: Run, job: QueuedJob | None, now: int) -> None:
        """Slurm no longer shows this run: the job was requeued, or has been forgotten."""
        requeued_at = number_in(job.submit_time) if job else 0
        is_exact = (
            job is not None and number_in(job.restarts) == run.restarts + 1 and requeued_at >= self._memory.looked_at
        )
        run.end = min(requeued_at, now) if is_exact else max(self._memory.looked_at, run.start)
        run.was_interrupted = job is not None

    def _shares_of(self, job: QueuedJob, nodes: Mapping[str, Nodes], settings: Settings) -> dict[str, float]:
        names = expand(job.nodes)
        whole, ours = _allocation_of(job, len(names)), names & nodes.keys()
        weights = dict.fromkeys(names, Allocation(0, 0, 0))
        has_whole_nodes = ours == names and whole.cpus >= sum(nodes[name].cpus for name in ours)
        if ours and len(names) > 1 and not has_whole_nodes:
            with suppress(OperationFailed):
                weights = self._commands.allocations(job, names)
        elif has_whole_nodes:
            return by_host_list(dict.fromkeys(ours, 1))
        sums = [sum(column) for column in zip(*weights.values(), strict=True)]
        shares = {}
        for name in ours:
            parts = zip(whole, weights[name], sums, strict=True)
            held = [total * (weight / all_ if all_ else 1 / len(names)) for total, weight, all_ in parts]
            has = nodes[name].cpus, nodes[name].memory_mib * settings.schedules_memory, nodes[name].gpus
            shares[name] = max((own / most for own, most in zip(held, has, strict=True) if most), default=1)
        return by_host_list(shares)


def _allocation_of(job: QueuedJob, nodes: int) -> Allocation:
    """Only with slurmdbd does Slurm list GPUs among what a job has got. Otherwise they are those that it asked for."""
    tres = dict(each.partition("=")[::2] for each in job.tres.split(","))
    memory = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", tres.get("mem", ""))
    asked = max(
        gpus_in(job.per_job),
        max(gpus_in(job.per_node), gpus_in(job.per_socket)) * nodes,
        gpus_in(job.per_task) * number_in(job.tasks),
    )
    gpus = number_in(tres.get("gres/gpu", "")) or asked
    return Allocation(number_in(tres.get("cpu", "")), float(memory[1]) * _MIB[memory[2]] if memory else 0, gpus)
