"""One run's deployment: a cluster drawn from the seed, its cloud, and the agents of its VMs."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from nodetide.control.admin.clusters import apply_cluster
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Out
from nodetide.control.triggers.agents import Unauthorised
from nodetide.head.stamps import stamp_after
from nodetide.model.api.views import Report
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.messages import events
from nodetide.sim.compute.cloud import CloudModel
from nodetide.sim.compute.virtual_machines import Seconds
from nodetide.sim.compute.vm import ModelVm
from nodetide.sim.harness import ModelAgent, context_of, signed
from nodetide.sim.memory_store import MemoryStore
from nodetide.sim.trial.chaos import Hazards, Odds
from nodetide.sim.trial.engine import Engine
from nodetide.sim.trial.host import MISFORTUNES, Host
from nodetide.sim.trial.outages import Outages
from nodetide.sim.trial.referee import Referee, WatchedCloud, WatchedStore

_AGENT_PAUSE, _LONGEST_AGENT_PAUSE = 4, 20
# Within the five minutes by which an event may be ahead.
WORST_CLOCK = 240


class Stage:
    def __init__(self, engine: Engine, spec: ClusterSpec, scale: int) -> None:
        # The cluster has four times as many nodes, and its users ask for as many times more.
        self.scale = scale
        self.engine, random = engine, engine.random
        self.odds = Odds.draw(engine)
        self.skew = random.choice([0, 0, random.uniform(-120, 120)])
        self.clock_stepped_at = -1.0
        self.cloud = CloudModel(lambda: engine.seconds)
        self.cloud.seconds = Seconds(random.uniform(1, 10), random.uniform(1, 10), random.choice([0, 2, 20]))
        self.cloud.on_change = self._follow
        self.outages = Outages(engine, spec.name)
        self.referee, self.host = Referee(engine, self.cloud, spec), Host(engine, self.odds, self.outages)
        self.store = WatchedStore(self.referee, engine.now)
        ports = {"store": self.store, "history": MemoryStore(engine.now), "queues": self.host}
        ports["cloud"] = WatchedCloud(self.cloud, self.referee)
        meet = Hazards(engine, self.odds, self.outages).meet

        def before(is_exposed: bool, port: str, method: str) -> None:
            if is_exposed:
                meet("before", port, method)
            self.store.is_throttled = is_exposed

        self.context = context_of(engine, ports, before=partial(before, True), after=partial(meet, "after"))
        # For looking at the records from outside, in no time.
        self.unexposed = context_of(engine, ports, before=partial(before, False))
        self.host.context = self.context
        # When each VM that runs its daemon booted.
        self.daemons: dict[str, float] = {}
        self._booted: set[tuple[str, float]] = set()
        self.outbox: list[events.Event] = []
        self._last_stamp = self.head_time()
        apply_cluster(self.unexposed, spec)
        self.key = self.context.head_key(self.records().cluster())

    @property
    def spec(self) -> ClusterSpec:
        """As the table has it."""
        return self.referee.spec

    @property
    def stamps_run_ahead(self) -> bool:
        """Of the head's clock, since that was set back."""
        return self._last_stamp > self.engine.now() + timedelta(seconds=self.skew)

    def records(self) -> ClusterRecords:
        return ClusterRecords(self.unexposed, self.spec.name)

    def head_time(self) -> datetime:
        # No two readings of a real clock are the same.
        self.engine.seconds += 1e-5
        return self.engine.now() + timedelta(seconds=self.skew)

    def step_clock(self, skew: float) -> str:
        self.skew, self.clock_stepped_at = skew, self.engine.seconds
        return f"the head's clock steps, and is off by {skew:.0f} s"

    def stamp(self, by_raw_clock: bool = False) -> datetime:
        now = self.head_time()
        self._last_stamp = stamp_after(self._last_stamp, now)
        return now if by_raw_clock else self._last_stamp

    def event(self, kind: str, time: datetime | None = None, **data: object) -> events.Event:
        document = {"type": f"nodetide.{kind}", "id": self.engine.unique_id(), "data": data}
        return events.complete_event(document, self.spec.name, time or self.stamp())

    def send(self, event: events.Event) -> None:
        self.outbox.append(event)
        self.ship()

    def ship(self) -> None:
        while self.outbox and not self.outages.is_down("head", self.outbox[0].queue):
            event = self.outbox.pop(0)
            self.host.send(event.queue, signed(event, self.key, sent=self.head_time().timestamp()))

    def post(self, kind: str, time: datetime | None = None, **data: object) -> events.Event:
        event = self.event(kind, time, **data)
        self.engine.tell(f"head: posts {kind} {event.data.model_dump_json(exclude_defaults=True)}")
        self.send(event)
        return event

    def persist(self, call: Callable[[], Out]) -> Out:
        """A caller of the HTTP API tries until it gets an answer."""
        while True:
            with suppress(*MISFORTUNES):
                return self.engine.invoke(call)
            has_waited_long = self.outages.wait_for("app", "tables", "work")
            self.engine.sleep(self.engine.random.uniform(0, _LONGEST_AGENT_PAUSE) if has_waited_long else _AGENT_PAUSE)

    def _follow(self, vm: ModelVm) -> None:
        exists = self.cloud.vms.get(vm.name) is vm
        offering = f"{vm.size}, {vm.priority}, zone {vm.zone}"
        self.engine.tell(f"azure: {vm.name} is {f'{vm.provisioning}, {vm.power} ({offering})' if exists else 'gone'}")
        self.referee.check_vms()
        if not (exists and vm.runs_its_agent):
            self.daemons.pop(vm.name, None)
            self.referee.jobs.discard(vm.name)
        elif vm.name not in self.referee.strangers and (vm.name, vm.created_at) not in self._booted:
            self._booted.add((vm.name, vm.created_at))
            self.engine.start(partial(self._agent, vm, self.engine.seconds), self.engine.random.uniform(0, 10))

    def _agent(self, vm: ModelVm, booted_at: float) -> None:
        agent = ModelAgent(self.context, self.spec.name, vm, credential=self.engine.unique_id())

        def is_running() -> bool:
            return self.cloud.vms.get(vm.name) is vm and vm.runs_its_agent

        def call(status: Literal["enrol", "ready", "started", "failed", "evicted", "unhealthy", "healthy"]) -> str:
            if not is_running():
                return "stop"
            return agent.enrol() if status == "enrol" else agent.report(Report(status=status, has_daemon=True))

        def claim() -> str:
            return agent.claim().next if is_running() else "stop"

        with suppress(Unauthorised):
            while not agent.has_a_node and self.persist(claim) == "wait":
                self.engine.sleep(_AGENT_PAUSE)
            if not agent.has_a_node:
                return
            for status in ("enrol", "ready"):
                while (verdict := self.persist(partial(call, status))) == "wait":
                    self.engine.sleep(_AGENT_PAUSE)
                if verdict == "stop" or not is_running():
                    return
                if status == "enrol":
                    self.persist(agent.set_up)
            if self.engine.befalls(0.05):
                self.engine.tell(f"fault: the daemon of {vm.name} does not start")
                self.persist(partial(call, "failed"))
                return
            if self.spec.head_decides and self.engine.befalls(0.05):
                self.engine.tell(f"fault: the daemon of {vm.name} never registers")
                self.persist(partial(call, "started"))
                return
            self.daemons[vm.name] = booted_at
            has_lost_memory = False
            while vm.name in self.daemons and not vm.evict_at and (has_lost_memory or not self.engine.is_calm):
                self.engine.sleep(1)
                if has_lost_memory != (vm.has_lost_memory and not self.engine.is_calm):
                    has_lost_memory = not has_lost_memory
                    self.persist(partial(call, "unhealthy" if has_lost_memory else "healthy"))
            if vm.evict_at:
                self.persist(partial(call, "evicted"))
