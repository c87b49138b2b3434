"""Finding a node its machine, from one offering to the next."""

from nodetide.core import reasons
from nodetide.core.capacity.admission import admit, drop_reservation, fits_now, is_overbooked, reservation_for
from nodetide.core.capacity.back_off import awaits_probe, back_off, obstacle
from nodetide.core.capacity.job_fit import admit_together, awaits_quota
from nodetide.core.capacity.offerings import is_large_enough, offerings_of
from nodetide.core.machines.lifecycle import may_still_land, plan, retire, write_off
from nodetide.core.recovery.restore import awaits_adoption
from nodetide.core.state import Draft
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Reservation
from nodetide.model.records.nodes import Machine, MachineState, Node, Search


def secure_reservation(draft: Draft, node: Node, search: Search) -> Reason | None:
    """See that the node has a reservation on an offering that may be tried, or say why it can have none."""
    if draft.cluster.deleting:
        return reasons.CLUSTER_DELETING
    if not draft.spec.defines(node.name):
        return reasons.undefined_node(draft.spec, node.name)
    reservation = reservation_for(draft.ledger, node.name)
    if reservation and still_holds(draft, reservation, search):
        return None
    drop_reservation(draft.ledger, node.name)
    search = search.model_copy(update={"request": reservation.request}) if reservation else search
    if search.terms.all_or_nothing:
        return admit_together(draft, {node.pool: [node.name]}, search)
    return admit(draft, node.pool, [node.name], search)


def plan_if_clear(draft: Draft, node: Node, search: Search) -> bool:
    """A node with a reservation may still have to wait: for a deletion, a probe, or its job's other nodes."""
    if draft.ledger.is_repricing or awaits_adoption(draft.ledger, draft.now):
        return False
    reservation = reservation_for(draft.ledger, node.name)
    if (
        reservation is None
        or not fits_now(draft, reservation.offering.room)
        or awaits_probe(draft, node.pool, reservation.offering)
    ):
        return False
    if search.terms.all_or_nothing and awaits_quota(draft, reservation, search):
        return False
    plan(draft, node, reservation, search)
    return True


def fail_over(draft: Draft, node: Node, machine: Machine, reason: Reason) -> None:
    """Azure could not create the machine."""
    if back_off(draft, machine, reason):
        _try_next(draft, node, machine, reason)
    else:
        write_off(draft, node, reason)


def skip_if_backed_off(draft: Draft, node: Node, machine: Machine) -> None:
    """For a planned machine, whose offering may have failed another since."""
    entry = obstacle(draft, node.pool, machine.offering, draft.now, since=machine.planned_at)
    if entry is None or machine.open_leases:
        return
    _try_next(draft, node, machine, entry.reason)
    if MachineState.LAUNCHING not in machine.timeline:
        node.machines.remove(machine)


def carry_on_search(draft: Draft, node: Node) -> None:
    if node.search is None:
        return
    if refusal := secure_reservation(draft, node, node.search):
        write_off(draft, node, refusal)
    # No second VM while a call for the first is still unaccounted for.
    elif not any(machine.landed_at is None and may_still_land(machine, draft.now) for machine in node.machines):
        plan_if_clear(draft, node, node.search)


def _try_next(draft: Draft, node: Node, machine: Machine, reason: Reason) -> None:
    if not node.wanted or machine.terms.mixed:
        write_off(draft, node, reason)
        return
    retire(draft, node, reason)
    since = machine.sought_since or machine.planned_at
    node.search = Search(
        request=machine.request, asked_at=machine.asked_at, since=since, terms=machine.terms, trace=machine.trace
    )
    carry_on_search(draft, node)


def still_holds(draft: Draft, reservation: Reservation, search: Search) -> bool:
    return (
        reservation.offering in offerings_of(draft.cluster, reservation.pool)
        and is_large_enough(draft.cluster, draft.head, reservation.pool, reservation.offering)
        and not is_overbooked(draft.spec, draft.ledger)
        and not obstacle(draft, reservation.pool, reservation.offering, draft.now, search.since)
    )
