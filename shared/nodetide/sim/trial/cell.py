"""A Grid Engine cell on paper, for races and odd output that a real one cannot be made to give on cue.

Its answers have the form of Debian's 8.1.9. The real head code reads and steers it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

from nodetide.head.gridengine.commands import Commands
from nodetide.model.errors import OperationFailed

SLOTS = 4
COMPLEXES = """\
#name shortcut type relop requestable consumable default urgency
arch a STRING == YES NO NONE 0
h_rt h_rt TIME <= YES NO 0:0:0 0
h_vmem h_vmem MEMORY <= YES YES 0 0
mem_free mf MEMORY <= YES NO 0 0
slots s INT <= YES YES 1 1000
gpu gpu INT <= YES YES 0 0
licence lic INT <= YES YES 0 0
fabric fabric RESTRING == YES NO NONE 0
special special BOOL == FORCED NO 0 0
exclusive excl BOOL EXCL YES YES 0 1000
"""
RULES = {"mpi": "$fill_up", "smp": "$pe_slots", "two": "2"}


@dataclass
class Job:
    number: int
    # Empty once it has ended.
    state: str = "qw"
    host: str = ""
    pe: tuple[str, str] | None = None
    tasks: str = ""
    queue: str = ""
    asks: dict[str, str] = field(default_factory=dict)
    # A Unix time, from `qsub -a`.
    start_time: int = 0

    def xml(self) -> str:
        parts = {"JB_job_number": self.number, "JB_name": "a\x01\xe9", "JB_owner": "analyst", "state": self.state}
        parts |= {"queue_name": self.host and f"all.q@{self.host}", "slots": 1}
        parts |= {tag: text for tag, text in {"tasks": self.tasks, "hard_req_queue": self.queue}.items() if text}
        lines = [f"<{tag}>{escape(str(text))}</{tag}>" for tag, text in parts.items()]
        lines += [f'<hard_request name="{name}">{escape(value)}</hard_request>' for name, value in self.asks.items()]
        lines += ['<requested_pe name="{}">{}</requested_pe>'.format(*self.pe)] if self.pe else []
        return f"<job_list>{''.join(lines)}</job_list>"


class PaperCell(Commands):
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.hosts: dict[str, str] = {}
        self.groups: dict[str, set[str]] = {"@site": set()}
        self.disabled: set[str] = set()
        self.queues = {"all.q": {"hostlist": "@site", "pe_list": "mpi smp two,[@lab-gpu=NONE]", "h_rt": "24:00:00"}}
        # Hosts whose daemon does not answer.
        self.silent: set[str] = set()
        self.state_of_all = ""
        self.changes: list[str] = []
        self.spoil: Callable[[Sequence[str], bytes], bytes] = lambda command, output: output
        self.before_rescheduling: Callable[[Job], None] = lambda job: None
        # The VM whose daemon each exec host has let in.
        self.daemons: dict[str, str] = {}

    def submit(self, **job: object) -> Job:
        self.jobs.append(Job(len(self.jobs) + 1, **job))  # type: ignore[arg-type]
        return self.jobs[-1]

    def jobs_on(self, host: str) -> list[Job]:
        return [job for job in self.jobs if job.host == host and job.state]

    def is_in_queue(self, host: str) -> bool:
        return any(host in members for members in self.groups.values())

    def output(self, *command: str) -> bytes:
        if command[0] == "qmod" or (command[0] == "qconf" and not command[1].startswith("-s")):
            self.changes.append(" ".join(command[:2]))
        return self.spoil(command, getattr(self, f"_{command[0]}")(*command[1:]).encode("latin-1"))

    def add(self, option: str, fields: Mapping[str, str]) -> None:
        self.output("qconf", option, *fields.values())

    def _qstat(self, *options: str) -> str:
        if "-j" in options:
            found = (job for job in self.jobs if str(job.number) in options[-1].split(","))
            each = "<element><JB_job_number>{0.number}</JB_job_number>"
            each += "<JB_execution_time>{0.start_time}</JB_execution_time></element>"
            return f"<detailed_job_info><djob_info>{''.join(map(each.format, found))}</djob_info></detailed_job_info>"
        # `-s ha` goes on listing a job after its start time has passed.
        listed = "".join(job.xml() for job in self.jobs if job.state and (job.start_time or "ha" not in options))
        return f"<job_info><queue_info></queue_info><job_info>{listed}</job_info></job_info>"

    def _qhost(self, *_: str) -> str:
        text = "<qhost><host name='global'></host>"
        for name in self.hosts:
            state = "d" * (name in self.disabled) + "u" * (name in self.silent) + self.state_of_all
            values = {"slots": SLOTS, "slots_used": len(self.jobs_on(name)), "state_string": state}
            queue = "".join(f"<queuevalue name='{key}'>{value}</queuevalue>" for key, value in values.items())
            text += f"<host name='{name}'><hostvalue name='mem_total'>16G</hostvalue>"
            text += f"<queue name='all.q'>{queue}</queue>" * self.is_in_queue(name) + "</host>"
        return text + "</qhost>"

    def _qmod(self, *options: str) -> str:
        if "-rj" in options:
            job = self.jobs[int(options[-1]) - 1]
            if job.state:
                self.before_rescheduling(job)
                job.state, job.host = "Rq", ""
        else:
            (self.disabled.add if options[0] == "-d" else self.disabled.discard)(options[1][2:])
        return ""

    def _qconf(self, option: str, *rest: str) -> str:
        match option, rest:
            case "-Ahgrp", (group, *_):
                self.groups[group] = set()
            case "-Ae", (host, values, *_):
                self.hosts[host] = values
            case "-rattr", ("exechost", _, values, host):
                self.hosts[host] = values
            case "-aattr", ("queue", _, group, queue):
                self.queues[queue]["hostlist"] += f" {group}"
            case "-aattr", ("hostgroup", _, names, group):
                self.groups[group].update(names.split())
            case "-dattr", ("hostgroup", _, names, group):
                self.groups[group].difference_update(names.split())
            case "-de", (host,):
                if self.jobs_on(host):
                    raise OperationFailed("qconf failed: Host object is still referenced")
                del self.hosts[host]
                self.disabled.discard(host)
                self.daemons.pop(host, None)
        shown: dict[str, Callable[[], str]] = {
            "-sc": lambda: COMPLEXES,
            "-sql": lambda: " ".join(self.queues),
            "-sq": lambda: "\n".join(f"{key} {value}" for key, value in self.queues[rest[0]].items()),
            "-spl": lambda: " ".join(RULES),
            "-sp": lambda: f"slots 999\nallocation_rule {RULES[rest[0]]}",
            "-shgrpl": lambda: " ".join(self.groups),
            "-shgrp": lambda: "hostlist " + (" \\\n  ".join(sorted(self.groups[rest[0]])) or "NONE"),
            "-se": lambda: "complex_values licence=2",
            "-ssconf": lambda: "schedule_interval 0:0:15",
        }
        return shown.get(option, str)()
