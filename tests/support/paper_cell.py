"""A Grid Engine on paper, for races and odd output that a real one cannot be made to give on cue.

Its answers have the form of Debian's 8.1.9. The service and the control code are the real ones.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

from nodetide.control.schedulers import lending
from nodetide.control.schedulers.overview import overview
from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.membership import Memory
from nodetide.head.gridengine.scheduler import GridEngine
from nodetide.head.state_file import StateFile
from nodetide.model.errors import OperationFailed
from nodetide.model.messages.events import event_bytes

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
    state: str = "qw"
    host: str = ""
    pe: tuple | None = None
    tasks: str = ""
    queue: str = ""
    asks: dict = field(default_factory=dict)

    def xml(self):
        parts = {"JB_job_number": self.number, "JB_name": "a\x01\xe9", "JB_owner": "analyst", "state": self.state}
        parts |= {"queue_name": self.host and f"all.q@{self.host}", "slots": 1}
        parts |= {tag: text for tag, text in {"tasks": self.tasks, "hard_req_queue": self.queue}.items() if text}
        lines = [f"<{tag}>{escape(str(text))}</{tag}>" for tag, text in parts.items()]
        lines += [f'<hard_request name="{name}">{escape(value)}</hard_request>' for name, value in self.asks.items()]
        lines += ['<requested_pe name="{}">{}</requested_pe>'.format(*self.pe)] if self.pe else []
        return f"<job_list>{''.join(lines)}</job_list>"


class PaperCell(Commands):
    def __init__(self):
        self.jobs, self.hosts, self.groups, self.disabled = [], {}, {}, set()
        self.queues = {"all.q": {"hostlist": "@site", "pe_list": "mpi smp two,[@lab-gpu=NONE]", "h_rt": "24:00:00"}}
        self.groups["@site"] = set()
        # Hosts whose daemon never comes.
        self.silent = set()
        self.state_of_all = ""
        self.changes, self.spoil = [], lambda command, output: output

    def submit(self, **job):
        self.jobs.append(Job(len(self.jobs) + 1, **job))
        return self.jobs[-1]

    def output(self, *command):
        if command[0] == "qmod" or (command[0] == "qconf" and not command[1].startswith("-s")):
            self.changes.append(" ".join(command[:2]))
        return self.spoil(command, getattr(self, f"_{command[0]}")(*command[1:]).encode("latin-1"))

    def _qstat(self, *options):
        listed = "" if "ha" in options else "".join(job.xml() for job in self.jobs if job.state)
        return f"<job_info><queue_info></queue_info><job_info>{listed}</job_info></job_info>"

    def _qhost(self, *_):
        text = "<qhost><host name='global'></host>"
        for name in self.hosts:
            used = sum(job.host == name for job in self.jobs if job.state)
            state = "d" * (name in self.disabled) + "u" * (name in self.silent) + self.state_of_all
            values = {"slots": 4, "slots_used": used, "state_string": state}
            queue = "".join(f"<queuevalue name='{key}'>{value}</queuevalue>" for key, value in values.items())
            is_in_queue = any(name in members for members in self.groups.values())
            text += f"<host name='{name}'><hostvalue name='mem_total'>16G</hostvalue>"
            text += f"<queue name='all.q'>{queue}</queue>" * is_in_queue + "</host>"
        return text + "</qhost>"

    def _qmod(self, *options):
        if "-rj" in options:
            job = self.jobs[int(options[-1]) - 1]
            job.state, job.host = "Rq", ""
        else:
            (self.disabled.add if options[0] == "-d" else self.disabled.discard)(options[1][2:])
        return ""

    def _qconf(self, option, *rest):
        given = dict(line.split() for line in Path(rest[0]).read_text().splitlines()) if option[1] == "A" else {}
        match option, rest:
            case "-Ahgrp", _:
                self.groups[given["group_name"]] = set()
            case "-Ae", _:
                self.hosts[given["hostname"]] = given["complex_values"]
            case "-rattr", ("exechost", _, values, host):
                self.hosts[host] = values
            case "-aattr", ("queue", _, group, queue):
                self.queues[queue]["hostlist"] += f" {group}"
            case (("-aattr" | "-dattr"), ("hostgroup", _, names, group)):
                (self.groups[group].update if option == "-aattr" else self.groups[group].difference_update)(
                    names.split()
                )
            case "-de", (host,):
                if any(job.host == host and job.state for job in self.jobs):
                    raise OperationFailed("qconf failed: Host object is still referenced")
                del self.hosts[host]
                self.disabled.discard(host)
        shown = {
            "-sc": lambda: COMPLEXES,
            "-sql": lambda: " ".join(self.queues),
            "-sq": lambda: "\n".join(f"{key} {value}" for key, value in self.queues[rest[0]].items()),
            "-spl": lambda: " ".join(RULES),
            "-sp": lambda: f"slots 999\nallocation_rule {RULES[rest[0]]}",
            "-shgrpl": lambda: " ".join(self.groups),
            "-shgrp": lambda: "hostlist " + (" \\\n  ".join(self.groups[rest[0]]) or "NONE"),
            "-se": lambda: "complex_values licence=2",
            "-ssconf": lambda: "schedule_interval 0:0:15",
        }
        return shown.get(option, str)()


class Service:
    """The real one, wired to a World and on its clock."""

    def __init__(self, world, cell, folder):
        self.world, self.cell, self._path = world, cell, folder / "memory"
        self.restart()

    def restart(self):
        self._engine = GridEngine("lab", self, StateFile(self._path, Memory), self.cell, lambda: None)

    def run(self, seconds, step=1):
        for _ in range(0, seconds, step):
            self._engine.tend(self.world.runtime.now().timestamp())
            self.world.wait(step, step)

    def send(self, event):
        self.world.post(event.type.partition(".")[2], **json.loads(event_bytes(event))["data"])

    def overview(self, machines):
        return overview(self.world.records(), machines)

    def ask(self, event):
        document = json.loads(event_bytes(event)) | {"time": self.world.runtime.now()}
        return lending.ask(self.world.context, "lab", document, dry_run=False)

    def borrow(self, vms):
        lending.borrow(self.world.context, "lab", vms)

    def recalls(self, held):
        return lending.recalls(self.world.records(), held)
