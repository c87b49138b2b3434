"""Times in which nodetide could not hear, and whether it has caught up since."""

from datetime import timedelta

from nodetide.core.facts import ReconcileEnded
from nodetide.core.state import Draft
from nodetide.model.records.nodes import Machine, Node

# A reconcile that is later than this shows a gap. A large cluster's take a while themselves.
_LATE, _LATE_PER_MACHINE = timedelta(seconds=10), timedelta(milliseconds=50)
# After this many gaps with nothing on time between them, the next does not count if it ends this soon. An app which
# only its timer wakes, and not every time, would otherwise never get to its deadlines.
_GAPS_IN_A_ROW, _LATE_AGAIN = 3, timedelta(seconds=150)
# A shorter gap costs a boot little, and may only be a slow `work` queue.
_OUTAGE = timedelta(seconds=30)
# For head nodes to empty their outboxes.
SETTLING = timedelta(seconds=10)
_TIMER = timedelta(minutes=1)
# A heartbeat that would move by less is not worth a write.
_PRECISION = timedelta(seconds=3)


def notice_gap(draft: Draft) -> None:
    ledger, now = draft.ledger, draft.now
    due, back_at = ledger.heartbeat_due, ledger.back_at
    if due is None or now <= due + _LATE:
        if ledger.gaps_in_a_row and back_at and now >= back_at + SETTLING:
            ledger.gaps_in_a_row = 0
        return
    allowed = _LATE + _LATE_PER_MACHINE * ledger.nodes
    is_always_late = ledger.gaps_in_a_row >= _GAPS_IN_A_ROW and back_at and now < back_at + _LATE_AGAIN
    if now > due + allowed and not is_always_late:
        if now > due + max(allowed, _OUTAGE):
            ledger.back_from_outage_at = now
        ledger.back_at, ledger.heartbeat_due = now, now + SETTLING
        ledger.gaps_in_a_row += 1


def on_reconcile_ended(draft: Draft, fact: ReconcileEnded) -> None:
    """Only boot timeouts and our own idle timeouts need the heartbeat."""
    ledger = draft.ledger
    counts = [count for pool in ledger.pools.values() for count in pool.vms.values()]
    due = draft.now + (_TIMER if fact.next_in is None else min(timedelta(seconds=fact.next_in), _TIMER))
    if not any(count.starting or draft.spec.idles_out for count in counts):
        ledger.heartbeat_due = None
    elif ledger.heartbeat_due is None or abs(due - ledger.heartbeat_due) > _PRECISION:
        ledger.heartbeat_due = due


def expect_heartbeat(draft: Draft) -> None:
    """For a new machine, which reconciles are about to follow."""
    soon = draft.now + SETTLING
    draft.ledger.heartbeat_due = min(draft.ledger.heartbeat_due or soon, soon)


def restart_boot_timeout(draft: Draft, machine: Machine) -> None:
    """Its agent could not reach us during an outage, which is not the image's fault."""
    if machine.is_starting and draft.ledger.back_from_outage_at and machine.pool in draft.spec.pools:
        deadline = draft.ledger.back_from_outage_at + draft.spec.pools[machine.pool].boot_timeout
        machine.boot_deadline = max(machine.boot_deadline, deadline)


def may_have_a_job(node: Node) -> bool:
    """As far as its row says."""
    machine = node.machine
    return machine is not None and machine.landed_at is not None and bool(node.busy or machine.unconfirmed_since)


def is_caught_up(draft: Draft, machine: Machine) -> bool:
    """Whether no event can be waiting that calls its node busy. Other schedulers close or return a node first."""
    if not draft.spec.idles_out or machine.landed_at is None:
        return True
    backlog, ledger = draft.backlog(), draft.ledger
    if backlog and backlog.queue == "unreachable":
        ledger.back_at, ledger.gaps_in_a_row = draft.now, 0
    has_settled = ledger.back_at is None or draft.now >= ledger.back_at + SETTLING
    # The age of the messages in sight would prove nothing: Storage queues hide those that are being handled.
    if backlog and backlog.queue == "empty" and has_settled and machine.node not in backlog.busy:
        return True
    machine.held_since = machine.held_since or draft.now
    draft.held.add(machine.vm)
    return False
