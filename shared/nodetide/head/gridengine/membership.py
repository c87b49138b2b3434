"""Which machines are exec hosts: each is added when it enrols, and removed when it is idle, unwanted or lost."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel

from nodetide.head.gridengine.exec_hosts import ExecHosts
from nodetide.head.gridengine.listings import short
from nodetide.head.gridengine.places import capacity_of, host_group_of, place_of, resources_of, trouble_with
from nodetide.head.gridengine.planning import Look
from nodetide.head.state_file import StateFile
from nodetide.model.api.head_views import MachineView, PoolOffer, SizeOffer
from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)

Closing = Literal["idle", "ill", "recalled"]


class Entry(BaseModel):
    vm: str
    has_joined: bool = False
    # Set before we disable its queues, so that an admin's disabling is never taken for ours.
    closing: Closing | None = None
    disabled_by_admin: list[str] = []
    # What the host was last given, so that a change to the pool reaches it.
    resources: dict[str, str] = {}
    group: str | None = None
    # It has left Grid Engine, and its machine is yet to be seen going.
    is_done: bool = False


class Memory(BaseModel):
    nodes: dict[str, Entry] = {}


class Membership:
    def __init__(self, hosts: ExecHosts, file: StateFile[Memory]) -> None:
        self._hosts, self._file, self.entries = hosts, file, file.memory.nodes
        self.idle_since: dict[str, float] = {}
        self._waited_since: dict[str, float] = {}
        self._complaints: dict[str, str] = {}

    def unknown(self, look: Look) -> list[str]:
        """Exec hosts with our names, whose machine is not on record as alive."""
        machines = look.machines
        ours = filter(look.is_ours, look.hosts)
        return [n for n in ours if n not in machines or (n in self.entries and self.entries[n].vm != machines[n].vm)]

    def remove_lost(self, look: Look, dead: Collection[str]) -> None:
        jobs = {node: {job.id for job in look.jobs.by_host.get(node, ())} for node in dead}
        for node in dead:
            with self._each(node):
                self._hosts.set_enabled(look.hosts[node], False)
        rescheduled: set[str] = set()
        for node in dead:
            with self._each(node):
                self._hosts.reschedule(sorted(jobs[node] - rescheduled))
                rescheduled |= jobs[node]
                self._hosts.remove(node, look.hosts[node], look.configuration)

    def add_hosts(self, look: Look) -> list[str]:
        """Returns the machines to borrow. Only one that is lent and ready gets a queue."""
        machines, to_borrow = look.machines, []
        to_open: dict[str, dict[str, int]] = defaultdict(dict)
        for node in [n for n, e in self.entries.items() if n not in machines or machines[n].vm != e.vm]:
            if node not in look.hosts:
                del self.entries[node]
        for machine, pool, size in _with_offers(look):
            node, host = machine.node, look.hosts.get(machine.node)
            entry = self.entries.setdefault(node, Entry(vm=machine.vm))
            if entry.vm != machine.vm or entry.is_done:
                continue
            with self._each(node):
                resources = resources_of(pool, size, look.configuration)
                if host is None:
                    self._file.save()
                    self._hosts.register(machine.host, resources)
                elif entry.resources not in ({}, resources):
                    self._hosts.update(host.name, resources)
                entry.resources, has_moved = resources, entry.group not in (None, host_group_of(look.cluster, pool))
                if not machine.lent:
                    to_borrow.append(machine.vm)
                elif host and (has_moved or not host.queues) and machine.phase == "ready" and not entry.closing:
                    to_open[pool.name][host.name] = capacity_of(pool, size, look.configuration).slots
        for pool in (pool for pool in look.overview.pools if pool.name in to_open):
            with self._each(pool.name):
                queues = place_of(look.cluster, pool, look.configuration).queues
                self._hosts.open(to_open[pool.name], host_group_of(look.cluster, pool), queues)
                for name in to_open[pool.name]:
                    self.entries[short(name)].group = host_group_of(look.cluster, pool)
        self._file.save()
        return to_borrow

    def note_activity(self, look: Look) -> set[str]:
        """Returns the nodes that are ready, and whose daemon is yet to join."""
        coming, idle = set(), {}
        for node, machine in look.machines.items():
            entry, host = self.entries.get(node), look.hosts.get(node)
            if entry and entry.vm == machine.vm and host and host.has_joined:
                entry.has_joined = True
            has_come = entry and entry.vm == machine.vm and (entry.has_joined or entry.is_done)
            if machine.phase == "ready" and not has_come:
                coming.add(node)
            elif host and not look.is_busy(node) and machine.phase != "starting":
                idle[node] = self.idle_since.get(node, look.now)
        self.idle_since = idle
        self._waited_since = {node: self._waited_since.get(node, look.now) for node in coming}
        return coming

    def overdue(self, look: Look) -> set[str]:
        """Nodes that did not join within their pool's boot_timeout."""
        limits, machines = {pool.name: pool.boot_seconds for pool in look.overview.pools}, look.machines
        return {n for n, since in self._waited_since.items() if look.now > since + limits.get(machines[n].pool, 0)}

    def closing_for_idleness(self) -> set[str]:
        return {node for node, entry in self.entries.items() if entry.closing == "idle"}

    def remove_closed(self, look: Look, needed: Collection[str]) -> list[str]:
        """Disables hosts, and removes those that the look after that shows empty. Returns the machines to return."""
        spare = self._spare(look, needed)
        for node, machine in look.machines.items():
            if machine.lent and machine.phase != "starting":
                entry = self.entries.setdefault(node, Entry(vm=machine.vm))
                wish: Closing | None = "idle" if node in spare else _CLOSING.get(machine.phase)
                if entry.vm == machine.vm:
                    with self._each(node):
                        self._close(look, node, entry, wish)
        self._file.save()
        done = {entry.vm for entry in self.entries.values() if entry.is_done}
        return [machine.vm for machine in look.overview.machines if machine.vm in done and machine.lent]

    def _close(self, look: Look, node: str, entry: Entry, wish: Closing | None) -> None:
        host, was_closing = look.hosts.get(node), entry.closing is not None
        if wish is None and not entry.is_done:
            if was_closing and host:
                self._hosts.set_enabled(host, True, but=entry.disabled_by_admin)
            entry.closing = None
        elif host is None:
            entry.is_done |= wish != "ill"
        elif not host.is_disabled:
            if not was_closing:
                entry.disabled_by_admin = [name for name, queue in host.queues.items() if "d" in queue.state]
            entry.closing = wish
            self._file.save()
            self._hosts.set_enabled(host, False)
        elif wish != "ill" and not look.is_busy(node):
            # This look began after the queues were disabled, so no job can be on its way.
            self._hosts.remove(node, host, look.configuration)
            entry.is_done = True

    def _spare(self, look: Look, needed: Collection[str]) -> set[str]:
        spare, machines = set(), look.machines
        for pool in look.overview.pools:
            staying = [m for m in machines.values() if m.pool == pool.name and m.phase == "ready"]
            staying = [m for m in staying if not (m.node in self.entries and self.entries[m.node].is_done)]
            above_min = sum(machine.slots for machine in staying) - pool.min
            for machine in sorted(staying, key=self._is_open):
                has_idled = look.now >= self.idle_since.get(machine.node, float("inf")) + pool.idle_seconds
                if has_idled and machine.node not in needed and machine.slots <= above_min:
                    above_min -= machine.slots
                    spare.add(machine.node)
        return spare

    def _is_open(self, machine: MachineView) -> bool:
        return not (machine.node in self.entries and self.entries[machine.node].closing)

    @contextmanager
    def _each(self, name: str) -> Iterator[None]:
        """One host's refusal must not keep the others waiting. The next look tries again."""
        try:
            yield
        except OperationFailed as error:
            if self._complaints.get(name) != str(error):
                log.error("%s: %s", name, error)
            self._complaints[name] = str(error)


_CLOSING: dict[str, Closing] = {"ill": "ill", "draining": "recalled", "kept": "recalled"}


def _with_offers(look: Look) -> Iterator[tuple[MachineView, PoolOffer, SizeOffer]]:
    usable = (pool for pool in look.overview.pools if not trouble_with(pool, look.configuration))
    offers = {(pool.name, size.name): (pool, size) for pool in usable for size in pool.sizes}
    for machine in look.machines.values():
        if machine.address and machine.phase in ("starting", "ready") and (machine.pool, machine.size) in offers:
            yield machine, *offers[machine.pool, machine.size]
