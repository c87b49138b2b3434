"""Node-hours and money over a period, from the metered hours."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports.summary import counted_afresh, hours_of, last_summary
from nodetide.core.reports.usage import MINUTE, amount_of, by_listing, floor, listed_prices, listing_of
from nodetide.model.api.reports import CostLine, CostReport, Spending, UsageSeries
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.summary import PHASES, Phase, Usage

Split = Literal["cluster", "pool", "size"]

_STEPS = [timedelta(minutes=minutes) for minutes in (1, 5, 30, 120, 360, 1440)]
_MOST_POINTS = 400


class _Metered(NamedTuple):
    usage: Usage
    phase: Phase
    # Of the first of these minutes.
    start: datetime
    seconds: list[float]


def cost_report(context: Context, clusters: Sequence[str], since: datetime, until: datetime, by: Split) -> CostReport:
    since, until = floor(since, MINUTE), _ceiling(until)
    groups = defaultdict(list)
    for cluster in clusters:
        for each in _metered(context, cluster, since, until)[0]:
            usage = each.usage
            fine = (usage.size, usage.priority) if by == "size" else (None, None)
            groups[cluster, usage.pool if by != "cluster" else None, *fine].append(each)
    lines = [
        CostLine(cluster=cluster, pool=pool, size=size, priority=priority, **dict(_spending(metered)))
        for (cluster, pool, size, priority), metered in sorted(groups.items())
    ]
    whole = _spending([each for metered in groups.values() for each in metered])
    return CostReport(since=since, until=until, lines=lines, **dict(whole))


def usage_series(context: Context, cluster: str, since: datetime, until: datetime) -> UsageSeries:
    step = next((each for each in _STEPS if (until - since) / each <= _MOST_POINTS), _STEPS[-1])
    since, until = floor(since, step), _ceiling(until)
    metered, metered_until = _metered(context, cluster, since, until)
    end, per_step = min(until, metered_until), step // MINUTE
    times = [since + step * index for index in range(-((since - end) // step))]
    parts: dict[Phase, list[dict[float | None, float]]] = {p: [defaultdict(float) for _ in times] for p in PHASES}
    for each in metered:
        for minute, seconds in enumerate(each.seconds, (each.start - since) // MINUTE):
            if seconds and minute // per_step < len(times):
                parts[each.phase][minute // per_step][each.usage.price] += seconds
    lengths = [min(step, end - time).total_seconds() for time in times]
    means = {
        phase: [
            [(seconds / length, price) for price, seconds in part.items()]
            for part, length in zip(parts[phase], lengths, strict=True)
        ]
        for phase in PHASES
    }
    return UsageSeries(
        step_seconds=int(step.total_seconds()),
        times=times,
        nodes={phase: [round(sum(nodes for nodes, _ in part), 2) for part in means[phase]] for phase in PHASES},
        cost_per_hour={phase: [amount_of(part).at_least for part in means[phase]] for phase in PHASES},
        unpriced_nodes=[
            sum(nodes for phase in PHASES for nodes, price in means[phase][index] if price is None)
            for index in range(len(times))
        ],
    )


def _metered(context: Context, name: str, since: datetime, until: datetime) -> tuple[list[_Metered], datetime]:
    """Time that had no price when it was metered gets the first that the cluster file gave it."""
    records = ClusterRecords(context, name)
    summary, cluster = last_summary(context, name), records.get(rows.CLUSTER, Cluster)
    if summary is None:
        return [], since
    hours = hours_of(context, name, summary, since, until)
    if cluster and until > summary.metered_until and (fresh := counted_afresh(records, summary)):
        summary, hours = fresh[0], [*hours[:-1], *fresh[1], fresh[0].hour]
    prices = (listed_prices(cluster.spec) if cluster else {}) | by_listing(summary.late_prices)
    found = list[_Metered]()
    for hour in hours:
        for usage in hour.usage:
            if usage.price is None:
                usage.price = prices.get(listing_of(usage))
            found += _within(usage, hour.start, since, until)
    return found, summary.metered_until


def _within(usage: Usage, hour: datetime, since: datetime, until: datetime) -> Iterator[_Metered]:
    first, last = (max((time - hour) // MINUTE, 0) for time in (since, until))
    for phase, minutes in usage.seconds.items():
        seconds = (minutes * 60 if len(minutes) == 1 else minutes)[first:last]
        if any(seconds):
            yield _Metered(usage, phase, hour + first * MINUTE, seconds)


def _spending(metered: Sequence[_Metered]) -> Spending:
    parts = {p: [(sum(each.seconds) / 3600, each.usage.price) for each in metered if each.phase == p] for p in PHASES}
    hours = {phase: round(sum(quantity for quantity, _ in parts[phase]), 6) for phase in PHASES}
    return Spending(
        node_hours=hours,
        cost={phase: amount_of(parts[phase]) for phase in PHASES},
        total_node_hours=round(sum(hours.values()), 6),
        total_cost=amount_of(part for phase in PHASES for part in parts[phase]),
    )


def _ceiling(time: datetime) -> datetime:
    return time if time == floor(time, MINUTE) else floor(time, MINUTE) + MINUTE
