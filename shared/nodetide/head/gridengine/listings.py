"""What `qstat -xml` and `qhost -xml` say. Output that is cut off or unreadable is an error, never "no jobs"."""

import io
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse

from nodetide.head.gridengine.commands import Commands
from nodetide.head.jobs.shares import owner_name
from nodetide.model.errors import OperationFailed
from nodetide.model.reasons import Reason

# Grid Engine passes these on from a job's name, and XML forbids them. One user's job must not blind the service.
_NOT_FOR_XML = bytes([*range(9), 11, 12, *range(14, 32), *range(128, 256)])
JOBS_PER_CALL = 500
# In seconds. A user may change them.
_DETAILS_LAST = 60
_OPEN_END = 9_999_999
_TASKS = re.compile(r"(\d+)(?:-(\d+)(?::(\d+))?)?")


class Asks(NamedTuple):
    """All that decides where a job can run."""

    owner: str
    slots: int
    environment: str | None
    resources: tuple[tuple[str, str], ...]
    queues: tuple[str, ...]
    # The upper end of a range of slots.
    most_slots: int = 0


@dataclass(slots=True)
class Waiting:
    jobs: list[int] = field(default_factory=list)
    # Each task of an array job counts.
    count: int = 0


class Running(NamedTuple):
    """One slot of a job. Its id has the task's number, if it has one."""

    id: str
    asks: Asks


@dataclass
class Jobs:
    # In the scheduler's order of priority.
    waiting: dict[Asks, Waiting] = field(default_factory=dict)
    held: list[int] = field(default_factory=list)
    in_error: list[int] = field(default_factory=list)
    by_host: dict[str, list[Running]] = field(default_factory=lambda: defaultdict(list))
    # Of each running job, by its id, in UTC.
    start_times: dict[str, str] = field(default_factory=dict)
    # Those that wait for the start time that a used-up budget gave them. They are not among the held ones.
    over_budget: dict[Reason, list[int]] = field(default_factory=dict)


class Details(NamedTuple):
    account: str
    # A Unix time, or 0.
    not_before: int


class Instance(NamedTuple):
    """One queue on one host."""

    slots: int
    used: int
    state: str


@dataclass(frozen=True)
class ExecHost:
    # As Grid Engine spells it, which may be with a domain.
    name: str
    queues: dict[str, Instance]
    memory: str

    @property
    def used(self) -> int:
        return sum(queue.used for queue in self.queues.values())

    @property
    def has_joined(self) -> bool:
        return any("u" not in queue.state for queue in self.queues.values())

    @property
    def is_disabled(self) -> bool:
        return all("d" in queue.state for queue in self.queues.values())

    @property
    def is_only_disabled(self) -> bool:
        return any(queue.state == "d" for queue in self.queues.values())

    @property
    def takes_jobs(self) -> bool:
        return any(not queue.state for queue in self.queues.values())


def short(host: str) -> str:
    return host.lower().partition(".")[0]


class JobDetails:
    """What only `qstat -j` shows, which is slow."""

    def __init__(self, commands: Commands) -> None:
        self._commands, self._known, self._read_at = commands, dict[int, Details](), 0.0

    def forget(self) -> None:
        self._known = {}

    def of(self, numbers: Set[int]) -> dict[int, Details]:
        if abs(time.time() - self._read_at) > _DETAILS_LAST:
            self._known, self._read_at = {}, time.time()
        self._known |= read_details(self._commands, sorted(numbers - self._known.keys()))
        return {number: self._known[number] for number in numbers if number in self._known}


def read_jobs(commands: Commands, details: JobDetails) -> Jobs:
    every = _elements(commands, "job_list", "qstat", "-xml", "-u", "*", "-s", "prs", "-r", "-g", "t")
    # There, a job with a start time looks like any other. Read second, this misses no new one.
    timed = {_number(job) for job in _elements(commands, "job_list", "qstat", "-xml", "-u", "*", "-s", "ha")}
    not_yet = timed - {number for number, each in details.of(timed).items() if each.not_before < time.time()}
    jobs = Jobs()
    for job in every:
        number, state, tasks = _number(job), job.findtext("state") or "", job.findtext("tasks")
        if host := (job.findtext("queue_name") or "").partition("@")[2]:
            name = f"{number}.{tasks}" if tasks else str(number)
            jobs.by_host[short(host)].append(Running(name, _asks(job)))
            jobs.start_times.setdefault(name, job.findtext("JAT_start_time") or "")
        elif "E" in state:
            jobs.in_error.append(number)
        elif "h" in state or number in not_yet:
            jobs.held.append(number)
        elif "d" not in state:
            asks = _asks(job)
            waiting = jobs.waiting.get(asks) or jobs.waiting.setdefault(asks, Waiting())
            waiting.jobs.append(number)
            waiting.count += _count(tasks) if tasks else 1
    return jobs


def read_details(commands: Commands, numbers: Sequence[int]) -> dict[int, Details]:
    """Leaves out the jobs that have ended."""
    found = {}
    for start in range(0, len(numbers), JOBS_PER_CALL):
        output = commands.output("qstat", "-xml", "-j", ",".join(map(str, numbers[start : start + JOBS_PER_CALL])))
        # The list of unknown jobs is not well-formed.
        for job in () if b"<unknown_jobs" in output[:500] else _elements_in(output, "djob_info", "qstat -j"):
            for each in job:
                # qstat has its own escape for this character.
                account = account_of(
                    (each.findtext("JB_account") or "").replace("%lt;", "<"), each.findtext("JB_project") or ""
                )
                found[_number(each)] = Details(account, int(each.findtext("JB_execution_time") or 0))
    return found


def account_of(account: str, project: str) -> str:
    """That of `qsub -A`, or else the project. These are Grid Engine's words for none."""
    return owner_name(account if account not in ("", "sge") else "" if project == "NONE" else project)


def read_hosts(commands: Commands) -> dict[str, ExecHost]:
    """By their short names."""
    hosts = {}
    for host in _elements(commands, "host", "qhost", "-xml", "-q"):
        name, queues = host.get("name", ""), {}
        for queue in host.iter("queue"):
            values = {value.get("name"): (value.text or "").strip() for value in queue}
            slots, used = int(values.get("slots") or 0), int(values.get("slots_used") or 0)
            queues[queue.get("name", "")] = Instance(slots, used, values.get("state_string", ""))
        hosts[short(name)] = ExecHost(name, queues, host.findtext("hostvalue[@name='mem_total']") or "-")
    # Every cell has this one.
    if hosts.pop("global", None) is None:
        raise OperationFailed("The output of qhost lacks the host `global`. Does a defaults file filter it?")
    return hosts


def _elements(commands: Commands, tag: str, *command: str) -> Iterator[Element]:
    """Runs the command at once."""
    return _elements_in(commands.output(*command), tag, command[0])


def _elements_in(output: bytes, tag: str, program: str) -> Iterator[Element]:
    """One at a time, so that a long queue is never in memory as a tree."""
    element = None
    try:
        for _, element in iterparse(io.BytesIO(output.translate(None, _NOT_FOR_XML))):
            if element.tag == tag:
                yield element
                element.clear()
    except ParseError as error:
        raise OperationFailed(f"The output of {program} is cut off or unreadable: {error}.") from None
    # Some failures are a document of their own, with exit code 0.
    if (
        element is None
        or element.tag != {"qstat": "job_info", "qstat -j": "detailed_job_info", "qhost": "qhost"}[program]
    ):
        raise OperationFailed(f"{program} gave no list. Is sge_qmaster running?")


def _number(job: Element) -> int:
    return int(job.findtext("JB_job_number") or "")


def _asks(job: Element) -> Asks:
    environment = job.find("requested_pe")
    least, most = (int(job.findtext("slots") or 1), 0) if environment is None else _lowest_range(environment.text or "")
    return Asks(
        job.findtext("JB_owner") or "",
        max(least, 1),
        None if environment is None else environment.get("name"),
        tuple((request.get("name", ""), request.text or "") for request in job.findall("hard_request")),
        tuple(queue.text or "" for queue in job.findall("hard_req_queue")),
        most,
    )


def _lowest_range(ranges: str) -> tuple[int, int]:
    spans = re.findall(r"(?:^|,)(\d*)(-?)(\d*)", ranges)
    return min((int(first or 1), int(last or _OPEN_END if dash else first or 1)) for first, dash, last in spans)


def _count(tasks: str) -> int:
    spans = _TASKS.findall(tasks)
    return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
