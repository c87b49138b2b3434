"""A cluster that Grid Engine drives: users, the model cell, and the head service."""

import json
from contextlib import suppress

from nodetide.control.schedulers import lending
from nodetide.control.schedulers.overview import overview
from nodetide.head.gridengine.membership import Memory
from nodetide.head.gridengine.scheduler import GridEngine
from nodetide.head.state_file import StateFile
from nodetide.model.api.head_views import Holding, Overview, Progress, Recall
from nodetide.model.messages import events
from nodetide.sim.trial.cell import SLOTS, Job, PaperCell
from nodetide.sim.trial.host import MISFORTUNES
from nodetide.sim.trial.sites import Site
from nodetide.sim.trial.stage import Stage

_ROUND_SECONDS = 5


class _KeptInMemory(StateFile[Memory]):
    def __init__(self, saved: str) -> None:
        self.saved, self.memory = saved, Memory.model_validate_json(saved)

    def save(self) -> None:
        self.saved = self.memory.model_dump_json()


class OnGridEngine(Site):
    """Users submit jobs of one slot. Every job must end, and then only the minimum is left. Also the service's wire."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._cell, self._file = PaperCell(), _KeptInMemory("{}")
        self._cell.before_rescheduling = self._check_rescheduling
        # The VM of each running job, and when the job ends.
        self._running: dict[int, tuple[str, float]] = {}
        self._addresses: dict[str, str | None] = {}
        self._away_until = 0.0
        self.engine.start(self._serve)

    def act(self) -> None:
        match self.random.choice(["job", "job", "job", "admin", "admin", "restart"]):
            case "job":
                count = self.random.randint(1, 2 * len(self.names))
                self.engine.tell(f"user: submits {count} jobs")
                for _ in range(count):
                    self._cell.submit()
            case "admin":
                self.admin_acts()
            case "restart":
                self._away_until = self.engine.seconds + self.random.uniform(1, 150)
                self.engine.tell(f"fault: the head service is away until {self._away_until:.0f}")

    def tick(self) -> None:
        cell, daemons = self._cell, self.stage.daemons
        for vm in daemons:
            # A host's name leads to its present machine only.
            if (node := self.referee.node_of(self.stage.cloud.vms[vm])) in cell.hosts and self._addresses.get(
                node
            ) == self.stage.cloud.vms[vm].address:
                cell.daemons.setdefault(node, vm)
        cell.silent = {host for host in cell.hosts if cell.daemons.get(host) not in daemons}
        for number, (vm, ends_at) in list(self._running.items()):
            if self.engine.seconds >= ends_at and vm in daemons:
                cell.jobs[number - 1].state = ""
                self._vacate(number)
        self._schedule()

    def unmet(self) -> str | None:
        have, jobs = self.nodes_with_vms(), [job.number for job in self._cell.jobs if job.state]
        return None if len(have) == self.pool.min and not jobs else f"VMs for {have}, and jobs {jobs} unfinished"

    def overview(self, machines: bool) -> Overview:
        found = overview(self._records(), machines)
        self._addresses |= {each.node: each.address for each in found.machines if each.phase != "leaving"}
        return found

    def ask(self, event: events.ScaleUpEvent) -> Progress:
        self.engine.tell(f"head: asks for {event.data.count}")
        document = json.loads(events.event_bytes(event)) | {"id": self.engine.unique_id()}
        return lending.ask(self.stage.context, self.stage.spec.name, document, dry_run=False)

    def borrow(self, vms: list[str]) -> None:
        lending.borrow(self.stage.context, self.stage.spec.name, vms)

    def recalls(self, held: list[Holding]) -> list[Recall]:
        return lending.recalls(self._records(), held)

    def send(self, event: events.Event) -> None:
        self.stage.send(event.model_copy(update={"id": self.engine.unique_id()}))

    def _serve(self) -> None:
        while True:
            self._file = _KeptInMemory(self._file.saved)
            service = GridEngine(self.stage.spec.name, self, self._file, self._cell, lambda: None, self.stage.stamp)
            while self.engine.seconds >= self._away_until:
                self.stage.outages.wait_for("app", "tables")
                with suppress(*MISFORTUNES):
                    service.tend(self.engine.seconds)
                self.engine.sleep(_ROUND_SECONDS)
            self.engine.sleep(self._away_until - self.engine.seconds)

    def _schedule(self) -> None:
        cell = self._cell
        waiting = [job for job in cell.jobs if job.state and not job.host]
        for host in filter(
            cell.is_in_queue, sorted(cell.hosts.keys() - cell.silent - cell.disabled) if waiting else ()
        ):
            for _ in range(min(SLOTS - len(cell.jobs_on(host)), len(waiting))):
                job, vm = waiting.pop(0), cell.daemons[host]
                self.engine.tell(f"cell: job {job.number} runs on {vm}")
                job.state, job.host = "r", host
                self._running[job.number] = vm, self.engine.seconds + self.random.uniform(1, 100)
                self.referee.jobs.add(vm)

    def _check_rescheduling(self, job: Job) -> None:
        if job.number in self._running:
            self.referee.check_ending_jobs(self._running[job.number][0], "is called lost")
            self._vacate(job.number)

    def _vacate(self, job: int) -> None:
        vm, _ = self._running.pop(job)
        if all(other != vm for other, _ in self._running.values()):
            self.referee.jobs.discard(vm)
