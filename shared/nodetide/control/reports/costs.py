"""Node-hours and money over a period, from the metered hours."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports.summary import counted_afresh, hours_of, last_summary
from nodetide.core.reports.usage import (
    MINUTE,
    Metered,
    amount_of,
    by_listing,
    ceiling,
    floor,
    listed_prices,
    listing_of,
)
from nodetide.model.api.reports import CostLine, CostReport, Spending, UsageSeries
from nodetide.model.api.status import Amount
from nodetide.model.config.values import DEFAULT_CURRENCY
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.summary import PHASES, Phase, Usage

Split = Literal["cluster", "pool", "size"]
# Hours of a phase, and their price.
Part = tuple[Phase, float, float | None]

_STEPS = [timedelta(minutes=minutes) for minutes in (1, 5, 30, 120, 360, 1440)]
_MOST_POINTS = 400


class MeteredTime(NamedTuple):
    metered: list[Metered]
    until: datetime
    currency: str


def cost_report(context: Context, clusters: Sequence[str], since: datetime, until: datetime, by: Split) -> CostReport:
    since, until = floor(since, MINUTE), ceiling(until, MINUTE)
    groups: dict[tuple[str, str | None, str | None, str | None], list[Part]] = defaultdict(list)
    currencies = {}
    for cluster in clusters:
        metered, _, currencies[cluster] = metered_time(context, cluster, since, until)
        for each in metered:
            usage = each.usage
            fine = (usage.size, usage.priority) if by == "size" else (None, None)
            part = each.phase, sum(each.seconds) / 3600, usage.price
            groups[cluster, usage.pool if by != "cluster" else None, fine[0], fine[1]].append(part)
    lines = [
        CostLine(
            cluster=cluster, pool=pool, size=size, priority=priority, **dict(spending_of(parts, currencies[cluster]))
        )
        for (cluster, pool, size, priority), parts in sorted(groups.items())
    ]
    return CostReport(since=since, until=until, lines=lines, **dict(whole_of(lines, {*currencies.values()})))


def usage_series(context: Context, cluster: str, since: datetime, until: datetime) -> UsageSeries:
    step = next((each for each in _STEPS if (until - since) / each <= _MOST_POINTS), _STEPS[-1])
    since, until = floor(since, step), ceiling(until, MINUTE)
    metered, metered_until, currency = metered_time(context, cluster, since, until)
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
        currency=currency,
        nodes={phase: [round(sum(nodes for nodes, _ in part), 2) for part in means[phase]] for phase in PHASES},
        cost_per_hour={phase: [amount_of(part).at_least for part in means[phase]] for phase in PHASES},
        unpriced_nodes=[
            sum(nodes for phase in PHASES for nodes, price in means[phase][index] if price is None)
            for index in range(len(times))
        ],
    )


def metered_time(context: Context, name: str, since: datetime, until: datetime, afresh: bool = True) -> MeteredTime:
    """Time that had no price when it was metered gets the first that the cluster file gave it."""
    records = ClusterRecords(context, name)
    summary, cluster = last_summary(context, name), records.get(rows.CLUSTER, Cluster)
    currency = cluster.spec.currency if cluster else summary.currency if summary else DEFAULT_CURRENCY
    if summary is None:
        return MeteredTime([], since, currency)
    hours = hours_of(context, name, summary, since, until)
    if cluster and afresh and until > summary.metered_until and (fresh := counted_afresh(records, summary)):
        summary, hours = fresh[0], [*hours[:-1], *fresh[1], fresh[0].hour]
    prices = (listed_prices(cluster.spec) if cluster else {}) | by_listing(summary.late_prices)
    found = list[Metered]()
    for hour in hours:
        for usage in hour.usage:
            if usage.price is None:
                usage.price = prices.get(listing_of(usage))
            found += _within(usage, hour.start, since, until)
    return MeteredTime(found, summary.metered_until, currency)


def _within(usage: Usage, hour: datetime, since: datetime, until: datetime) -> Iterator[Metered]:
    first, last = (max((time - hour) // MINUTE, 0) for time in (since, until))
    for phase, minutes in usage.seconds.items():
        seconds = (minutes * 60 if len(minutes) == 1 else minutes)[first:last]
        if any(seconds):
            yield Metered(usage, phase, hour + first * MINUTE, seconds)


def spending_of(parts: Iterable[Part], currency: str) -> Spending:
    own: dict[Phase, list[tuple[float, float | None]]] = {phase: [] for phase in PHASES}
    for phase, quantity, price in parts:
        own[phase].append((quantity, price))
    hours = {phase: round(sum(quantity for quantity, _ in own[phase]), 6) for phase in PHASES}
    return Spending(
        node_hours=hours,
        cost={phase: amount_of(own[phase], currency) for phase in PHASES},
        total_node_hours=round(sum(hours.values()), 6),
        total_cost=amount_of((part for phase in PHASES for part in own[phase]), currency),
    )


def whole_of(lines: Sequence[Spending], currencies: set[str]) -> Spending:
    """`currencies` are those of the report's clusters, of which some may have no line."""
    used = {line.total_cost.currency for line in lines} or {*currencies}
    currency = used.pop() if len(used) == 1 else None

    def added(amounts: Iterable[tuple[float, Amount]]) -> Amount:
        own = [amount for hours, amount in amounts if hours]
        if own and currency is None:
            return Amount(total=None, at_least=None)
        parts = [(1, amount.at_least) for amount in own] + [(1, None) for amount in own if amount.total is None]
        return amount_of(parts, currency)

    return Spending(
        node_hours={phase: round(sum(line.node_hours[phase] for line in lines), 6) for phase in PHASES},
        cost={phase: added((line.node_hours[phase], line.cost[phase]) for line in lines) for phase in PHASES},
        total_node_hours=round(sum(line.total_node_hours for line in lines), 6),
        total_cost=added((line.total_node_hours, line.total_cost) for line in lines),
    )
