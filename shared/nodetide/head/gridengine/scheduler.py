"""One round of the service with Grid Engine: look, follow the machines, ask for more, return some, and report."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Protocol

from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.configuration import Configuration, read_configuration
from nodetide.head.gridengine.demand import Supply
from nodetide.head.gridengine.exec_hosts import ExecHosts
from nodetide.head.gridengine.listings import JobDetails, Jobs, read_hosts, read_jobs
from nodetide.head.gridengine.membership import Membership, Memory
from nodetide.head.gridengine.places import host_group_of, queue_of, standby_of, trouble_with
from nodetide.head.gridengine.planning import Look, Planner
from nodetide.head.gridengine.shut_pools import ShutPools
from nodetide.head.gridengine.stalls import Stalls
from nodetide.head.returns import returns_of
from nodetide.head.state_file import StateFile
from nodetide.model.api.head_views import Holding, Overview, Progress, Recall
from nodetide.model.hostlist_syntax import MAX_HOSTS
from nodetide.model.messages import events
from nodetide.model.reasons import Unmet

log = logging.getLogger(__name__)

_BUSY_PAUSE, _QUIET_PAUSE, _LONGEST_PAUSE = 1.0, 5.0, 30.0
_HEARTBEAT = _CONFIGURATION_LASTS = 60
_MOVING = ("starting", "leaving")
_SEND_AGAIN_AFTER = 30
_PAUSE_AFTER_REFUSAL = 10
_DID_NOT_JOIN = "Its sge_execd did not join within boot_timeout. Check the pool's `daemon`, and that names resolve."


class Wire(Protocol):
    def overview(self, machines: bool) -> Overview: ...

    def ask(self, event: events.ScaleUpEvent) -> Progress: ...

    def borrow(self, vms: list[str]) -> None: ...

    def recalls(self, held: list[Holding]) -> list[Recall]: ...

    def send(self, event: events.Event) -> None: ...


class GridEngine:
    def __init__(
        self,
        cluster: str,
        wire: Wire,
        file: StateFile[Memory],
        commands: Commands,
        write_names: Callable[[], None],
        stamp: Callable[[], datetime],
        follow_money: Callable[[Look, JobDetails], Look] = lambda look, _: look,
    ) -> None:
        self._stamp, self._follow_money = stamp, follow_money
        self._cluster, self._wire, self._commands, self._write_names = cluster, wire, commands, write_names
        self._hosts, self._details = ExecHosts(commands), JobDetails(commands)
        self._membership, self._stalls, self._shut = Membership(self._hosts, file), Stalls(), ShutPools()
        self._configuration: Configuration | None = None
        # What was last done for each purpose, and when.
        self._done: dict[str, tuple[object, float]] = {}
        self._refused_at: dict[str, float] = {}

    def tend(self, now: float) -> float:
        """Returns the seconds until the next round. If anything cannot be read, it raises before it acts."""
        stamp, started = self._stamp(), time.monotonic()
        overview = self._wire.overview(machines=True)
        addresses = {(machine.vm, machine.address, machine.phase == "leaving") for machine in overview.machines}
        self._when_due("names", addresses, now, _HEARTBEAT, self._write_names)
        # Hosts first: a job that is placed between the two reads then shows as running, and not as waiting for more.
        hosts, jobs = read_hosts(self._commands), read_jobs(self._commands, self._details)
        reading = time.monotonic() - started
        members = {(name, *host.queues) for name, host in hosts.items()}
        look = Look(self._cluster, overview, self._configure(overview, jobs, members, now), hosts, jobs, now)
        look = self._follow_money(look, self._details)

        self._bury_the_dead(look)
        if vms := self._membership.add_hosts(look):
            self._wire.borrow(vms)
        coming = self._membership.note_activity(look)
        planner = Planner(look, self._membership.closing_for_idleness(), coming)
        plan = planner.plan(self._stalls, self._shut, self._membership.idle_since)
        self._report(look, plan.unmet, stamp)
        self._ask(plan.new, now)
        self._release_hosts(look, self._membership.remove_closed(look, plan.needed), stamp)

        is_closing = any(entry.closing for entry in self._membership.entries.values())
        is_moving = plan.new or coming or is_closing or any(m.phase in _MOVING for m in overview.machines)
        # A large cell is slow to read, and is read less often.
        return max(_BUSY_PAUSE if is_moving else _QUIET_PAUSE, min(3 * reading, _LONGEST_PAUSE))

    def _configure(self, overview: Overview, jobs: Jobs, members: object, now: float) -> Configuration:
        """Read again when hosts, pools or the kinds of request change, and otherwise once a minute."""

        def read() -> None:
            configuration, standby = read_configuration(self._commands), standby_of(self._cluster).names[0]
            for pool in overview.pools:
                if trouble := trouble_with(pool, configuration):
                    log.error("No node is started: %s.", trouble)
                elif self._hosts.prepare(host_group_of(self._cluster, pool), queue_of(pool), standby, configuration):
                    configuration = read_configuration(self._commands)
            self._configuration = configuration

        pools = [(pool.name, pool.queue, pool.host_group, pool.attributes) for pool in overview.pools]
        kinds = {(asks.environment, asks.queues, *(name for name, _ in asks.resources)) for asks in jobs.waiting}
        self._when_due("configuration", (pools, members, kinds), now, _CONFIGURATION_LASTS, read)
        assert self._configuration is not None
        return self._configuration

    def _bury_the_dead(self, look: Look) -> None:
        unknown, machines, entries = self._membership.unknown(look), look.machines, self._membership.entries
        # The records may merely lack a host's VM, which is then an orphan with jobs. The function app knows which.
        replaced = {node for node in unknown if node in machines and machines[node].phase != "starting"}
        unsure = [Holding(node=n, vm=entries[n].vm if n in entries else None) for n in unknown if n not in replaced]
        recalls = self._wire.recalls(unsure) if unsure else []
        lost = replaced | {recall.node for recall in recalls if recall.is_lost}
        self._membership.remove_lost(look, [node for node in unknown if node in lost])

    def _ask(self, new: Counter[Supply], now: float) -> None:
        for supply, count in new.items():
            if now < self._refused_at.get(supply.pool, -_PAUSE_AFTER_REFUSAL) + _PAUSE_AFTER_REFUSAL:
                continue
            slots, stamp = min(count, MAX_HOSTS // supply.units) * supply.units, self._stamp()
            data = events.ScaleUp(pool=supply.pool, count=slots, sizes=[supply.size])
            event = events.ScaleUpEvent(id=str(uuid.uuid4()), source=self._source, time=stamp, data=data)
            log.info("Asking for %d x %s in pool %s, as request %s", count, supply.size, supply.pool, event.id)
            if reason := self._wire.ask(event).reason:
                log.warning("%s: %s", reason.code, reason.message)
                self._refused_at[supply.pool] = now

    def _release_hosts(self, look: Look, vms: list[str], stamp: datetime) -> None:
        def send_returns() -> None:
            # Later than this round's snapshot, so that its word on jobs does not outrank this.
            for event in returns_of(self._cluster, self._stamp(), vms, closed=True):
                self._wire.send(event)

        def send_failure() -> None:
            data = events.Failure(nodes=overdue, reason=_DID_NOT_JOIN)
            self._wire.send(events.FailureEvent(id=str(uuid.uuid4()), source=self._source, time=stamp, data=data))

        self._when_due("returns", vms, look.now, _SEND_AGAIN_AFTER, send_returns)
        if overdue := self._membership.overdue(look):
            self._when_due("failures", overdue, look.now, _SEND_AGAIN_AFTER, send_failure)

    def _report(self, look: Look, unmet: list[Unmet], stamp: datetime) -> None:
        entries = self._membership.entries
        known = {node for node, machine in look.machines.items() if node in entries and entries[node].vm == machine.vm}
        busy = set(filter(look.is_busy, known))
        joined = {node for node in known if entries[node].has_joined}
        data = events.NodeHealth(snapshot=True, busy=busy, idle=known - busy, addressed=joined, unmet=unmet)
        event = events.NodeHealthEvent(id=str(uuid.uuid4()), source=self._source, time=stamp, data=data)
        self._when_due("snapshot", data, look.now, _HEARTBEAT, lambda: self._wire.send(event))

    def _when_due(self, purpose: str, basis: object, now: float, seconds: float, work: Callable[[], None]) -> None:
        """Does the work if its basis has changed, or it was last done that long ago."""
        last = self._done.get(purpose)
        if last is None or last[0] != basis or now >= last[1] + seconds:
            work()
            self._done[purpose] = basis, now

    @property
    def _source(self) -> str:
        return events.source_of(self._cluster)
