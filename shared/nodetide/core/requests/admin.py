"""An admin's word: pause, reset, cancel and replace."""

from nodetide.core import reasons
from nodetide.core.capacity.back_off import covering
from nodetide.core.capacity.offerings import offerings_of
from nodetide.core.facts import Cancelled, Paused, Replaced, Reset
from nodetide.core.machines.release import replace
from nodetide.core.state import Draft
from nodetide.model.records.nodes import MachineState, Node


def on_paused(draft: Draft, fact: Paused) -> None:
    draft.ledger.pause = fact.reason
    if fact.reason is None:
        for pool in draft.ledger.pools.values():
            pool.no_top_up_before = None
    draft.tell_head()


def on_reset(draft: Draft, fact: Reset) -> None:
    if fact.pool not in draft.spec.pools:
        return
    pool = draft.pool(fact.pool)
    pool.boot_failures, pool.booted_at, pool.no_top_up_before = 0, draft.now, None
    pool.no_bulk_before = None
    theirs = [entry for each in offerings_of(draft.cluster, fact.pool) for entry in covering(draft, fact.pool, each)]
    draft.ledger.set_aside = [entry for entry in draft.ledger.set_aside if entry not in theirs]
    draft.ledger.quotas = []
    causes = {entry.reason.code for entry in theirs}
    draft.ledger.shortfalls = [each for each in draft.ledger.shortfalls if each.reason.code not in causes]
    draft.tell_head()


def on_cancelled(draft: Draft, fact: Cancelled) -> None:
    if draft.request and draft.request.state == "running":
        draft.request.cancelled, draft.request.reason = True, reasons.CANCELLED_BY_ADMIN


def can_be_replaced(node: Node) -> bool:
    return node.wanted and node.machine is not None and node.machine.state is MachineState.READY


def on_replaced(draft: Draft, fact: Replaced) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.vm in fact.vms and can_be_replaced(node):
            replace(draft, node, reasons.REPLACED, ask_again=True)
