"""What the service learns from tending the nodes that helps to say why a job waits."""

from collections.abc import Mapping
from datetime import datetime
from statistics import median_low
from typing import NamedTuple

from nodetide.core.jobs.waiting import PoolNote
from nodetide.head.slurm.memory import Memory

_STARTS_KEPT = 9


class Findings(NamedTuple):
    # By pool.
    notes: Mapping[str, PoolNote]
    # The comment of each job that waits for a limit or a quota.
    limited: Mapping[str, str]


def note_start(memory: Memory, pool: str, seconds: float) -> None:
    memory.boot_seconds[pool] = [*memory.boot_seconds.get(pool, []), round(seconds)][-_STARTS_KEPT:]


def findings_of(memory: Memory, pools: list[str], now: datetime) -> Findings:
    holds = {hold.pool: hold for hold in memory.holds if now < hold.until}
    notes = {}
    for pool in pools:
        times, hold = memory.boot_seconds.get(pool), holds.get(pool)
        notes[pool] = PoolNote(pool=pool, usual_boot_seconds=median_low(times) if times else None)
        if hold and hold.reason:
            notes[pool].hold, notes[pool].until = hold.reason, hold.until.replace(microsecond=0)
    return Findings(notes, {job: entry.cause for job, entry in memory.deferred.items() if not entry.is_let_go})
