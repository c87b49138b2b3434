"""The ways in which a cluster is driven. Each knows by itself which VMs it should end up with."""

from abc import ABC, abstractmethod
from contextlib import suppress

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import Refused, apply_cluster
from nodetide.control.reports.why import why
from nodetide.model.api.views import Down, Keep, Up
from nodetide.model.hostlist import fold
from nodetide.sim.trial.engine import Broken
from nodetide.sim.trial.stage import Stage


class Site(ABC):
    def __init__(self, stage: Stage) -> None:
        self.stage, self.engine, self.random, self.referee = stage, stage.engine, stage.engine.random, stage.referee
        ((self.pool_name, self.pool),) = stage.spec.pools.items()
        self.names = list(stage.spec.node_names(self.pool_name))
        self._working: set[str] = set()
        self._given_back: set[str] = set()

    @abstractmethod
    def act(self) -> None:
        """One thing that a user or an admin does."""

    @abstractmethod
    def unmet(self) -> str | None:
        """How the VMs differ from what is wanted. Asked only while no fault and no event is under way."""

    def tick(self) -> None:  # noqa: B027 - only a scheduler has work of its own
        """Called once a second."""

    def nodes_with_vms(self) -> list[str]:
        return sorted(map(self.referee.node_of, self.referee.ours()))

    def nodes_with_machines(self) -> list[str]:
        return [node for node in self.nodes_with_vms() if node in self.names]

    def some_nodes(self) -> set[str]:
        return set(self.random.sample(self.names, self.random.randint(1, 3)))

    def admin_acts(self) -> None:
        context, cluster, node = self.stage.context, self.stage.spec.name, self.random.choice(self.names)
        node = self.random.choice([node, *self.nodes_with_machines() * 2])
        match self.random.choice(["up", "up", "down", "down", "force", "keep"]):
            case "up":
                whole, count = self.random.random() < 0.3, self.random.randint(1, 3)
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

    def change_image(self) -> None:
        spec, image = self.stage.spec, f"a:b:c:{self.engine.unique_id()}"
        # So that single VMs and instances come to share a pool, as they do under `auto`.
        launch = self.random.choice(["single", "bulk"])
        self.engine.tell(f"admin: applies image {image}, with launch {launch}")
        pools = {self.pool_name: self.pool.model_copy(update={"image": image, "launch": launch})}
        self.stage.persist(lambda: apply_cluster(self.stage.context, spec.model_copy(update={"pools": pools})))

    def run_a_job(self) -> None:
        """Without a scheduler to close nodes, a job is safe once its busy report is on record."""
        vms = [self.stage.cloud.vms[name] for name in self.stage.daemons]
        node = self.referee.node_of(self.random.choice(vms)) if vms else None
        if node is None or node in self._working:
            return
        self._working.add(node)
        report, vm = self.stage.post("node-health", busy=node), None
        for _ in range(20):
            self.engine.sleep(2)
            row = self.stage.records().state([node]).nodes[node]
            if (
                row.busy
                and row.busy_as_of == report.time
                and row.machine
                and row.machine.name_in_azure in self.stage.daemons
            ):
                vm = row.machine.name_in_azure
                self.engine.tell(f"site: a job runs on {vm}")
                self.referee.jobs.add(vm)
                self.engine.sleep(self.random.uniform(10, 150))
                self.referee.jobs.discard(vm)
                break
        self.stage.post("node-health", idle=node)
        self._working.remove(node)


class ByName(Site):
    """Its own hooks name the nodes. For each node, the last event says what is wanted."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        # With the id of the event that last asked.
        self._wanted: dict[str, str] = {}
        self._asked_again: set[str] = set()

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
        if self._working or len(set(have)) < len(have) or set(have) - self._wanted.keys():
            return f"VMs for {have}, where only {sorted(self._wanted)} are wanted"
        for name in sorted(self._wanted.keys() - set(have)):
            records = self.stage.records()
            reason = why(records, self._wanted[name]).reason or why(records, name).reason
            if reason is None:
                raise Broken(f"Promise 4: {name} is wanted, and has neither a VM nor a reason.")
            if reason.kind == "limit" and name in self._asked_again:
                del self._wanted[name]
        # What failed with a reason is asked for again, as far as the limits allow.
        if lacking := self._wanted.keys() - set(have):
            self._ask(lacking, whole=False)
            self._asked_again |= lacking
        return f"no VM for {fold(lacking)}" if lacking else None

    def _ask(self, nodes: set[str], whole: bool) -> None:
        self._wanted |= dict.fromkeys(nodes, self.stage.post("scale-up", nodes=nodes, all_or_nothing=whole).id)


class ByCount(Site):
    """Asks for numbers of nodes. They idle out, down to the pool's minimum."""

    def act(self) -> None:
        match self.random.choice(["up", "up", "down", "unhealthy", "job", "job", "admin", "admin"]):
            case "up":
                count, whole = self.random.randint(1, 4), self.random.random() < 0.3
                self.stage.post("scale-up", pool=self.pool_name, count=count, all_or_nothing=whole)
            case "down":
                self.stage.post("scale-down", nodes=self.some_nodes())
            case "unhealthy":
                self.stage.post("node-health", unhealthy=self.random.choice(self.names))
            case "job":
                self.run_a_job()
            case "admin":
                self.admin_acts()

    def unmet(self) -> str | None:
        have = self.nodes_with_vms()
        return None if len(have) == self.pool.min and not self._working else f"VMs for {have}, not {self.pool.min}"
