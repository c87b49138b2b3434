"""Slurm's commands, where they show what users have written.

An account or a comment may hold line breaks and any delimiter. So each call has a random one, which it passes in the
environment, where no user can see it.
"""

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import ValidationError

from nodetide.core.jobs.waiting import PoolNote
from nodetide.head.jobs.shares import owner_name
from nodetide.head.programs import run_program
from nodetide.head.slurm.hooks import OUR_MARK
from nodetide.head.slurm.jobs import split_comment
from nodetide.model.api.jobs import task_spans
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.hostlist import expand

_JOB_COLUMNS = (
    *("JobArrayID", "State", "Reason", "UserName", "Account", "Partition", "NodeList", "Comment", "BatchFlag"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "RestartCnt", "NumTasks"),
    *("tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
)
_NODE_COLUMNS = ("NodeList", "PartitionName", "StateComplete", "CPUs", "Memory", "Gres", "Comment")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING")
_RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING")
_ALLOCATION = re.compile(r"\sNodes=(\S+) CPU_IDs=([0-9,-]+) Mem=(\d{1,18}) GRES=(\S*)", re.ASCII)
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:=,(]*[^\d:=,(][^:=,(]*)?(?:[:=](\d{1,9}))?(?=$|[,(])", re.ASCII)
_CHARACTERS_PER_CALL = 20_000
# In seconds, and more than two clocks should differ.
_BELOW_ANY_TIME_LIMIT = 30


class QueuedJob(NamedTuple):
    """A row of squeue, as text. That is quick for a long queue, of whose rows few are looked at closely."""

    # 7, 7+1 for a part of a heterogeneous job, 7_3 for an array's task, or 7_[4-9%2] for its waiting ones.
    id: str
    state: str
    reason: str
    user_text: str
    account_text: str
    partitions: str
    nodes: str
    comment_text: str
    batch_flag: str
    # Of a requeued job, when that happened.
    submit_time: str
    eligible_time: str
    start_time: str
    end_time: str
    restarts: str
    tasks: str
    tres: str
    per_job: str
    per_node: str
    per_socket: str
    per_task: str

    @property
    def number(self) -> str:
        """Of the whole array or heterogeneous job."""
        return self.id.partition("_")[0].partition("+")[0]

    @property
    def name(self) -> str:
        """Without the limit on an array's running tasks."""
        return re.sub(r"%\d+", "", self.id) if "%" in self.id else self.id

    @property
    def names_for_scontrol(self) -> list[str]:
        """It takes no step in a range of tasks, and an argument has a limit."""
        if "[" not in self.id:
            return [self.id]
        spans = self.task_numbers
        parts = [
            str(each)
            for span in spans
            for each in (span if span.step > 1 or len(span) == 1 else [f"{span[0]}-{span[-1]}"])
        ]
        return [f"{self.number}_[{some}]" for some in _in_calls(parts)]

    @property
    def task_numbers(self) -> list[range]:
        return task_spans(self.name.partition("_")[2])

    @property
    def count_of_tasks(self) -> int:
        return sum(map(len, self.task_numbers)) if "[" in self.id else 1

    @property
    def user(self) -> str:
        return owner_name(self.user_text)

    @property
    def account(self) -> str:
        return owner_name("" if self.account_text == "(null)" else self.account_text)

    @property
    def comment(self) -> str:
        return "" if self.comment_text == "(null)" else self.comment_text

    @property
    def our_comment(self) -> str:
        return split_comment(self.comment)[1]

    @property
    def is_waiting(self) -> bool:
        return self.state in _WAITING

    @property
    def is_running(self) -> bool:
        return self.state in _RUNNING

    @property
    def awaits_its_nodes(self) -> bool:
        return self.state == "CONFIGURING"

    def has_ended_before(self, second: int) -> bool:
        return not (self.is_waiting or self.is_running or self.awaits_its_nodes) and number_in(self.end_time) < second


class Nodes(NamedTuple):
    """Some that are alike, in one partition."""

    names: set[str]
    partition: str
    flags: frozenset[str]
    cpus: int
    memory_mib: int
    gpus: int
    comment: str

    @property
    def note(self) -> PoolNote | None:
        with suppress(ValidationError):
            return PoolNote.model_validate_json(self.comment.removeprefix(OUR_MARK))
        return None

    @property
    def is_up(self) -> bool:
        return not self.flags & {"powered_down", "powering_down", "powering_up"}

    @property
    def is_stopped(self) -> bool:
        """And Slurm would start them for a job."""
        is_taken = self.flags & {"down", "drain", "fail", "maintenance", "allocated", "mixed", "powering_up"}
        return not (self.is_up or is_taken)


class Allocation(NamedTuple):
    cpus: float
    memory_mib: float
    gpus: float


class QueueCommands:
    def jobs(self, *options: str) -> list[QueuedJob]:
        rows = self._rows("SQUEUE_FORMAT2", _JOB_COLUMNS, "squeue", "--all", *options)
        return [_as_it_is(job) if job.state == "COMPLETING" else job for job in map(QueuedJob._make, rows)]

    def named_jobs(self, ids: Sequence[str], each_task: bool) -> list[QueuedJob]:
        """Without `each_task`, squeue shows an array's waiting tasks as one, even those that were requeued."""
        found = []
        for some in _in_calls(ids):
            try:
                found += self.jobs("--states=all", *["--array"] * each_task, f"--jobs={some}")
            except OperationFailed as error:
                if "Invalid job id" not in str(error):
                    raise
        return found

    def cloud_nodes(self) -> list[Nodes]:
        # sinfo has no variable for these. No user writes any of them.
        rows = self._rows(None, _NODE_COLUMNS, "sinfo", "--all", "--exact")
        return [
            Nodes(expand(names), partition, flags, number_in(cpus), number_in(memory), gpus_in(gres), comment)
            for names, partition, state, cpus, memory, gres, comment in rows
            if "cloud" in (flags := frozenset(state.lower().split("+")))
        ]

    def allocations(self, job: QueuedJob, nodes: Collection[str]) -> dict[str, Allocation]:
        """A job's name can imitate these lines, and cannot hide the true ones. So each figure is the largest."""
        found = dict.fromkeys(nodes, Allocation(0, 0, 0))
        output = self._run("scontrol", "--details", "show", "job", job.id)
        for names, cpus, memory, gres in _ALLOCATION.findall(output):
            with suppress(BadInput, OverflowError):
                said = Allocation(sum(map(len, task_spans(cpus))), int(memory), gpus_in(gres))
                for node in expand(names) & found.keys():
                    found[node] = Allocation(*map(max, found[node], said))
        return found

    def update_jobs(self, ids: Sequence[str], start_time: int | None = None, comment: str | None = None) -> None:
        """Tries them all, and then raises the first refusal."""
        settings = [f"StartTime={datetime.fromtimestamp(start_time, UTC):%FT%T}"] if start_time else []
        settings += [] if comment is None else [f"Comment={comment}"]
        refusals = []
        for some in _in_calls(ids):
            try:
                self._run("scontrol", "update", f"JobId={some}", *settings)
            except OperationFailed as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]

    def keep_note(self, node: str, note: PoolNote) -> None:
        text = f"{OUR_MARK} {note.model_dump_json(exclude_none=True)}"
        self._run("scontrol", "update", f"NodeName={node}", f"Comment={text}")

    def cancel(self, job: str) -> None:
        self._run("scancel", job)

    def _rows(self, variable: str | None, columns: Sequence[str], *command: str) -> Iterator[tuple[str, ...]]:
        delimiter = f"|{os.urandom(6).hex()}|"
        form = ",".join(f"{column}:{delimiter}" for column in columns)
        arguments, variables = ([], {variable: form}) if variable else ([f"--Format={form}"], {})
        # A user's text may begin with a line break too, so the rows are found by counting.
        *fields, rest = self._run(*command, "--noheader", *arguments, **variables).split(delimiter)
        if rest != "\n" * bool(fields) or len(fields) % len(columns):
            raise OperationFailed(f"The output of {command[0]} is cut off or unreadable.")
        fields[:: len(columns)] = map(str.lstrip, fields[:: len(columns)])
        return zip(*[iter(fields)] * len(columns), strict=True)

    def _run(self, *command: str, **variables: str) -> str:
        # Such variables would filter or reformat the output.
        own = {
            name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_", "SCANCEL_"))
        }
        own |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC0"} | variables
        # So that a comment goes back as the bytes that it was.
        return os.fsdecode(run_program(command, own, "Slurm", "slurmctld"))


def _as_it_is(job: QueuedJob) -> QueuedJob:
    """A requeued job that is still leaving its nodes has the times of a run that would begin now."""
    has_ended = 0 < number_in(job.end_time) < time.time() + _BELOW_ANY_TIME_LIMIT
    return job if has_ended else job._replace(state="REQUEUED")


def number_in(text: str) -> int:
    """Slurm has several words for none."""
    return int(text) if text.isdecimal() else 0


def gpus_in(tres: str) -> int:
    """Of any of Slurm's spellings, such as gpu:a100:2(IDX:0-1), gres:gpu and gres/gpu=2."""
    return sum(int(count or 1) for count in _GPUS.findall(tres))


def _in_calls(ids: Sequence[str]) -> Iterator[str]:
    some = ""
    for each in ids:
        if some and len(some) + len(each) > _CHARACTERS_PER_CALL:
            yield some
            some = ""
        some += "," * bool(some) + each
    yield from [some] * bool(some)
