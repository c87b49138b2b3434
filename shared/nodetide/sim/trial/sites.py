"""The ways in which a cluster is driven. Each knows by itself which VMs it should end up with."""

from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import Refused
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports.why import why
from nodetide.model.api.views import Down, Keep, Replace, Up
from nodetide.model.config.cluster import Pool
from nodetide.model.errors import NotFound
from nodetide.model.hostlist import fold
from nodetide.model.messages.events import Event
from nodetide.sim.harness import signed
from nodetide.sim.trial.engine import Broken
from nodetide.sim.trial.host import MISFORTUNES
from nodetide.sim.trial.stage import WORST_CLOCK, Stage


class Site(ABC):
    def __init__(self, stage: Stage) -> None:
        self.stage, self.engine, self.random, self.referee = stage, stage.engine, stage.engine.random, stage.referee
        (self.pool_name,) = stage.spec.pools
        self.names = list(stage.spec.node_names(self.pool_name))
        self._working: set[str] = set()
        self._idle_reports: dict[str, Event] = {}
        self._given_back: set[str] = set()

    @property
    def pool(self) -> Pool:
        return self.stage.spec.pools[self.pool_name]

    @abstractmethod
    def act(self) -> None:
        """One thing that a user or an admin does."""

    @abstractmethod
    def unmet(self) -> str | None:
        """How the VMs differ from what is wanted. Asked only while no fault and no event is under way."""

    def tick(self) -> None:  # noqa: B027 - only a scheduler has work of its own
        """Called once a second."""

    def known_idle(self) -> set[str]:
        """After a rollback: the nodes that the admin must release, since no head service will speak for them."""
        return set()

    def nodes_with_vms(self) -> list[str]:
        return sorted(map(self.referee.node_of, self.referee.ours()))

    def nodes_with_machines(self) -> list[str]:
        return [node for node in self.nodes_with_vms() if node in self.names]

    def some_nodes(self) -> set[str]:
        return set(self.random.sample(self.names, self.some(3)))

    def some(self, most: int) -> int:
        return self.random.randint(1, most * self.stage.scale)

    def admin_acts(self) -> None:
        context, cluster, node = self.stage.context, self.stage.spec.name, self.random.choice(self.names)
        node = self.random.choice([node, *self.nodes_with_machines() * 2])
        match self.random.choice(["up", "up", "down", "down", "force", "keep", "replace", "cancel", "reset"]):
            case "replace" | "cancel" | "reset" as verb:
                self._steer(verb, node)
            case "up":
                whole, count = self.random.random() < 0.3, self.some(3)
                self.engine.tell(f"admin: up {count}{', all or nothing' * whole}")
                up = Up(id=self.engine.unique_id(), pool=self.pool_name, count=count, all_or_nothing=whole)
                self.stage.persist(lambda: commands.up(context, cluster, up))
            case "keep" if node not in self._given_back:
                self.engine.tell(f"admin: keep {node}")
                until, keep = self.engine.seconds + 90, Keep.model_validate({"nodes": node, "duration": "90s"})
                with suppress(Refused):
                    records = self.stage.persist(lambda: commands.keep(context, cluster, keep))
                    if node not in self._given_back and (machine := records.state([node]).nodes[node].machine):
                        self.referee.kept_until[machine.vm] = until
            case verb:
                self.engine.tell(f"admin: down {node}{' by force' * (verb == 'force')}")
                self._given_back.add(node)
                self.referee.kept_until = {
                    vm: t for vm, t in self.referee.kept_until.items() if not vm.startswith(node)
                }
                self.referee.forced |= {node} if verb == "force" else set()
                self.stage.persist(lambda: commands.down(context, cluster, Down(nodes={node}, force=verb == "force")))

    def _records(self) -> ClusterRecords:
        """As the API reads them, under faults."""
        return ClusterRecords(self.stage.context, self.stage.spec.name)

    def _steer(self, verb: str, node: str) -> None:
        context, cluster = self.stage.context, self.stage.spec.name
        with suppress(Refused, NotFound):
            if verb == "replace":
                self.engine.tell(f"admin: replace {node}")
                self.stage.persist(lambda: commands.replace(context, cluster, Replace(nodes={node})))
            elif verb == "reset":
                self.engine.tell("admin: reset")
                self.stage.persist(lambda: commands.reset(context, cluster, self.pool_name))
            elif running := self.stage.records().running_requests():
                request = self.random.choice(running).id
                self.engine.tell(f"admin: cancel {request}")
                self.stage.persist(lambda: commands.cancel(context, cluster, request))

    def run_a_job(self, by_raw_clock: bool = False, on: str | None = None) -> None:
        """Without a scheduler to close nodes, a job starts once its busy report has reached the queue."""
        while not (self.stage.daemons or self.engine.is_calm):
            self.engine.sleep(self.random.uniform(1, 30))
        vm = on or (self.random.choice(list(self.stage.daemons)) if self.stage.daemons else None)
        if vm is None or (node := self.referee.node_of(self.stage.cloud.vms[vm])) in self._working:
            return
        self._working.add(node)
        for _ in range(self.random.choice([1, 1, 2])):
            stamp = self.stage.stamp(by_raw_clock and not self._would_hide_a_step(node))
            report = self.stage.post("node-health", stamp, busy=node)
            while report in self.stage.outbox:
                self.engine.sleep(2)
            row = self.stage.records().state([node]).nodes.get(node)
            if row and row.machine and row.machine.name_in_azure == vm and vm in self.stage.daemons:
                self.engine.tell(f"site: a job runs on {vm}")
                self.referee.jobs.add(vm)
                self.referee.reported_busy_at[vm] = self.engine.seconds
                self.engine.sleep(self.random.uniform(10, 150))
                self.referee.jobs.discard(vm)
            elif by_raw_clock or self.stage.stamps_run_ahead:
                # Of two reports that are queued in one second by clocks that differ, `busy` counts.
                self.engine.sleep(2)
            is_fast = by_raw_clock and self._set_clock_ahead()
            self._idle_reports[node] = self.stage.post("node-health", idle=node)
            self.engine.sleep(self.random.uniform(0, 30))
            if is_fast:
                self.engine.tell(f"fault: {self.stage.step_clock(0)}")
        self._working.remove(node)

    def _set_clock_ahead(self) -> bool:
        """Left to chance, a step would seldom fall just where it does harm."""
        if is_fast := self.engine.befalls(0.5):
            self.engine.tell(f"fault: {self.stage.step_clock(self.random.uniform(3, WORST_CLOCK))}")
        return is_fast

    def _would_hide_a_step(self, node: str) -> bool:
        """The queue's times show that a clock was set back only if that was far, and the last report has been sent."""
        if (last := self._idle_reports.get(node)) is None:
            return False
        ahead = (last.time - self.engine.now()).total_seconds() - self.stage.skew
        return ahead >= 0 and (ahead < 5 or last in self.stage.outbox)


class ByName(Site):
    """Its own hooks name the nodes. For each node, the last event says what is wanted."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        # With the id of the event that last asked.
        self._wanted: dict[str, str] = {}
        self._asked_again: set[str] = set()
        self._has_repeated_itself = False

    def act(self) -> None:
        nodes, action = self.some_nodes(), self.random.choice(["up", "up", "up", "down", "down", "fail", "job", "job"])
        if action == "job":
            self.run_a_job()
        elif action == "up":
            self._ask(nodes, whole=self.random.random() < 0.2)
        else:
            self._wanted = {name: asker for name, asker in self._wanted.items() if name not in nodes}
            if action == "down":
                self.stage.post("scale-down", nodes=nodes)
            else:
                self.stage.post("failure", nodes=nodes, reason="It misbehaves.")

    def unmet(self) -> str | None:
        have = self.nodes_with_vms()
        if self.referee.was_rolled_back and not self._has_repeated_itself:
            self._has_repeated_itself = True
            return self._repeat_itself()
        if self._working or len(set(have)) < len(have) or set(have) - self._wanted.keys():
            return f"VMs for {have}, where only {sorted(self._wanted)} are wanted"
        for name in sorted(self._wanted.keys() - set(have)):
            records = self.stage.records()
            reason = why(records, self._wanted[name]).reason or why(records, name).reason
            if reason is None and not self.referee.was_rolled_back:
                raise Broken(f"Promise 4: {name} is wanted, and has neither a VM nor a reason.")
            if reason and reason.kind == "limit" and name in self._asked_again:
                del self._wanted[name]
        # What failed with a reason is asked for again, as far as the limits allow.
        if lacking := self._wanted.keys() - set(have):
            self._ask(lacking, whole=False)
            self._asked_again |= lacking
        return f"no VM for {fold(lacking)}" if lacking else None

    def known_idle(self) -> set[str]:
        return set(self.nodes_with_machines()) - self._working

    def _repeat_itself(self) -> str:
        """The table has forgotten some of what it was told."""
        if unwanted := set(self.names) - self._wanted.keys():
            self.stage.post("scale-down", nodes=unwanted)
        if self._wanted:
            self._ask(set(self._wanted), whole=False)
        return "events to repeat"

    def _ask(self, nodes: set[str], whole: bool) -> None:
        self._wanted |= dict.fromkeys(nodes, self.stage.post("scale-up", nodes=nodes, all_or_nothing=whole).id)


class ByCount(Site):
    """Asks for numbers of nodes. They idle out, down to the pool's minimum."""

    def act(self) -> None:
        match self.random.choice(["up", "up", "down", "unhealthy", "job", "job", "job", "force", "admin", "admin"]):
            case "force" if nodes := self.nodes_with_machines():
                self._start_over(self.random.choice(nodes))
            case "up":
                count, whole = self.some(4), self.random.random() < 0.3
                self.stage.post("scale-up", pool=self.pool_name, count=count, all_or_nothing=whole)
            case "down":
                self.stage.post("scale-down", nodes=self.some_nodes())
            case "unhealthy":
                self.stage.post("node-health", unhealthy=self.random.choice(self.names))
            case "job":
                # As a head node of an earlier release does, whose times go back with its clock.
                self.run_a_job(by_raw_clock=True)
            case "admin":
                self.admin_acts()

    def unmet(self) -> str | None:
        have = self.nodes_with_vms()
        return None if len(have) == self.pool.min and not self._working else f"VMs for {have}, not {self.pool.min}"

    def known_idle(self) -> set[str]:
        return set(self.nodes_with_machines()) - self._working

    def _start_over(self, node: str) -> None:
        """Ends a node's machine by force, asks for another, and gives that a job."""
        is_fast = self._set_clock_ahead()
        event, before = self.stage.post("scale-down", nodes=node, force=True), set(self.stage.daemons)
        self.referee.forced_until[node] = datetime.max.replace(tzinfo=UTC)
        while event in self.stage.outbox:
            self.engine.sleep(1)
        # A queue's times are in whole seconds.
        queued_at = self.engine.now()
        self.referee.forced_until[node] = queued_at + timedelta(seconds=1)
        self.engine.sleep(2)
        with suppress(*MISFORTUNES):
            commands.up(self.stage.context, self.stage.spec.name, Up(id=event.id, pool=self.pool_name, count=1))
        for _ in range(20):
            self.engine.sleep(2)
            if new := self.stage.daemons.keys() - before:
                if is_fast:
                    self.engine.tell("fault: the forced scale-down is delivered again")
                    self.stage.host.offer(event.queue, signed(event, self.stage.key), queued_at, after=5)
                return self.run_a_job(on=min(new))
