"""`nodetide head run`: ships the outbox, applies replies, sends snapshots, and keeps the head's files."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Protocol

from nodetide.head.gridengine import membership
from nodetide.head.gridengine.accounts import Accounts
from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.places import standby_of
from nodetide.head.gridengine.scheduler import GridEngine
from nodetide.head.head_api import HeadApi
from nodetide.head.hosts import HostFiles
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.link import Link
from nodetide.head.outbox import Outbox
from nodetide.head.profile import read_profile
from nodetide.head.queue_polls import QueuePolls
from nodetide.head.slurm.commands import SlurmCommands
from nodetide.head.slurm.config.follower import Follower
from nodetide.head.slurm.memory import MemoryFile
from nodetide.head.slurm.prolog import PrologFiles
from nodetide.head.slurm.queue.commands import QueueCommands
from nodetide.head.slurm.queue.over_budget import OverBudget
from nodetide.head.slurm.queue.watcher import Watcher
from nodetide.head.slurm.scheduler import Slurm
from nodetide.head.slurm.setup import follow_site_prolog
from nodetide.head.slurm.snapshot import pause_after, seconds_to_next
from nodetide.head.state_file import StateFile
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.messages.events import NodeHealth, NodeHealthEvent, source_of
from nodetide.model.messages.replies import Reply

log = logging.getLogger(__name__)

_OUTBOX_PAUSE = 0.01
_BUSY_PAUSE, _QUIET_PAUSE = 0.2, 1.0
_PAUSE_AFTER_FAILURE = 1.0
_HEARTBEAT = 60
# Where no scheduler shows that machines have come or gone.
_HOSTS_PAUSE = 5
_SITE_CONF_PAUSE = 2


class Scheduler(Protocol):
    def look(self, now: datetime, stamp: datetime, has_orders: bool = False) -> tuple[NodeHealth, bool]:
        """Read the scheduler, and mend what is ours to mend. Also says whether anything changed."""

    def obey(self, replies: list[Reply]) -> None:
        """Carry out the orders that still hold, as of the last look."""


class Service:
    def __init__(self, cluster: str, host_files: HostFiles) -> None:
        self._host_files = host_files
        self._hosts_may_differ = threading.Event()
        self._next_hosts = 0.0
        self._addressed: set[str] = set()
        self.stopping = threading.Event()
        self._link = Link(cluster)
        # An unknown cluster is refused at once. An API that is away is waited for, in `run`.
        read_profile()
        with suppress(OperationFailed):
            self._link.identity()
        self._outbox = Outbox(cluster)
        self._polls = QueuePolls(cluster, HeadApi(cluster).poll_queues, time.monotonic)
        self._follower = Follower(SlurmCommands(), time.monotonic)
        self._reporter = Reporter(self._outbox.folder, Link(cluster).report_jobs, time.monotonic)
        self._watcher = Watcher(cluster, self._outbox.folder, self._reporter, QueueCommands(), SlurmCommands())
        self._over_budget = OverBudget(cluster, self._reporter, QueueCommands(), self._watcher.wake)
        self._look_took = self._next_look = self._next_heartbeat = self._quiet_from = 0.0

    def run(self) -> None:
        # A hook holds the lock for an instant, to see whether we do.
        if not self._outbox.service_lock.acquire(patience=2):
            raise OperationFailed(f"A service for {self._outbox.cluster} is already running on this machine.")
        log.info("Serving cluster %s", self._outbox.cluster)
        # Each has its own thread and link, so that a slow scheduler or API never delays a hook's event.
        steps = self._ship, self._keep_hosts, self._keep_prolog, self._keep_slurm_conf, self._poll_queues
        helpers = [self._in_background(step) for step in (*steps, self._watch_jobs, self._report_jobs)]
        self._repeat(self._tend, self._link)
        for helper in helpers:
            helper.join(timeout=5)
        self._outbox.service_lock.release()

    def _in_background(self, step: Callable[[Link], float]) -> threading.Thread:
        link = Link(self._outbox.cluster)
        thread = threading.Thread(target=self._repeat, args=(lambda: step(link), link), daemon=True)
        thread.start()
        return thread

    def _repeat(self, step: Callable[[], float], link: Link) -> None:
        """Outlasts any failure, and logs each only when it is new."""
        complaint = None
        pause = 0.0
        while not self.stopping.wait(pause):
            try:
                pause, complaint = step(), None
            except Exception as error:
                if complaint != str(error):
                    complaint = str(error)
                    log.error("%s", error, exc_info=not isinstance(error, OperationFailed | BadInput | OSError))
                link.reset()
                pause = _PAUSE_AFTER_FAILURE
        link.reset()

    def _ship(self, link: Link) -> float:
        link.ship(self._outbox, lambda nodes: self._over_budget.withheld(nodes) if self._is_slurm(link) else set())
        return _OUTBOX_PAUSE

    def _watch_jobs(self, link: Link) -> float:
        if not self._is_slurm(link):
            return _HEARTBEAT
        self._watcher.step()
        return _BUSY_PAUSE

    def _report_jobs(self, link: Link) -> float:
        if link.identity().scheduler not in ("slurm", "gridengine"):
            return _HEARTBEAT
        has_more = self._reporter.step()
        if self._is_slurm(link):
            self._prologs.publish_budgets(self._reporter.exhausted(datetime.now(UTC)))
        return 0 if has_more else _BUSY_PAUSE

    def _is_slurm(self, link: Link) -> bool:
        return link.identity().scheduler == "slurm"

    def _poll_queues(self, _: Link) -> float:
        self._polls.step()
        return _BUSY_PAUSE

    def _keep_hosts(self, link: Link) -> float:
        if link.identity().scheduler == "gridengine":
            # A name must be there before its exec host, so one thread sees to both.
            return _HEARTBEAT
        started = time.monotonic()
        if not (self._hosts_may_differ.is_set() or started >= self._next_hosts):
            return _BUSY_PAUSE
        self._hosts_may_differ.clear()
        # Set first, so that a file which cannot be written does not cost a call each second.
        self._next_hosts = started + _HOSTS_PAUSE
        self._host_files.write(link.hosts())
        if link.identity().scheduler == "slurm":
            self._next_hosts = started + _HEARTBEAT
        # A large cluster is slow to list, and is asked less often.
        return max(_BUSY_PAUSE, 5 * (time.monotonic() - started))

    def _keep_prolog(self, link: Link) -> float:
        if not self._is_slurm(link):
            return _HEARTBEAT
        follow_site_prolog()
        return _SITE_CONF_PAUSE

    def _keep_slurm_conf(self, link: Link) -> float:
        if not self._is_slurm(link):
            return _HEARTBEAT
        before = self._follower.report
        self._follower.step(link.layout)
        if self._follower.report != before:
            self._next_look = 0
        return _BUSY_PAUSE

    @cached_property
    def _prologs(self) -> PrologFiles:
        return PrologFiles(self._outbox.cluster)

    @cached_property
    def _scheduler(self) -> Scheduler | None:
        if self._link.identity().scheduler == "slurm":
            file, prologs = MemoryFile(self._outbox.folder / "slurm.json"), self._prologs
            for_jobs = self._watcher.hear, self._over_budget
            return Slurm(self._outbox.cluster, file, SlurmCommands(), prologs, lambda: self._follower.report, *for_jobs)
        log.info("This cluster's scheduler posts its own events, so there is only the outbox and the hosts files.")
        return None

    @cached_property
    def _grid_engine(self) -> GridEngine:
        def write_names() -> None:
            self._host_files.write([*self._link.hosts(), standby_of(self._outbox.cluster)])

        file = StateFile(self._outbox.folder / "gridengine.json", membership.Memory)
        cluster = self._outbox.cluster
        accounts = Accounts(cluster, self._outbox.folder, Commands(), self._reporter)
        return GridEngine(cluster, self._link, file, Commands(), write_names, self._outbox.stamp, accounts.follow)

    def _tend(self) -> float:
        if self._link.identity().scheduler == "gridengine":
            return self._grid_engine.tend(time.monotonic())
        scheduler = self._scheduler
        if scheduler is None:
            return _HEARTBEAT
        try:
            replies = self._link.replies()
        except (OperationFailed, BadInput):
            # The scheduler needs looking after while the queue is away, too.
            self._next_heartbeat = 0
            scheduler.look(datetime.now(UTC), self._outbox.stamp())
            raise
        for reply in replies:
            self._follower.hear_of(reply.revision)
            self._reporter.hear_of(reply.revision)
        if replies or time.monotonic() >= self._next_look:
            self._look(scheduler, replies)
        if any(reply.orders or reply.basis for reply in replies):
            scheduler.obey(replies)
            self._next_look = 0
        return _BUSY_PAUSE if time.monotonic() < self._quiet_from else _QUIET_PAUSE

    def _look(self, scheduler: Scheduler, replies: list[Reply]) -> None:
        asked = any(reply.wants_snapshot for reply in replies)
        # Stamped first: whatever a hook says after this read is then the newer news.
        clock, stamp, started = datetime.now(UTC), self._outbox.stamp(), time.monotonic()
        snapshot, changed = scheduler.look(clock, stamp, has_orders=any(reply.orders for reply in replies))
        now = time.monotonic()
        # A single slow answer does not count.
        usual, self._look_took = min(now - started, self._look_took), now - started
        self._next_look = now + pause_after(snapshot, usual)
        if snapshot.addressed != self._addressed:
            self._addressed = snapshot.addressed
            self._hosts_may_differ.set()
        if changed or asked:
            self._next_heartbeat = 0
        if changed or asked or snapshot.starting & snapshot.addressed:
            self._quiet_from = now + 10
        if now >= self._next_heartbeat:
            source = source_of(self._outbox.cluster)
            self._link.send(NodeHealthEvent(id=str(uuid.uuid4()), source=source, time=stamp, data=snapshot))
            self._next_heartbeat = now + seconds_to_next(snapshot)
