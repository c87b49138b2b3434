"""Counts the runs of jobs up to a time that only moves forward, so that none is counted twice.

Each report waits in a folder until the function app has taken it.
"""

from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from nodetide.head.home import private_folder, write_atomically
from nodetide.head.jobs.pace import Pace
from nodetide.head.jobs.shares import Run, usage_of
from nodetide.head.state_file import StateFile
from nodetide.model.hostlist import expand
from nodetide.model.messages.events import MAX_CLOCK_LEAD

# In seconds, between two reports.
_SHORTEST, _AFTER_THE_LAST_JOB, _LONGEST = 5, 15, 600
# The function app reads each node's row for a report, and stores a line for each job.
_PER_NODE, _PER_JOB = 0.03, 0.1
_SAVED_EVERY = 30


class MeterMemory(BaseModel):
    """Times are Unix times."""

    counted_until: int = 0
    looked_at: int = 0
    # Those that are not wholly counted, under any name that the scheduler's code gives them.
    runs: dict[str, Run] = {}
    # The times in which further jobs may have run.
    gaps: list[tuple[int, int]] = []
    # Grid Engine's accounting file: its inode, and how much of it has been read.
    accounting_file: tuple[int, int] | None = None


def reports_in(folder: Path) -> Path:
    return private_folder(folder / "job-reports")


class JobMeter:
    def __init__(self, folder: Path) -> None:
        self._file, self._reports = StateFile(folder / "job-meter.json", MeterMemory), reports_in(folder)
        self.memory, self._pace = self._file.memory, Pace()
        self._had_jobs, self._saved_at = True, 0

    def begin_look(self, now: int) -> None:
        """At the very first, or if the clock has been set back, counting begins anew."""
        memory = self.memory
        if not 0 < memory.counted_until <= now + MAX_CLOCK_LEAD.total_seconds():
            memory.counted_until = memory.looked_at = now
            memory.runs, memory.gaps = {}, []

    def end_look(self, now: int, lag: int) -> None:
        """The scheduler may yet change its word on the last `lag` seconds."""
        memory, until = self.memory, now - lag
        memory.looked_at = now
        is_due = self._is_due(until - memory.counted_until) and self._pace.allows(now)
        if is_due:
            self._count_until(until)
        if is_due or abs(now - self._saved_at) >= _SAVED_EVERY:
            self._file.save()
            self._saved_at = now

    def _is_due(self, uncounted: int) -> bool:
        runs = self.memory.runs.values()
        if uncounted < _SHORTEST or not runs:
            return uncounted >= (_AFTER_THE_LAST_JOB if self._had_jobs else _LONGEST)
        nodes = set[str]().union(*map(expand, {nodes for run in runs for nodes in run.shares}))
        return uncounted >= min(max(len(nodes) * _PER_NODE, len({run.job for run in runs}) * _PER_JOB), _LONGEST)

    def _count_until(self, until: int) -> None:
        memory, since, runs = self.memory, self.memory.counted_until, list(self.memory.runs.values())
        hours = range(since - since % 3600 + 3600, until, 3600)
        edges = (edge for gap in memory.gaps for edge in gap if since < edge < until)
        for first, last in pairwise(sorted({since, until, *hours, *edges})):
            is_complete = not any(start < last and first < end for start, end in memory.gaps)
            for usage in usage_of(runs, first, last, is_complete):
                if is_complete or usage.jobs:
                    write_atomically(self._reports / f"{last:011}-{usage.part:05}.json", usage.model_dump_json())
        memory.counted_until, memory.gaps = until, [gap for gap in memory.gaps if gap[1] > until]
        memory.runs = {name: run for name, run in memory.runs.items() if is_uncounted(run, until)}
        self._had_jobs = bool(runs)


def is_uncounted(run: Run, counted_until: int) -> bool:
    return run.end is None or max(run.end, run.start + 1) > counted_until
