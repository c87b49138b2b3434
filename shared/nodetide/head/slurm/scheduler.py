"""What the service does with Slurm: reports its nodes, keeps them usable, and carries out orders."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from nodetide.head.slurm.addresses import Addresses
from nodetide.head.slurm.commands import Job, SlurmCommands
from nodetide.head.slurm.deferred import DeferredJobs
from nodetide.head.slurm.drains import drain_to_restore
from nodetide.head.slurm.holds import causes_by_partition, hold_on, take_holds
from nodetide.head.slurm.hooks import GAVE_UP, slurm_reason
from nodetide.head.slurm.job_list import JobList
from nodetide.head.slurm.jobs import Loss, Requeues, cause_of, is_a_limit
from nodetide.head.slurm.memory import Binding, Held, Keeper
from nodetide.head.slurm.no_requeue import NoRequeue, would_be_lost
from nodetide.head.slurm.nodes import BACK_IN_SERVICE, SlurmNode
from nodetide.head.slurm.pool_notes import Findings, findings_of, note_start
from nodetide.head.slurm.prolog import Prologs
from nodetide.head.slurm.queue.over_budget import OverBudget
from nodetide.head.slurm.snapshot import snapshot_of
from nodetide.head.slurm.timeouts import Timeouts
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import fold
from nodetide.model.messages.events import NodeHealth, SlurmConf
from nodetide.model.messages.replies import Order, Reply
from nodetide.model.names import pool_of

log = logging.getLogger(__name__)

# By now the resume hook's event should have arrived. If it has not, the snapshot stands in for it.
_OVERDUE_AFTER = timedelta(seconds=10)
_AHEAD_OF_SLURM = timedelta(seconds=10)
# Another machine may well do better. Repeated boot failures open the breaker, which holds the pool.
_PASSING_TROUBLE = ("capacity", "evicted", "unhealthy", "boot")
_FORCE = "State=POWER_DOWN_FORCE"
_RESUME = "State=RESUME", slurm_reason(BACK_IN_SERVICE)

Update = tuple[str, ...]


class Slurm:
    def __init__(
        self,
        cluster: str,
        file: Keeper,
        commands: SlurmCommands,
        prologs: Prologs,
        conf_report: Callable[[], SlurmConf | None] = lambda: None,
        tell: Callable[[Findings], None] = lambda _: None,
        over_budget: OverBudget | None = None,
    ) -> None:
        self._conf_report, self._tell, self._over_budget = conf_report, tell, over_budget
        self._cluster, self._commands, self._prologs = cluster, commands, prologs
        self._file = file
        self._memory = self._file.memory
        self._requeues = Requeues(commands, self._memory)
        self._no_requeue = NoRequeue(commands, file, prologs)
        self._deferred = DeferredJobs(cluster, commands, self._memory, self._requeues)
        self._timeouts = Timeouts(commands)
        self._looked_at = datetime.min.replace(tzinfo=UTC)
        self._nodes: dict[str, SlurmNode] = {}
        self._job_list: JobList | None = None
        self._snapshot: NodeHealth | None = None
        # The time and the stamp of the look that first saw each node in its present phase.
        self._since: dict[str, datetime] = {}
        self._first_stamps: dict[str, datetime] = {}
        # How far the stamps are ahead of the clock, after that was set back.
        self._lead = timedelta()
        self._addresses = Addresses(commands, self._memory)
        self._forced: set[str] = set()
        # From their first moment, so that their start can be timed.
        self._seen_starting: set[str] = set()
        # Held back since Slurm was last read. If such a node were woken, it would come up DOWN and stay so.
        self._newly_held: set[str] = set()

    def look(self, now: datetime, stamp: datetime, has_orders: bool = False) -> tuple[NodeHealth, bool]:
        before = self._nodes, self._snapshot
        self._lead = max(stamp - now, timedelta())
        self._timeouts.refresh(now)
        # First, so that the job of each prolog is in the list.
        in_prolog = self._prologs.waiting()
        # Before the nodes, so that they are at least as new as the revision that it names.
        conf = self._conf_report()
        nodes = self._commands.nodes(self._cluster)
        if not nodes:
            raise OperationFailed(f"Slurm shows no node of {self._cluster}. Add the lines of `nodetide slurm conf`.")
        has_work = has_orders or in_prolog or self._memory.jobs() or any(now < h.until for h in self._memory.holds)
        if has_work or not (self._job_list and self._job_list.still_serves(nodes, now)):
            flags = {name: node.flags for name, node in nodes.items()}
            self._job_list = JobList(self._jobs(), now, self._commands.queue_length, flags)
        jobs = self._job_list.jobs
        for name in self._job_list.nodes_with_jobs(nodes):
            nodes[name] = replace(nodes[name], has_job=True)
        for name, node in nodes.items():
            if name not in self._nodes or self._nodes[name].phase != node.phase:
                if node.is_up and name in self._seen_starting and name not in self._forced:
                    note_start(
                        self._memory, pool_of(self._cluster, name) or "", (now - self._since[name]).total_seconds()
                    )
                is_timed = name in self._nodes and node.phase == "starting"
                (self._seen_starting.add if is_timed else self._seen_starting.discard)(name)
                self._since[name], self._first_stamps[name] = now, stamp
        self._nodes, self._looked_at, self._newly_held = nodes, now, set()
        self._tend_jobs(jobs, in_prolog, self._stop_over_budget(jobs, in_prolog))
        self._addresses.take_back(nodes)
        self._update((node.name, self._mending(node)) for node in nodes.values())
        self._forced -= self._where(lambda node: node.phase == "off")
        self._take_out(self._about_to_time_out(jobs, in_prolog))
        self._file.save()
        overdue = self._where(lambda node: node.phase == "starting" and now > self._since[node.name] + _OVERDUE_AFTER)
        overdue -= self._over_budget.without_a_vm if self._over_budget else set()
        self._snapshot = snapshot_of(self._cluster, nodes, jobs, overdue, self._commands.maintenance)
        # They had a machine, and have left slurm.conf. No hook will ever release that.
        self._snapshot.off |= self._memory.machines.keys() - nodes.keys() - _nodes_of(jobs)
        self._snapshot.addressed, self._snapshot.needs = self._addresses.given & nodes.keys(), self._deferred.needs()
        self._snapshot.slurm_conf = conf and conf.model_copy(update={"nodes": frozenset(nodes)})
        self._tell_findings()
        return self._snapshot, before != (nodes, self._snapshot)

    def obey(self, replies: list[Reply]) -> None:
        addresses: dict[str, str] = {}
        updates: dict[str, Update] = {}
        losses: dict[str, Loss] = {}
        for reply in replies:
            take_holds(self._memory, reply, self._looked_at, self._looked_at + self._lead)
        for reply in replies:
            for order in (order for order in reply.orders if order.node in self._nodes):
                # An order made before the node's present phase began may be about an earlier machine.
                is_current = reply.basis is not None and reply.basis >= self._first_stamps[order.node]
                if order.address and order.do == "address" and self._bind(order, is_current):
                    addresses[order.node] = order.address
                elif is_current and self._is_to_be_forced(order):
                    losses[order.node] = self._loss(order)
                elif is_current and (update := self._update_for(order)):
                    updates[order.node] = update
        self._file.save()
        self._addresses.give(addresses)
        self._take_out(losses)
        taken_out = self._newly_held | losses.keys()
        self._update((name, update) for name, update in updates.items() if name not in taken_out)
        for reply in replies:
            for fit in reply.fits:
                self._deferred.take(fit, reply.basis or self._looked_at, self._looked_at)
        self._file.save()
        self._tell_findings()

    def _tell_findings(self) -> None:
        self._tell(
            findings_of(self._memory, list(self._snapshot.definitions if self._snapshot else ()), self._looked_at)
        )

    def _stop_over_budget(self, jobs: list[Job], in_prolog: set[str]) -> set[str]:
        """Returns the jobs that stay in the prolog for one more look, in case Slurm has not taken them back."""
        if self._over_budget is None:
            return set()
        stops = self._over_budget.jobs_to_stop(jobs, in_prolog, self._starts_for)
        unprotected = self._no_requeue.allow_requeue([stop.job for stop in stops], in_prolog)
        stopped = {stop.job.number for stop in stops}
        stops = [stop for stop in stops if stop.job.id not in unprotected]
        theirs = (_nodes_of(stop.job for stop in stops) & self._nodes.keys()) - self._addresses.given
        self._addresses.park(name for name in theirs if not self._nodes[name].is_up)
        for stop in stops:
            self._requeues.announce(stop.job, Loss(stop.cause), self._looked_at)
        self._over_budget.take_back(stops, self._commands.requeue)
        known = self._over_budget.without_a_vm & self._nodes.keys()
        withheld = {name for name in known if self._nodes[name].phase == "starting"}
        if withheld := withheld - self._forced - (_nodes_of(self._jobs()) if withheld else set()):
            self._take_out(dict.fromkeys(withheld, Loss("No job is left that needs this node.", may_restart=True)))
        return stopped

    def _jobs(self) -> list[Job]:
        return self._commands.jobs(self._cluster, self._memory.jobs())

    def _starts_for(self, job: Job) -> set[str]:
        """Its nodes that were off when it was given them."""
        nodes = (self._nodes[name] for name in job.nodes & self._nodes.keys() - self._addresses.given)
        since = job.allocated_at or self._looked_at
        return {n.name for n in nodes if n.phase == "off" or (n.phase == "starting" and self._since[n.name] >= since)}

    def _tend_jobs(self, jobs: list[Job], in_prolog: set[str], stopped: set[str]) -> None:
        cold = self._where(lambda node: not node.is_up)
        waiting = [job for job in jobs if job.awaits_its_nodes and job.number in in_prolog and job.nodes & cold]
        waiting = [job for job in waiting if job.number not in stopped]
        self._no_requeue.restore(jobs, but={job.id for job in waiting})
        self._prologs.let_go(in_prolog - {job.number for job in waiting} - stopped)
        self._prologs.publish(self._nodes, self._timeouts.prolog)
        # Slurm ends it by itself if a node times out, or is refused when it registers.
        self._no_requeue.allow_requeue(waiting, in_prolog)
        self._requeues.release(jobs, self._looked_at)
        causes = causes_by_partition(self._memory, self._cluster, self._timeouts.partitions, self._looked_at)
        self._requeues.tell_queued(jobs, causes)
        self._deferred.follow(jobs, self._looked_at)

    def _about_to_time_out(self, jobs: list[Job], in_prolog: set[str]) -> dict[str, Loss]:
        """Nodes that Slurm would give up, and with them a job that it cannot requeue."""
        found = {}
        for job in jobs:
            if would_be_lost(job) and not (job.is_batch and job.number in in_prolog):
                for name in (name for name in job.nodes & self._nodes.keys() if self._nodes[name].phase == "starting"):
                    since = min(self._since[name], job.allocated_at or self._looked_at)
                    timeout = self._timeouts.resume(name)
                    if timeout and self._looked_at + _AHEAD_OF_SLURM >= since + timedelta(seconds=timeout):
                        found[name] = Loss(GAVE_UP)
        return found

    def _take_out(self, losses: Mapping[str, Loss]) -> None:
        """Holds back the stopped nodes that would get no machine, and forces down those that have lost theirs."""
        stopped = self._where(lambda node: node.can_be_held) - self._memory.drains.keys()
        holds = {name: hold for name in stopped if (hold := self._hold_on(name))}
        if not (holds or losses):
            return
        with self._closed_to_new_jobs({name for name in holds if self._nodes[name].can_be_woken} | losses.keys()):
            jobs = self._jobs()
            # Held back first, or a requeued job would be given the pool's next node.
            held = holds.keys() - _nodes_of(jobs)
            self._update((name, ("State=DOWN", slurm_reason(holds[name].cause))) for name in held)
            self._newly_held |= held
            # Since the last look, a node may have come up after all.
            has_come_up = {name for name in losses if self._nodes[name].phase == "starting"} & _nodes_of(
                job for job in jobs if job.state == "RUNNING"
            )
            self._force_down({name: loss for name, loss in losses.items() if name not in has_come_up}, jobs)

    def _force_down(self, losses: Mapping[str, Loss], jobs: list[Job]) -> None:
        hit = [job for job in jobs if job.nodes & losses.keys()]
        unprotected = self._no_requeue.allow_requeue(hit, self._prologs.waiting())
        # The order comes again with the next reply.
        spared = _nodes_of(job for job in hit if job.id in unprotected)
        for job in (job for job in hit if not job.nodes & spared):
            own = [losses[name] for name in sorted(job.nodes & losses.keys())]
            loss = next((each for each in own if each.is_over_a_limit), own[0])
            self._requeues.announce(job, loss._replace(may_restart=all(e.may_restart for e in own)), self._looked_at)
            if loss.is_over_a_limit and job.is_batch and job.awaits_its_nodes:
                self._deferred.add(job, loss.cause, self._looked_at)
        starting = self._where(lambda node: node.phase == "starting")
        self._addresses.park((_nodes_of(hit) - spared) & (starting - self._addresses.given))
        self._file.save()
        reasons = {name: slurm_reason(loss.cause) for name, loss in losses.items() if name not in spared}
        # DOWN first, or Slurm waits for the dead machine to confirm that its jobs have ended.
        self._update((name, ("State=DOWN", reasons[name])) for name in reasons.keys() - starting)
        self._update((name, (_FORCE, reason)) for name, reason in reasons.items())
        self._forced |= reasons.keys()
        # Slurm requeues a heterogeneous job only up to the part that lost the node, and leaves the rest running.
        for leader in {job.leader for job in hit if job.leader and job.is_batch and not job.nodes & spared}:
            with suppress(OperationFailed):
                self._commands.requeue(leader)
        self._no_requeue.restore(jobs, but=self._memory.requeueable.keys() - {job.id for job in hit})

    @contextmanager
    def _closed_to_new_jobs(self, names: Collection[str]) -> Iterator[None]:
        """DOWN, DRAIN and POWER_DOWN_FORCE would each end a --no-requeue job that Slurm had just placed there."""
        reservation = f"nodetide-{self._cluster}"
        try:
            if names:
                self._commands.reserve(reservation, names)
        except OperationFailed as error:
            log.warning("%s", error)
        try:
            yield
        finally:
            with suppress(OperationFailed):
                if names:
                    self._commands.end_reservation(reservation)

    def _hold_on(self, node: str) -> Held | None:
        return hold_on(self._memory, self._cluster, node, self._looked_at)

    def _loss(self, order: Order) -> Loss:
        if is_a_limit(order.reason):
            return Loss(cause_of(order.reason), is_over_a_limit=True)
        is_passing = order.reason is not None and order.reason.kind in _PASSING_TROUBLE
        return Loss(cause_of(order.reason), is_passing or self._hold_on(order.node) is not None)

    def _where(self, holds: Callable[[SlurmNode], bool]) -> set[str]:
        return {name for name, node in self._nodes.items() if holds(node)}

    def _mending(self, node: SlurmNode) -> Update:
        if reason := drain_to_restore(self._memory, node):
            return "State=DRAIN", f"Reason={reason}"
        if node.is_back_from_a_reboot:
            return _RESUME
        if node.has_an_old_reason:
            return (slurm_reason(BACK_IN_SERVICE),)
        if node.name in self._forced and "powering_down" in node.flags and not node.is_out_of_service:
            # Or backfill, which alone starts heterogeneous jobs, would pass it over. No job can land there yet.
            return ("State=IDLE",)
        if node.is_stuck_after_its_machine and not self._hold_on(node.name):
            # IDLE returns a node at once and clears its reason, but would leave one that had a machine not responding.
            can_be_idle = node.is_held and "not_responding" not in node.flags
            return ("State=IDLE", slurm_reason(BACK_IN_SERVICE)) if can_be_idle else ("State=POWER_DOWN",)
        return ()

    def _bind(self, order: Order, is_current: bool) -> bool:
        if self._nodes[order.node].phase == "off" or not (order.vm and order.planned_at):
            return False
        known = self._memory.machines.get(order.node)
        if known and order.planned_at <= known.planned_at and not (is_current and order.vm == known.vm):
            return False
        self._memory.machines[order.node] = Binding(vm=order.vm, planned_at=order.planned_at)
        return True

    def _is_about_its_machine(self, order: Order) -> bool:
        node, known = self._nodes[order.node], self._memory.machines.get(order.node)
        has_other_machine = known and known.vm != order.vm and (node.name in self._addresses.given or node.is_busy)
        is_about_any = order.do == "close" and order.vm is None
        return node.phase != "off" and (is_about_any or not has_other_machine)

    def _is_to_be_forced(self, order: Order) -> bool:
        node, known = self._nodes[order.node], self._memory.machines.get(order.node)
        has_its_jobs = known is not None and known.vm == order.vm and node.is_busy
        return order.do == "lost" and self._is_about_its_machine(order) and (node.phase == "starting" or has_its_jobs)

    def _update_for(self, order: Order) -> Update:
        node, reason = self._nodes[order.node], slurm_reason(cause_of(order.reason))
        if order.do == "wake":
            return ("State=POWER_UP",) if node.can_be_woken and not node.is_held else ()
        if order.do == "address" or not self._is_about_its_machine(order):
            return ()
        if order.do == "reopen":
            return _RESUME if node.is_paused else ()
        if order.may_recover:
            # An admin's drain keeps its own reason. On a node that is not up yet, DRAIN would end its job.
            return () if node.is_drained or not node.is_up else ("State=DRAIN", reason)
        return () if node.is_closing else ("State=POWER_DOWN_ASAP", reason)

    def _update(self, wanted: Iterable[tuple[str, Update]]) -> None:
        alike = defaultdict(list)
        for name, settings in sorted(each for each in wanted if each[1]):
            alike[settings].append(name)
        for settings, names in alike.items():
            log.info("%s: %s", fold(names), " ".join(settings))
            try:
                self._commands.update(names, *settings)
            except OperationFailed as error:
                # One node's refusal must not keep the others, or the snapshot, waiting.
                log.error("%s", error)


def _nodes_of(jobs: Iterable[Job]) -> set[str]:
    return set[str]().union(*(job.nodes for job in jobs))
