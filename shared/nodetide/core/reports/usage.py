"""Node time: each machine's life as booting, busy and idle, counted into the minutes that it fell in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from nodetide.model.api.status import Amount
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.jobs import Kind
from nodetide.model.records.nodes import Machine, Node
from nodetide.model.records.nodes import MachineState as S
from nodetide.model.records.summary import PHASES, Hour, Phase, Tariff, Usage

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
# The hours that end go into one transaction.
_MOST_AT_ONCE = timedelta(hours=48)
# A machine keeps its stretches with jobs until a scan has come by. One that it drops sooner counts as idle time.
_UNMETERED_FOR, _MOST_UNMETERED = timedelta(minutes=7), 40


class Stretch(NamedTuple):
    phase: Phase
    start: datetime
    end: datetime
    # -1 takes time with jobs out of the idle time around it.
    sign: int = 1


class Metered(NamedTuple):
    usage: Usage
    phase: Phase
    # Of the first of these minutes, which lie within one hour.
    start: datetime
    seconds: list[float]


def clock_jobs(node: Node, now: datetime) -> None:
    for machine in node.machines:
        is_working = has_jobs(node, machine)
        if is_working and machine.busy_since is None:
            machine.busy_since = now
        elif machine.busy_since and not is_working:
            earlier = filter(None, [*machine.earlier_busy, machine.last_busy])
            machine.earlier_busy = [each for each in earlier if now < each[1] + _UNMETERED_FOR][-_MOST_UNMETERED:]
            machine.last_busy = machine.busy_since, max(now, machine.busy_since)
            machine.busy_seconds += (machine.last_busy[1] - machine.busy_since).total_seconds()
            machine.busy_since = None


def has_jobs(node: Node, machine: Machine) -> bool:
    """A scheduler that asks for loans never says. Its machines count as busy until it returns them."""
    is_in_service = S.READY in machine.timeline and not machine.is_leaving
    return is_in_service and (node.busy or (machine.lent and machine.terms.lend))


def billed_since(machine: Machine) -> datetime | None:
    was_refused = machine.enrolled_at is None and machine.reason and machine.reason.kind in ("capacity", "quota")
    return None if was_refused else machine.timeline.get(S.BOOTING, machine.landed_at)


def kind_of(machine: Machine) -> Kind:
    return machine.pool, machine.offering.size, machine.offering.priority


def listed_prices(spec: ClusterSpec) -> dict[Kind, float | None]:
    """By lower-case size. A spot machine does not borrow the regular price, which is several times its own."""
    return {
        (name, size.name.lower(), priority): price
        for name, pool in spec.pools.items()
        for size in pool.sizes
        for priority, price in (("regular", size.price), ("spot", size.spot_price))
    }


def tariffs(spec: ClusterSpec, kinds: Iterable[Kind], before: Sequence[Tariff]) -> dict[Kind, Tariff]:
    """A size that has left the cluster file keeps the price that it had."""
    prices = by_listing(before) | listed_prices(spec)
    return {
        (pool, size, priority): Tariff(
            pool=pool, size=size, priority=priority, price=prices.get((pool, size.lower(), priority))
        )
        for pool, size, priority in sorted(set(kinds))
    }


def late_prices(spec: ClusterSpec, before: Sequence[Tariff], present: Iterable[Tariff]) -> list[Tariff]:
    listed = listed_prices(spec)
    found = {listing_of(each): each for each in (*(each for each in present if each.price is None), *before)}
    return [
        each.model_copy(update={"price": listed.get(key)}) if each.price is None else each
        for key, each in found.items()
    ]


def by_listing(known: Iterable[Tariff]) -> dict[Kind, float | None]:
    return {listing_of(each): each.price for each in known if each.price is not None}


def seconds_of(machine: Machine, now: datetime) -> dict[Phase, float]:
    """Of its whole life so far."""
    seconds = dict.fromkeys(PHASES, 0.0)
    for stretch in _stretches(machine.model_copy(update={"last_busy": None, "earlier_busy": []}), now):
        seconds[stretch.phase] += stretch.sign * max((stretch.end - stretch.start).total_seconds(), 0)
    seconds["busy"] += machine.busy_seconds
    seconds["idle"] = max(seconds["idle"] - machine.busy_seconds, 0)
    return {phase: round(value, 1) for phase, value in seconds.items()}


def meter(
    machines: Sequence[Machine], prices: dict[Kind, Tariff], hour: Hour, since: datetime, now: datetime
) -> tuple[list[Hour], datetime]:
    """Counts on from `since`. Returns the hours, of which only the last is still open, and how far it got."""
    first = max(since, min(filter(None, map(billed_since, machines)), default=now))
    until = max(min(now, first + _MOST_AT_ONCE), since)
    # Most machines did the same thing throughout.
    alike = Counter(
        (kind_of(machine), stretch._replace(start=max(stretch.start, since), end=min(stretch.end, until)))
        for machine in machines
        for stretch in _stretches(machine, until)
    )
    hours = {hour.start: Hour.model_validate(hour.model_dump())}
    hours.setdefault(floor(until, HOUR), Hour(start=floor(until, HOUR)))
    for (kind, stretch), count in alike.items():
        for minute, seconds in _by_minute(stretch):
            into = hours.setdefault(floor(minute, HOUR), Hour(start=floor(minute, HOUR)))
            _usage_in(into, prices[kind]).seconds[stretch.phase][minute.minute] += stretch.sign * count * seconds
    *ended, current = (hours[start] for start in sorted(hours))
    return [
        *(_rounded(each, has_ended=True) for each in ended if each.usage),
        _rounded(current, has_ended=False),
    ], until


def floor(time: datetime, step: timedelta) -> datetime:
    return time - timedelta(microseconds=time.microsecond, seconds=int(time.timestamp()) % step.total_seconds())


def ceiling(time: datetime, step: timedelta) -> datetime:
    return time if time == floor(time, step) else floor(time, step) + step


def amount_of(parts: Iterable[tuple[float, float | None]], currency: str | None = None) -> Amount:
    """Each part is a quantity and its price. Nothing is known to cost nothing."""
    used = [(quantity, price) for quantity, price in parts if quantity]
    known = [quantity * price for quantity, price in used if price is not None]
    money = round(sum(known), 6)
    total, at_least = money if len(known) == len(used) else None, money if known or not used else None
    return Amount(total=total, at_least=at_least, currency=currency)


def listing_of(tariff: Tariff) -> Kind:
    return tariff.pool, tariff.size.lower(), tariff.priority


def _stretches(machine: Machine, now: datetime) -> Iterator[Stretch]:
    start, end = billed_since(machine), machine.timeline.get(S.GONE, now)
    if start is None:
        return
    booted = max(min(machine.timeline.get(S.READY, end), machine.timeline.get(S.KEPT, end)), start)
    yield Stretch("booting", start, booted)
    yield Stretch("idle", booted, end)
    under_way = (machine.busy_since, end) if machine.busy_since else None
    for first, last in filter(None, (*machine.earlier_busy, machine.last_busy, under_way)):
        yield Stretch("busy", max(first, booted), last)
        yield Stretch("idle", max(first, booted), last, sign=-1)


def _by_minute(stretch: Stretch) -> Iterator[tuple[datetime, float]]:
    start = stretch.start
    while start < stretch.end:
        minute = floor(start, MINUTE)
        end = min(minute + MINUTE, stretch.end)
        yield minute, (end - start).total_seconds()
        start = end


def _usage_in(hour: Hour, tariff: Tariff) -> Usage:
    for usage in hour.usage:
        if all(getattr(usage, name) == value for name, value in tariff):
            return usage
    hour.usage.append(Usage(**dict(tariff), seconds={phase: [0.0] * 60 for phase in PHASES}))
    return hour.usage[-1]


def _rounded(hour: Hour, has_ended: bool) -> Hour:
    for usage in hour.usage:
        for phase, minutes in usage.seconds.items():
            figures = [round(seconds, 3) if seconds > 0 else 0.0 for seconds in minutes]
            is_level = has_ended and max(figures) - min(figures) < 0.1
            usage.seconds[phase] = [round(sum(figures) / len(figures), 4)] if is_level else figures
    return hour
