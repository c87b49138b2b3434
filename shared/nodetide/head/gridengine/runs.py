"""Finds each run of a job: in qstat while it runs, and in the cell's accounting file when it has ended."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.listings import Asks, account_of, read_details, short
from nodetide.head.gridengine.places import capacity_of
from nodetide.head.gridengine.planning import Look
from nodetide.head.jobs.meter import JobMeter, is_uncounted
from nodetide.head.jobs.shares import Run, by_host_list, owner_name
from nodetide.model.names import pool_of

# In seconds. The master writes its accounting file every 15.
_LAG = 20
# After a longer time between two looks, the service has been away.
_LONGEST_ROUND = 90
_FIELDS = 43


class _Ended(NamedTuple):
    id: str
    host: str
    account: str
    start: int
    end: int
    has_failed: bool
    asks: Asks


class Runs:
    def __init__(self, meter: JobMeter, commands: Commands, accounting: Path | None = None) -> None:
        self._meter, self._memory, self._commands = meter, meter.memory, commands
        cell = Path(os.environ.get("SGE_ROOT", ""), os.environ.get("SGE_CELL", "default"))
        self._accounting = accounting or cell / "common/accounting"

    def follow(self, look: Look, now: int) -> None:
        """`now` is from before the look."""
        self._meter.begin_look(now)
        memory, was_away = self._memory, now - self._memory.looked_at > _LONGEST_ROUND
        running = self._running(look)
        vanished = [run for name, run in memory.runs.items() if run.end is None and name not in running]
        for run in vanished:
            run.end, run.was_interrupted = max(memory.looked_at, run.start), True
        by_id = defaultdict(list)
        for name, run in memory.runs.items():
            by_id[name.partition("@")[0]].append(run)
        matched = {
            id(self._note(look, ended, by_id[ended.id])) for ended in self._ended(now) if look.is_ours(ended.host)
        }
        if was_away and any(id(run) not in matched for run in vanished):
            memory.gaps.append((memory.looked_at, now))
        self._meter.end_look(now, _LAG)

    def _running(self, look: Look) -> set[str]:
        slots, runs = defaultdict[str, Counter[tuple[str, Asks]]](Counter), self._memory.runs
        for host, jobs in look.jobs.by_host.items():
            for slot in jobs if look.is_ours(host) else ():
                slots[slot.id][host, slot.asks] += 1
        names = {job: f"{job}@{look.jobs.start_times[job]}" for job in slots if look.jobs.start_times.get(job)}
        new = [job for job, name in names.items() if name not in runs]
        accounts = {int(run.job): run.account for run in runs.values()}
        unknown = sorted({int(job.partition(".")[0]) for job in new} - accounts.keys())
        accounts |= {number: details.account for number, details in read_details(self._commands, unknown).items()}
        for job in new:
            # One that has just ended will be in the accounting file.
            if (number := int(job.partition(".")[0])) in accounts:
                runs[names[job]] = Run(
                    job=str(number),
                    user=owner_name(next(iter(slots[job]))[1].owner),
                    account=accounts[number],
                    start=int(datetime.fromisoformat(look.jobs.start_times[job]).replace(tzinfo=UTC).timestamp()),
                    shares=by_host_list({key[0]: _share_of(look, *key, count) for key, count in slots[job].items()}),
                )
        return set(names.values())

    def _note(self, look: Look, ended: _Ended, seen: list[Run]) -> Run:
        """The file names only the first host of a parallel job, so the shares that qstat showed are kept."""
        alike = (run for run in seen if run.start <= ended.end + 1 and ended.start <= (run.end or ended.end) + _LAG)
        run = min(alike, key=lambda run: abs(run.start - ended.start), default=None)
        if run is None:
            shares = {ended.host: min(_share_of(look, ended.host, ended.asks, ended.asks.slots), 1)}
            payer = {"job": ended.id.partition(".")[0], "user": owner_name(ended.asks.owner), "account": ended.account}
            run = Run.model_validate(payer | {"start": ended.start, "end": ended.end, "shares": shares})
            if is_uncounted(run, self._memory.counted_until):
                self._memory.runs[f"{ended.id}@{ended.start}"] = run
        run.start, run.end, run.was_interrupted = ended.start, ended.end, ended.has_failed
        return run

    def _ended(self, now: int) -> Iterator[_Ended]:
        memory = self._memory
        try:
            with self._accounting.open("rb") as file:
                found = os.fstat(file.fileno())
                inode, offset = memory.accounting_file or (found.st_ino, found.st_size)
                if inode != found.st_ino or offset > found.st_size:
                    # It was rotated, and the end of the last one is lost.
                    memory.gaps += [(memory.looked_at - _LAG, now)] * bool(offset)
                    offset = 0
                file.seek(offset)
                for line in (line for line in file if line.endswith(b"\n")):
                    offset += len(line)
                    yield from self._parsed(line, now)
                memory.accounting_file = found.st_ino, offset
        except FileNotFoundError:
            # It appears with the first job that ends, unless the cell keeps none.
            memory.accounting_file = 0, 0
            has_ended = any(run.end and run.end < now - _LAG for run in memory.runs.values())
            memory.gaps += [(memory.counted_until, now)] * has_ended
        except OSError:
            memory.gaps.append((memory.looked_at - _LAG, now))

    def _parsed(self, line: bytes, now: int) -> Iterator[_Ended]:
        try:
            if not line.startswith(b"#") and line.strip() and (ended := _ended_in(line.decode(errors="replace"))):
                yield ended
        except ValueError:
            self._memory.gaps.append((self._memory.looked_at - _LAG, now))


def _ended_in(line: str) -> _Ended | None:
    """As accounting(5) has it. None for a job that never started, or for one of a parallel job's own tasks."""
    fields = line.split(":")
    if len(fields) < _FIELDS or max(start := int(fields[9]), end := int(fields[10])) >= 2**33:
        raise ValueError("not a record of Grid Engine 8.1")
    if not start or end < start or fields[41] != "NONE":
        return None
    requests = (each.partition("=")[::2] for text in re.findall(r"-l (\S+)", fields[39]) for each in text.split(","))
    return _Ended(
        id=str(int(fields[5])) + f".{fields[35]}" * (fields[35] != "0"),
        host=short(fields[1]),
        account=account_of(fields[6], fields[31]),
        start=start,
        end=end,
        has_failed=fields[11] != "0",
        asks=Asks(fields[3], max(int(fields[34]), 1), None, tuple(requests), ()),
    )


def _share_of(look: Look, host: str, asks: Asks, slots: int) -> float:
    """A machine that has gone is taken to have had its pool's first size."""
    pool = next((each for each in look.overview.pools if each.name == pool_of(look.cluster, host)), None)
    if pool is None or not pool.sizes:
        return 1
    machine, need = look.machines.get(host), look.matcher.need(asks, None)
    size = next((each for each in pool.sizes if machine and each.name == machine.size), pool.sizes[0])
    whole = capacity_of(pool, size, look.configuration)
    held: list[tuple[float, float]] = [(slots, whole.slots), (need.host_memory + need.memory * slots, whole.memory)]
    held += [(each * slots, whole.others.get(name, 0)) for name, each in need.others]
    return 1 if need.is_exclusive else max((own / most for own, most in held if most), default=1)
