"""Weighs an event against those that came before it, though clocks step and queues repeat themselves."""

from datetime import datetime, timedelta

from nodetide.core.facts import Heard
from nodetide.core.state import Draft
from nodetide.model.messages.events import MAX_CLOCK_LEAD
from nodetide.model.records.nodes import Arrival, IgnoredEvent, Machine, Node

# A Storage queue gives its times in whole seconds.
_QUEUE_PRECISION = timedelta(seconds=1)
# Two leads that differ by more are of clocks that differ, or one was slow to send.
_STEP_SECONDS = 3
_SLOWEST_SEND = 30
_REMEMBERED_EVENTS, _REMEMBERED_IGNORED = 12, 3


def is_first_delivery(applied: list[str], fact: Heard) -> bool:
    """Time alone cannot tell: an event from a fast clock outranks what is done after it."""
    if fact.digest in applied:
        return False
    if fact.digest:
        applied[:] = [*applied, fact.digest][-_REMEMBERED_EVENTS:]
    return True


def is_newer(node: Node, at: datetime, busy: bool, arrival: Arrival | None) -> bool:
    """Than the node's last report. In doubt busy wins: that mistake costs money, and the other a job."""
    if node.busy_as_of is None:
        return True
    if arrival and node.busy_arrival:
        # Also when both say the same, since a report that was sent between them must be weighed against the later.
        if _outranks_by_a_step_back(at, busy, arrival, node.busy_arrival):
            return True
        if _outranks_by_a_step_back(node.busy_as_of, node.busy, node.busy_arrival, arrival):
            return False
    return (at, busy) > (node.busy_as_of, node.busy)


def time_to_keep(node: Node, at: datetime, busy: bool, arrival: Arrival | None) -> datetime:
    """Of a report that counts. What looks like a small step back may be an older `busy` that was slow to send."""
    before = node.busy_arrival
    is_unsure = busy and node.busy and arrival and before and before.lead - arrival.lead <= _SLOWEST_SEND
    return max(at, node.busy_as_of or at) if is_unsure else at


def was_queued_after(time: datetime, arrival: Arrival | None) -> bool:
    return arrival is None or (arrival.queued_at is not None and arrival.queued_at > time)


def can_mean(machine: Machine, at: datetime | None, arrival: Arrival | None) -> bool:
    """An event is not about a machine that was planned after it was queued, whatever time it bears."""
    if arrival is None or at is None:
        return True
    if arrival.queued_at is None:
        return machine.planned_at <= at - MAX_CLOCK_LEAD
    return machine.planned_at <= arrival.queued_at + _QUEUE_PRECISION


def latest_time_of(draft: Draft, at: datetime, arrival: Arrival | None) -> datetime:
    """By our clock."""
    by_snapshots = at + timedelta(seconds=draft.head.clock_offset if draft.head else 0)
    return min(by_snapshots, arrival.queued_at + _QUEUE_PRECISION) if arrival and arrival.queued_at else by_snapshots


def note_ignored(draft: Draft, node: Node, said: str, at: datetime, lost_to: datetime | None) -> None:
    if lost_to and all((each.said, each.time) != (said, at) for each in node.ignored):
        event = IgnoredEvent(at=draft.now, said=said, time=at, lost_to=lost_to)
        node.ignored = [*node.ignored, event][-_REMEMBERED_IGNORED:]


def _outranks_by_a_step_back(time: datetime, busy: bool, arrival: Arrival, other: Arrival) -> bool:
    return _followed_a_step_back(arrival, other) and (busy or _is_surely_later(time, arrival, other))


def _followed_a_step_back(later: Arrival, earlier: Arrival) -> bool:
    if later.queued_at is None or earlier.queued_at is None:
        return False
    step = earlier.lead - later.lead
    if later.queued_at == earlier.queued_at and step <= _SLOWEST_SEND:
        # Either may have been first, and then have been slow to send. That lowers a lead, and never raises one.
        step = earlier.lead - max(later.lead, 0)
    return step > _STEP_SECONDS and later.queued_at >= earlier.queued_at


def _is_surely_later(time: datetime, arrival: Arrival, than: Arrival) -> bool:
    """It is by a clock that is right, and was stamped after the other had been queued."""
    is_right = abs(arrival.lead) <= 2 * _QUEUE_PRECISION.total_seconds()
    return is_right and than.queued_at is not None and time > than.queued_at + 3 * _QUEUE_PRECISION
