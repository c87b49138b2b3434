"""Stores each report of what jobs have used, once.

Reports add up in one row. Each hour, or when that row is full, its content moves to the rows of its day.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_core import to_json

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords, TooBusy
from nodetide.control.reports.history import entry_of, past_machines
from nodetide.core.jobs.charges import SECONDS_A_DAY, Machines, day_of, merged, times_in
from nodetide.model.api.jobs import JobUsage
from nodetide.model.errors import BadInput
from nodetide.model.hostlist import expand
from nodetide.model.messages.events import MAX_CLOCK_LEAD
from nodetide.model.records import rows
from nodetide.model.records.jobs import JobDay, JobMeter
from nodetide.model.records.rows import Row

# A row holds 1 MiB of UTF-16, which is half as much of this JSON at worst.
_BYTES_IN_A_ROW = 300_000
_MOST_BYTES_READ = 100_000_000
_ATTEMPTS = 5


def take_usage(records: ClusterRecords, usage: JobUsage) -> None:
    if not (usage.since < usage.until and usage.since // 3600 == (usage.until - 1) // 3600):
        raise BadInput("A report's time must lie within one hour.")
    if usage.until > (records.context.runtime.now() + MAX_CLOCK_LEAD).timestamp():
        raise BadInput("The report's time is more than 5 minutes in the future. Check the head node's clock.")
    records.retrying(lambda: _count(records, usage))


def has_reports(context: Context, cluster: str) -> bool:
    return rows.JOB_METER + cluster in context.history.keys(rows.METERS, rows.JOB_METER + cluster)


def job_days(
    context: Context, cluster: str, since: datetime, until: datetime, with_jobs: bool
) -> tuple[list[JobDay], JobMeter | None]:
    """Those that reach into the period."""
    prefix = rows.JOB_USAGE if with_jobs else rows.OWNER_USAGE
    starts = range(int(since.timestamp()) // SECONDS_A_DAY * SECONDS_A_DAY, int(until.timestamp()), SECONDS_A_DAY)
    for _ in range(_ATTEMPTS):
        meter = _meter_of(context, cluster)[1]
        if not starts:
            return [], meter
        found = list[Row]()
        # A day at a time where it may be too much.
        for some in [starts[n : n + 1] for n in range(len(starts))] if with_jobs else [starts]:
            first, last = (_day_key(prefix, cluster, start) for start in (some[0], some[-1]))
            found += context.history.between(rows.METERS, first, f"{last}~")
            if sum(len(row.body) for row in found) > _MOST_BYTES_READ:
                raise BadInput(f"Too many jobs ran in {cluster} in that time to list. Ask for a shorter period.")
        after = _meter_of(context, cluster)[1]
        if (after.filings if after else 0) == (meter.filings if meter else 0):
            return [*rows.sound_records(found, JobDay), *([after.recent] if after else [])], after
    raise TooBusy("The jobs' usage is changing too quickly to be read. Try again.")


def _count(records: ClusterRecords, usage: JobUsage) -> None:
    row, before = _meter_of(records.context, records.name)
    if before and (usage.until, usage.part) <= (before.until, before.part):
        return
    # A service that has crashed may report some time again.
    counted = 0 if before is None else before.since if usage.until == before.until else before.until
    since, put = max(usage.since, counted), list[Row]()
    recent = day_of(usage, since, _machines_in(records, usage))
    if before and before.since // 3600 != since // 3600:
        put = list(_filed(records, before.recent))
    else:
        recent = merged([recent, before.recent]) if before else recent
        if len(to_json(recent)) > _BYTES_IN_A_ROW:
            put, recent = list(_filed(records, recent)), JobDay(start=recent.start)
    meter = JobMeter(
        began=before.began if before else since,
        since=since,
        until=usage.until,
        part=usage.part,
        recent=recent,
        filings=(before.filings if before else 0) + bool(put),
    )
    records.context.history.commit(rows.METERS, [Row(row.key, meter.model_dump_json(), etag=row.etag), *put])


def _machines_in(records: ClusterRecords, usage: JobUsage) -> Machines:
    """The node rows first, so that a machine which moves to the history meanwhile is not missed."""
    times, now = times_in(usage), records.context.runtime.now()
    nodes = records.nodes(set[str]().union(*(expand(time.nodes) for time in times))).values()
    entries = {each.name_in_azure: entry_of(records.name, each, now) for node in nodes for each in node.machines}
    machines = Machines(entries.values())
    if earlier := [time.start for time in times if not machines.reach_back_to(time)]:
        period = (datetime.fromtimestamp(time, UTC) for time in (min(earlier), usage.until))
        return Machines((entries | past_machines(records.context, records.name, *period)).values())
    return machines


def _filed(records: ClusterRecords, recent: JobDay) -> Iterator[Row]:
    """It joins the last row of its day, and goes on in further ones."""
    history = records.context.history
    for prefix in (rows.JOB_USAGE, rows.OWNER_USAGE):
        stem = _day_key(prefix, records.name, recent.start)
        keys = history.keys(rows.METERS, stem)[-1:]
        last = history.read(rows.METERS, keys).get(keys[0]) if keys else None
        earlier = last.open_if_sound(JobDay) if last else None
        first = int(keys[0].removeprefix(stem)) + (earlier is None) if keys else 0
        whole = merged([recent, *filter(None, [earlier])], with_jobs=prefix == rows.JOB_USAGE)
        for number, part in enumerate(_in_rows(whole), first):
            key = f"{stem}{number:06}"
            yield Row(key, part.model_dump_json(), etag=last.etag if last and last.key == key else None)


def _in_rows(day: JobDay) -> Iterator[JobDay]:
    part = day.model_copy(update={"charges": []})
    size = len(to_json(part))
    for charge in day.charges:
        if size > _BYTES_IN_A_ROW:
            yield part
            part, size = JobDay(start=day.start), 0
        part.charges.append(charge)
        size += len(to_json(charge))
    yield part


def _meter_of(context: Context, cluster: str) -> tuple[Row, JobMeter | None]:
    key = rows.JOB_METER + cluster
    row = context.history.read(rows.METERS, [key]).get(key)
    return row or Row(key, ""), row.open_if_sound(JobMeter) if row else None


def _day_key(prefix: str, cluster: str, start: int) -> str:
    return f"{prefix}{cluster}|{datetime.fromtimestamp(start, UTC):%F}|"
