"""After a copy of the table was put back, its rows say what was true once. Jobs may have started since."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.facts import OrphansAdopted, ReconcileBegan, Restored
from nodetide.core.machines.lifecycle import move
from nodetide.core.recovery.ordering import was_queued_after
from nodetide.core.state import Draft
from nodetide.model.records.cluster import Canary
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.nodes import Arrival, Machine, MachineState, Node
from nodetide.model.records.requests import Request
from nodetide.model.records.scale_sets import ScaleSet

# Lists lag, so only one that is asked for this long after the restore ends the adopting.
ADOPTING = timedelta(seconds=30)
# If Azure gives no list.
_LONGEST_ADOPTING = timedelta(minutes=5)
_NEW_CANARY = timedelta(minutes=10)


def notice_restore(draft: Draft, names: Iterable[str]) -> None:
    """Each record is distrusted when a decision first needs it, since they do not fit into one transaction."""
    ledger, canary = draft.ledger, draft.canary
    if canary and canary.etag != ledger.canary:
        written_at = canary.written_at or draft.now
        # A ledger that has not learnt of an old canary is from a copy that is older still.
        if ledger.canary or draft.now > written_at + _NEW_CANARY or canary.open(Canary).is_second:
            ledger.restored_at = written_at if ledger.canary else draft.now
            ledger.back_at = ledger.back_from_outage_at = ledger.adopting_since = draft.now
            ledger.grants = []
            draft.tell_head()
        ledger.canary = canary.etag
    if ledger.restored_at is None:
        return
    if draft.request and draft.request.state == "running" and draft.request.created_at < ledger.restored_at:
        end_as_lost(draft.request, draft.now)
    if draft.scale_set and predates_restore(ledger, draft.scale_set):
        draft.scale_set = None
    for stored in draft.stored_nodes(names):
        if stored.restored_at != ledger.restored_at:
            _distrust(draft, draft.node(stored.name), ledger.restored_at)


def on_reconcile_began(draft: Draft, fact: ReconcileBegan) -> None:
    """`notice_restore` has done all that is needed."""


def on_restored(draft: Draft, fact: Restored) -> None:
    draft.ledger.adopting_since = draft.now


def on_orphans_adopted(draft: Draft, fact: OrphansAdopted) -> None:
    if draft.ledger.adopting_since and fact.listed_at >= draft.ledger.adopting_since + ADOPTING:
        draft.ledger.adopting_since = None


def awaits_adoption(ledger: Ledger, now: datetime) -> bool:
    """A new machine might take the name, or the capacity, of a VM that is yet to be adopted."""
    return ledger.adopting_since is not None and now < ledger.adopting_since + _LONGEST_ADOPTING


def predates_restore(ledger: Ledger, found: ScaleSet) -> bool:
    """Its instances may serve other nodes than a second pairing would give them. So its record is dropped."""
    return ledger.restored_at is not None and (found.gathered_at is None or found.gathered_at < ledger.restored_at)


def needs_confirming(ledger: Ledger, node: Node) -> bool:
    return node.restored_at != ledger.restored_at or bool(node.machine and node.machine.unconfirmed_since)


def assume_a_job(draft: Draft, node: Node, machine: Machine, since: datetime) -> None:
    machine.unconfirmed_since = since
    machine.lent |= draft.spec.head_packs or draft.spec.head_borrows
    # A scheduler that asks for loans never says that a node is idle. It returns the machine.
    node.busy |= not (draft.spec.head_borrows or machine.terms.lend)


def confirm(node: Node, arrival: Arrival | None) -> bool:
    """Returns whether this is evidence, and no duplicate of an event whose successors the table has lost."""
    machine = node.machine
    if machine and machine.unconfirmed_since:
        if not was_queued_after(machine.unconfirmed_since, arrival):
            return False
        machine.unconfirmed_since = None
    return True


def end_as_lost(request: Request, now: datetime) -> None:
    request.state, request.reason = "partial" if request.ready else "failed", reasons.OUTCOME_LOST
    request.finished_at = now
    request.dropped |= request.queued | request.starting
    request.queued, request.starting = set(), set()


def _distrust(draft: Draft, node: Node, restored_at: datetime) -> None:
    node.restored_at, node.search, node.lost, node.awaits_successor = restored_at, None, False, False
    for machine in [m for m in node.machines if m.landed_at is None and (m.awaits_instance or not m.is_leaving)]:
        # It may have had a VM since. Recorded as gone, that would be deleted. Without a record, it is adopted.
        for state in (MachineState.DELETING, MachineState.GONE)[machine.is_leaving :]:
            move(draft, machine, state)
        node.machines.remove(machine)
    if node.machine:
        assume_a_job(draft, node, node.machine, restored_at)
    elif node.wanted:
        node.wanted, node.reason = False, reasons.OUTCOME_LOST
