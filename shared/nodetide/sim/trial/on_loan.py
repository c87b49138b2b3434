"""A scheduler that asks for slots, gives its machines jobs without telling us, and returns them."""

import json
from functools import partial

from nodetide.control.schedulers import lending
from nodetide.model.api.head_views import Holding, Progress
from nodetide.model.messages.events import event_bytes
from nodetide.model.names import node_of
from nodetide.sim.trial.engine import Broken
from nodetide.sim.trial.sites import Site
from nodetide.sim.trial.stage import Stage

_POLL_SECONDS = 5


class OnLoan(Site):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._open_requests = 0
        self._held: set[str] = set()
        self._ever_held: set[str] = set()

    def act(self) -> None:
        if self.random.random() < 0.2 and (node := self.random.choice([None, *self.nodes_with_machines()])):
            self.stage.post("node-health", unhealthy=node)
        else:
            self._ask()

    def unmet(self) -> str | None:
        have = self.nodes_with_vms()
        return f"VMs for {have}, of which {sorted(self._held)} are held" if have or self._open_requests else None

    def known_idle(self) -> set[str]:
        return set() if self._open_requests else set(self.nodes_with_machines()) - set(map(node_of, self._held))

    def _ask(self) -> None:
        self._open_requests += 1
        event = self.stage.post("scale-up", pool=self.pool_name, count=self.some(9), lend=True)
        document, context, cluster = json.loads(event_bytes(event)), self.stage.context, self.stage.spec.name
        progress: Progress | None = self.stage.persist(lambda: lending.ask(context, cluster, document, dry_run=False))
        while progress and progress.state == "running":
            self.engine.sleep(_POLL_SECONDS)
            progress = self._progress_of(event.id)
        for machine in progress.machines if (progress := self._progress_of(event.id)) else []:
            if machine.lent and machine.phase in ("ready", "ill", "draining"):
                if machine.vm in self._ever_held:
                    raise Broken(f"Promise 5: {machine.vm} was handed out twice.")
                self._held.add(machine.vm)
                self._ever_held.add(machine.vm)
                self.engine.start(partial(self._use, machine.vm))
        self._open_requests -= 1

    def _progress_of(self, request: str) -> Progress | None:
        """A table that was put back may not know it."""
        return self.stage.persist(lambda: next(lending.progress_of(self._records(), [request]), None))

    def _use(self, vm: str) -> None:
        self.engine.tell(f"site: a job runs on {vm}")
        name = self.referee.name_in_azure(vm)
        self.referee.jobs.add(name)
        holding = [Holding(node=node_of(vm), vm=vm)]
        for _ in range(self.random.randint(1, 6)):
            self.engine.sleep(4 * _POLL_SECONDS)
            recalls = self.stage.persist(lambda: lending.recalls(self._records(), holding))
            # Neither the table nor Azure's lists may have shown such a VM since.
            is_unknown = self.referee.was_rolled_back and name in self.referee.once_hidden
            if any(recall.is_lost for recall in recalls) and self.referee.is_alive(name) and not is_unknown:
                self.referee.check_ending_jobs(name, "is called lost")
        self.referee.jobs.discard(name)
        self._held.remove(vm)
        self.stage.post("scale-down", returned=True, vms=[vm])
