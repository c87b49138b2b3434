"""Divides a cluster's metered time among its jobs, and among the uses that were no job's.

The meter has the last word on each hour's time and price, for each kind of VM. So the parts always add up to its total.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nodetide.core.jobs.charges import joined
from nodetide.core.reports.usage import Metered
from nodetide.model.api.reports import Use
from nodetide.model.records.jobs import Charge, JobDay, JobMeter, Kind
from nodetide.model.records.summary import Phase

# A job, its user and its account, as far as the report is split by them.
Payer = tuple[str | None, str | None, str | None]
Spans = list[tuple[int, int]]

# A head service reports more often than this.
_REPORT_IS_LATE_AFTER = timedelta(minutes=15)
_PHASE_OF: dict[Use, Phase] = {"booting": "booting", "idle": "idle", "unused": "busy", "unknown": "busy"}
_FOR_EVER = 2**62


@dataclass(slots=True)
class Sum:
    hours: float = 0
    # Of the hours that have a price.
    money: float = 0
    unpriced_hours: float = 0

    def add(self, hours: float, price: float | None) -> None:
        self.hours += hours
        if price is None:
            self.unpriced_hours += hours
        else:
            self.money += hours * price

    def include(self, other: "Sum", share: float = 1) -> None:
        self.hours += other.hours * share
        self.money += other.money * share
        self.unpriced_hours += other.unpriced_hours * share

    @property
    def parts(self) -> list[tuple[float, float | None]]:
        """As `amount_of` takes them."""
        priced = round(self.hours - self.unpriced_hours, 9)
        return [(priced, self.money / priced if priced else 0), (self.unpriced_hours, None)]


@dataclass
class Bill:
    sums: dict[tuple[Kind, Phase], Sum] = field(default_factory=lambda: defaultdict(Sum))
    evicted_runs: float = 0
    evicted: Sum = field(default_factory=Sum)

    @property
    def money(self) -> float:
        return sum(each.money for each in self.sums.values())


@dataclass
class Bills:
    payers: dict[Payer, Bill] = field(default_factory=lambda: defaultdict(Bill))
    overhead: dict[Use, Bill] = field(default_factory=lambda: defaultdict(Bill))


@dataclass(slots=True)
class _Hour:
    """Of one kind of VM, in hours."""

    ready: Sum = field(default_factory=Sum)
    # The time of which the jobs are not all known, less what the known ones occupied.
    unknown: float = 0
    occupied: float = 0
    charged: float = 0

    @property
    def price(self) -> float | None:
        return self.ready.money / self.ready.hours if self.ready.hours and not self.ready.unpriced_hours else None

    @property
    def scale(self) -> float:
        """Below 1 while the meter is behind the head service."""
        claimed = max(self.occupied, self.charged)
        return min(self.ready.hours / claimed, 1) if claimed else 1


def bills_of(
    metered: Iterable[Metered],
    days: Sequence[JobDay],
    meter: JobMeter | None,
    payer_of: Callable[[Charge], Payer],
    now: datetime,
) -> Bills:
    """For the whole hours that `metered` has."""
    bills, hours = Bills(), dict[tuple[Kind, int], _Hour]()
    known = _known_times(days, meter, now)
    for each in metered:
        kind, start = (each.usage.pool, each.usage.size, each.usage.priority), int(each.start.timestamp())
        if each.phase == "booting":
            bills.overhead["booting"].sums[kind, "booting"].add(sum(each.seconds) / 3600, each.usage.price)
        else:
            hour = hours.setdefault((kind, start // 3600), _Hour())
            hour.ready.add(sum(each.seconds) / 3600, each.usage.price)
            hour.unknown += _outside(known[each.phase], start, each.seconds) / 3600

    def by_hour(day: JobDay, kind: Kind, figures: Mapping[int, float]) -> Iterator[tuple[_Hour, float]]:
        first = day.start // 3600
        return ((hours[kind, first + n], figure) for n, figure in figures.items() if (kind, first + n) in hours)

    for day in days:
        for occupancy in day.occupancy:
            for hour, seconds in by_hour(day, occupancy.kind, occupancy.seconds):
                hour.occupied += seconds / 3600
            for hour, seconds in by_hour(day, occupancy.kind, occupancy.incomplete_seconds):
                hour.unknown -= seconds / 3600
        for charge in day.charges:
            for hour, seconds in by_hour(day, charge.kind, charge.seconds):
                hour.charged += seconds / 3600
    for day, charge in ((own, charge) for own in days for charge in own.charges):
        payer = payer_of(charge)
        for hour, seconds in by_hour(day, charge.kind, charge.seconds):
            bills.payers[payer].sums[charge.kind, "busy"].add(seconds / 3600 * hour.scale, hour.price)
        for hour, seconds in by_hour(day, charge.kind, charge.evicted_seconds):
            bills.payers[payer].evicted.add(seconds / 3600, hour.price)
        for _, runs in by_hour(day, charge.kind, charge.evicted_runs):
            bills.payers[payer].evicted_runs += runs
    for (kind, _), hour in hours.items():
        for use, time in _rest_of(hour):
            if time > 1e-7:
                bills.overhead[use].sums[kind, _PHASE_OF[use]].add(time, hour.price)
    return bills


def spread(bills: Bills) -> None:
    """Each pool's overhead goes to those who used that pool, by what they spent there. With none, it goes to all."""
    used: dict[str | None, dict[Payer, Sum]] = defaultdict(lambda: defaultdict(Sum))
    for payer, bill in bills.payers.items():
        for ((pool, _, _), _), own in bill.sums.items():
            for where in (pool, None):
                used[where][payer].include(own)
    shares = {where: _shares_of(sums) for where, sums in used.items()}
    if not shares.get(None):
        return
    for key, overhead in (each for bill in bills.overhead.values() for each in bill.sums.items()):
        for payer, share in (shares.get(key[0][0]) or shares[None]).items():
            bills.payers[payer].sums[key].include(overhead, share)
    bills.overhead.clear()


def _shares_of(sums: Mapping[Payer, Sum]) -> dict[Payer, float]:
    is_in_money = any(each.money for each in sums.values()) and not any(each.unpriced_hours for each in sums.values())
    weights = {payer: each.money if is_in_money else each.hours for payer, each in sums.items()}
    whole = sum(weights.values())
    return {payer: weight / whole for payer, weight in weights.items() if weight}


def _rest_of(hour: _Hour) -> Iterator[tuple[Use, float]]:
    occupied = max(hour.occupied, hour.charged) * hour.scale
    unknown = min(max(hour.unknown, 0), hour.ready.hours - occupied)
    yield "unused", occupied - hour.charged * hour.scale
    yield "unknown", unknown
    yield "idle", hour.ready.hours - occupied - unknown


def _known_times(days: Sequence[JobDay], meter: JobMeter | None, now: datetime) -> dict[Phase, Spans]:
    """A node that was reported idle was so, unless the head service was away."""
    if meter is None:
        return {"busy": [], "idle": [(0, _FOR_EVER)]}
    complete = [span for day in days for span in day.complete]
    is_reporting = now.timestamp() < meter.until + _REPORT_IS_LATE_AFTER.total_seconds()
    # The meter cannot divide a minute.
    busy = [
        (meter.began - meter.began % 60, meter.began),
        *[(meter.until, meter.until + -meter.until % 60)] * is_reporting,
    ]
    idle = [(0, meter.began), *[(meter.until, _FOR_EVER)] * is_reporting]
    return {"busy": joined(complete + busy), "idle": joined(complete + idle)}


def _outside(spans: Spans, start: int, minutes: Sequence[float]) -> float:
    """The seconds of these minutes that lie in no span."""
    end = start + 60 * len(minutes)
    near = spans[max(bisect_left(spans, (start,)) - 1, 0) : bisect_left(spans, (end,))]
    if any(first <= start and end <= last for first, last in near):
        return 0
    inside = (sum(max(min(last, at + 60) - max(first, at), 0) for first, last in near) for at in range(start, end, 60))
    return sum(seconds * (1 - covered / 60) for seconds, covered in zip(minutes, inside, strict=True))
