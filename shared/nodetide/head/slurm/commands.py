"""Runs Slurm's own commands."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from nodetide.head.programs import finished_program, run_program
from nodetide.head.slurm.nodes import SlurmNode
from nodetide.head.slurm.site import names_in
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import expand, fold
from nodetide.model.names import pool_of
from nodetide.model.slurm_syntax import Line

# One argument holds 128 KiB.
_NAMES_PER_UPDATE = 1000
# A reason may hold anything, so a row has an ending of its own.
_ROW_END = "|~\n"
_NODE_ROW = re.compile(r"([^|\s]+)\|([^|\s]+)\|(\d+)\|(\d+)\|(.*)", re.DOTALL)
# No name or comment, which users write and could make look like further rows.
_JOB_COLUMNS = (
    *("JobArrayID", "State", "NodeList", "JobID", "BatchFlag"),
    # NumNodes would show a requeued job's last allocation, whatever its user has changed since.
    *("Requeue", "PriorityLong", "MaxNodes:/,NumTasks:/,NumCPUs", "Partition", "StartTime"),
)

# Such as (24, 11, 5).
Release = tuple[int, ...]


class Job(NamedTuple):
    # As scontrol takes it: 7, 7_3 for an array's task, or 7+1 for a part of a heterogeneous job.
    id: str
    state: str
    # For a part of a heterogeneous job, those of all its parts.
    nodes: set[str]
    # SLURM_JOB_ID, which each task and part has of its own.
    number: str = "0"
    is_batch: bool = True
    may_requeue: bool = True
    is_held: bool = False
    size: str = "1"
    partitions: str = ""
    allocated_at: datetime | None = None

    @property
    def leader(self) -> str:
        """Of a heterogeneous job, and otherwise empty."""
        return self.id.rpartition("+")[0]

    @property
    def awaits_its_nodes(self) -> bool:
        return self.state == "CONFIGURING"

    @property
    def has_started(self) -> bool:
        return self.state not in ("PENDING", "CONFIGURING")


class Wish(NamedTuple):
    """Where a job has asked to run."""

    job: str
    is_pending: bool
    partitions: set[str]
    nodelist: str


class Partition(NamedTuple):
    nodes: frozenset[str]
    # Unless it leaves that to the site.
    resume_timeout: int | None


class SlurmCommands:
    # As of the last `jobs`.
    queue_length = 0

    def nodes(self, cluster: str) -> dict[str, SlurmNode]:
        """The cluster's nodes. Output that is cut off or unreadable is an error."""
        columns = f"NodeList:|,StateComplete:|,CPUs:|,Memory:|,Reason:{_ROW_END.strip()}"
        *rows, rest = self._run("sinfo", "--noheader", "--all", "--Node", f"--Format={columns}").split(_ROW_END)
        matches = [_NODE_ROW.fullmatch(row) for row in rows]
        if rest or not all(matches):
            raise OperationFailed("The output of sinfo is cut off or unreadable. nodetide needs Slurm 22.05 or later.")
        found = {}
        for name, state, cpus, memory, reason in (match.groups() for match in matches if match):
            flags = frozenset(state.lower().split("+"))
            if pool_of(cluster, name) and "cloud" in flags:
                found[name] = SlurmNode(name, flags, None if reason == "none" else reason, int(cpus), int(memory))
        return found

    def jobs(self, cluster: str, also: Collection[str] = ()) -> list[Job]:
        """Those on the cluster's nodes, those named, and every `srun`. Cut-off output is an error, not "no jobs"."""
        # squeue otherwise shows an array's waiting tasks as one.
        each_task = ["--array"] if any("_" in job for job in also) else []
        columns = ",".join(f"{column}:|" for column in _JOB_COLUMNS)
        output = self._run("squeue", "--noheader", "--all", *each_task, f"--Format={columns}")
        rows = [line.split("|") for line in output.splitlines()]
        if output and not (output.endswith("\n") and all(len(row) == len(_JOB_COLUMNS) + 1 for row in rows)):
            raise OperationFailed("The output of squeue is cut off or unreadable.")
        self.queue_length = len(rows)
        wanted = (row for row in rows if cluster in row[2] or row[0] in also or "+" in row[0] or row[4] == "0")
        return _as_wholes([_job(cluster, *row[:-1]) for row in wanted])

    def release(self) -> Release:
        """Of the commands, which need no controller to say so."""
        return release_in(self._run("sinfo", "--version"))

    def running_config(self) -> dict[str, str]:
        """The controller's own settings, by their keys in lower case."""
        rows = (line.partition("=") for line in self._run("scontrol", "show", "config").splitlines())
        return {key.strip().lower(): value.strip() for key, equals, value in rows if equals}

    def partitions(self) -> dict[str, Partition]:
        rows = self._run("scontrol", "--oneliner", "--all", "show", "partition").splitlines()
        found = {}
        for settings in (Line(0, row).settings for row in rows if row.startswith("PartitionName=")):
            timeout = settings.get("resumetimeout", "")
            found[settings["partitionname"]] = Partition(
                names_in([settings.get("nodes")]), int(timeout) if timeout.isdecimal() else None
            )
        return found

    def wishes(self) -> list[Wish]:
        """Of a job that has started, Slurm shows only the partition that it runs in."""
        rows = (
            row.split("|") for row in self._run("squeue", "--noheader", "--all", "--format=%F|%T|%P|%n").splitlines()
        )
        return [Wish(row[0], row[1] == "PENDING", set(row[2].split(",")), row[3]) for row in rows if len(row) == 4]

    def delete_partition(self, name: str) -> None:
        """Slurm refuses while a job is in it, and takes it off the lists of the jobs that run elsewhere."""
        self._run("scontrol", "delete", f"PartitionName={name}")

    def reconfigure(self) -> None:
        self._run("scontrol", "reconfigure")

    def errors_in(self, slurm_conf: Path) -> str | None:
        """All that a command says if it cannot read that file. This one asks no controller."""
        environment = os.environ | {"SLURM_CONF": str(slurm_conf)}
        done = finished_program(["scontrol", "show", "hostnames", "a"], environment, "Slurm", "slurmctld")
        return done.stderr.decode(errors="replace") if done.returncode else None

    def maintenance(self) -> dict[str, set[str]]:
        """The nodes of each maintenance reservation that has begun."""
        rows = self._run("scontrol", "--oneliner", "show", "reservation").splitlines()
        found = (
            re.match(r"ReservationName=(.+?) StartTime=.* Nodes=(\S+) .*MAINT.* State=ACTIVE", row) for row in rows
        )
        return {match[1]: expand(match[2]) for match in found if match and match[2] != "(null)"}

    def reserve(self, name: str, nodes: Collection[str]) -> None:
        """For a minute. The jobs that are on the nodes stay."""
        settings = ("StartTime=now", "Duration=1", "Users=root", "Flags=IGNORE_JOBS,OVERLAP")
        self._run("scontrol", "create", "reservation", f"ReservationName={name}", f"Nodes={fold(nodes)}", *settings)

    def end_reservation(self, name: str) -> None:
        self._run("scontrol", "delete", f"ReservationName={name}")

    def update(self, nodes: Sequence[str], *settings: str) -> None:
        for start in range(0, len(nodes), _NAMES_PER_UPDATE):
            self._run("scontrol", "update", f"NodeName={','.join(nodes[start : start + _NAMES_PER_UPDATE])}", *settings)

    def set_addresses(self, addresses: Mapping[str, str]) -> None:
        names = list(addresses)
        for start in range(0, len(names), _NAMES_PER_UPDATE):
            some = names[start : start + _NAMES_PER_UPDATE]
            self.update(some, f"NodeAddr={','.join(addresses[name] for name in some)}")

    def comment_of(self, job: str) -> str:
        # For a heterogeneous job, squeue shows every part.
        output = self._run("squeue", "--noheader", f"--jobs={job}", f"--format=%i|%k{_ROW_END.strip()}")
        rows = (row.partition("|") for row in output.split(_ROW_END))
        comment = next((text for name, _, text in rows if name == job or "+" not in job), "")
        return "" if comment == "(null)" else comment

    def update_job(self, job: str, *settings: str) -> None:
        self._run("scontrol", "update", f"JobId={job}", *settings)

    def requeue(self, job: str) -> None:
        self._run("scontrol", "requeue", job)

    def release_job(self, job: str) -> None:
        self._run("scontrol", "release", job)

    def notify(self, job: str, message: str) -> None:
        """`srun` and `salloc` print it."""
        self._run("scontrol", "notify", job, message)

    def _run(self, *command: str) -> str:
        # Such variables would filter or reformat the output.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_"))}
        environment["SLURM_TIME_FORMAT"] = "%s"
        return run_program(command, environment, "Slurm", "slurmctld").decode(errors="replace")


def release_in(text: str) -> Release:
    if found := re.search(r"(\d+)\.(\d+)\.(\d+)", text):
        return tuple(map(int, found.groups()))
    raise OperationFailed(f"{text.strip()[:60]!r} names no release of Slurm.")


def _as_wholes(jobs: list[Job]) -> list[Job]:
    """A part of a heterogeneous job shows as RUNNING once its own nodes are up, but all start and fail together."""
    parts = defaultdict(list)
    for job in (job for job in jobs if job.leader):
        parts[job.leader].append(job)

    def whole(job: Job) -> Job:
        is_early = job.state == "RUNNING" and any(part.awaits_its_nodes for part in parts[job.leader])
        nodes = set[str]().union(*(part.nodes for part in parts[job.leader]))
        return job._replace(nodes=nodes, state="CONFIGURING" if is_early else job.state)

    return [whole(job) if job.leader and job.state != "PENDING" else job for job in jobs]


def _job(cluster: str, *row: str) -> Job:
    name, state, nodes, number, is_batch, requeue, priority, size, partitions, start = row
    return Job(
        id=name,
        state=state,
        # Slurm 22.05 may go on showing the nodes that a requeued job had.
        nodes=expand(nodes) if cluster in nodes and state != "PENDING" else set(),
        number=number,
        is_batch=is_batch != "0",
        may_requeue=requeue != "0",
        is_held=priority == "0",
        size=size,
        partitions=partitions,
        allocated_at=datetime.fromtimestamp(int(start), UTC) if start.isdecimal() else None,
    )
