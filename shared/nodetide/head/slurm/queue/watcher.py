"""The service's round for Slurm's jobs. It has a thread of its own, since a long queue is slow to read."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nodetide.core.jobs.waiting import PoolNote
from nodetide.head.jobs.meter import JobMeter
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.slurm.commands import SlurmCommands
from nodetide.head.slurm.hooks import OUR_MARK
from nodetide.head.slurm.pool_notes import Findings
from nodetide.head.slurm.queue.causes import Causes, stem_of
from nodetide.head.slurm.queue.commands import Nodes, QueueCommands
from nodetide.head.slurm.queue.runs import Runs, Settings
from nodetide.head.slurm.queue.summary import queue_of
from nodetide.head.slurm.queue.waits import Waits
from nodetide.model.hostlist import in_order
from nodetide.model.names import pool_of

# In seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_JOB = 2, 100, 0.002
_SETTINGS_LAST = 60
# A job that has waited in the prolog shows as running a moment after its start time.
_LAG = 2
# Each reply gives a hold's end anew, a little differently.
_SAME_END_WITHIN = timedelta(seconds=5)


class Watcher:
    def __init__(
        self, cluster: str, folder: Path, reporter: Reporter, commands: QueueCommands, slurm: SlurmCommands
    ) -> None:
        self._cluster, self._reporter, self._commands, self._slurm = cluster, reporter, commands, slurm
        self._meter = JobMeter(folder)
        self._runs = Runs(commands, self._meter.memory)
        self._waits = Waits(cluster, folder, commands, reporter, slurm.notify)
        self._findings: Findings | None = None
        self._has_news = threading.Event()
        self._settings, self._settings_read_at = Settings(0, False), float("-inf")
        self._nodes: list[Nodes] = []
        self._next_round = self._earliest_round = self._round_took = 0.0

    def hear(self, findings: Findings) -> None:
        """From the thread that tends the nodes."""
        before = self._findings
        for pool, note in findings.notes.items():
            old = before.notes.get(pool) if before else None
            if old and old.until and note.until and abs(old.until - note.until) < _SAME_END_WITHIN:
                note.until = old.until
        self._findings = findings
        if findings != before:
            self._has_news.set()

    def wake(self) -> None:
        self._has_news.set()

    def step(self) -> None:
        started, changed = time.monotonic(), self._reporter.budgets_have_changed
        has_news = self._has_news.is_set() or changed.is_set()
        if self._findings is None or started < (self._earliest_round if has_news else self._next_round):
            return
        self._has_news.clear()
        changed.clear()
        rows, has_more = self.round(self._findings, datetime.now(UTC), has_news)
        ended = time.monotonic()
        # Slurm forgets an ended job after MinJobAge.
        longest = min(_LONGEST_PAUSE, self._settings.min_job_age / 3 or _LONGEST_PAUSE)
        # A single slow answer does not count.
        usual, self._round_took = min(ended - started, self._round_took), ended - started
        pause = max(_SHORTEST_PAUSE, min(max(rows * _PAUSE_PER_JOB, 10 * usual), longest))
        self._earliest_round = ended + (0 if has_more else min(3 * usual, pause))
        self._next_round = ended + (0 if has_more else pause)

    def round(self, findings: Findings, now: datetime, has_news: bool = True) -> tuple[int, bool]:
        """Returns how many rows the queue has, and whether work is left."""
        second = int(now.timestamp())
        is_stale = abs(second - self._settings_read_at) >= _SETTINGS_LAST
        if is_stale:
            self._settings, self._settings_read_at = Settings.of(self._slurm.running_config()), second
        every = self._commands.jobs("--states=all")
        # Slurm shows an ended job for minutes.
        memory = self._meter.memory
        live = every if memory.runs else [job for job in every if not job.has_ended_before(memory.counted_until)]
        if live or has_news or is_stale:
            self._nodes = self._own_nodes()
            self._keep_notes(findings.notes)
        partitions = {each.partition for each in self._nodes}
        jobs = [job for job in live if not partitions.isdisjoint(job.partitions.split(","))]
        self._meter.begin_look(second)
        self._runs.follow(jobs, {name: each for each in self._nodes for name in each.names}, self._settings, second)
        self._meter.end_look(second, _LAG)

        stems = {stem_of(name) for each in self._nodes for name in each.names}
        pools = {stem: stem.removeprefix(f"{self._cluster}-") for stem in stems}
        causes = Causes(self._nodes, {s: findings.notes.get(p) or PoolNote(pool=p) for s, p in pools.items()}, now)
        jobs = [job for job in jobs if job.is_waiting or job.awaits_its_nodes or job.is_running]
        reasons, has_more = self._waits.follow(jobs, causes, findings.limited, now)
        self._reporter.show(queue_of(jobs, reasons, causes, now))
        return len(every), has_more

    def _own_nodes(self) -> list[Nodes]:
        found = self._commands.cloud_nodes()
        own = (each._replace(names={name for name in each.names if pool_of(self._cluster, name)}) for each in found)
        return [each for each in own if each.names]

    def _keep_notes(self, notes: Mapping[str, PoolNote]) -> None:
        """Each pool's is in the comment of its first node that has none of an admin's."""
        ours, free = defaultdict[str, dict[str, Nodes]](dict), defaultdict[str, list[str]](list)
        for each in self._nodes:
            if each.comment.startswith(OUR_MARK):
                for name in each.names:
                    ours[stem_of(name)][name] = each
        for pool, note in notes.items():
            stem = f"{self._cluster}-{pool}"
            if not (ours[stem] or free):
                for name in (name for each in self._nodes if each.comment in ("", "(null)") for name in each.names):
                    free[stem_of(name)].append(name)
            for name in ours[stem] or in_order(free[stem])[:1]:
                if name not in ours[stem] or ours[stem][name].note != note:
                    self._commands.keep_note(name, note)
