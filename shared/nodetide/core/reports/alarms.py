"""What calls for an admin, because nodetide may not end it: a machine that cannot go, or a mass failure."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from nodetide.core.capacity.prices import Prices, prices_in
from nodetide.core.reasons import NOT_OURS
from nodetide.core.schedulers.name_reuse import grace_period
from nodetide.core.state import State
from nodetide.model.hostlist import fold
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Machine, MachineState

# We may not force these states to end, so their deadline raises an alarm.
OVERDUE_AFTER = timedelta(minutes=15)


def alarms(state: State, now: datetime) -> Iterator[Reason]:
    yield from (pool.outbreak for pool in state.ledger.pools.values() if pool.outbreak)
    yield from filter(None, [state.ledger.stuck_set, state.ledger.unreadable])
    yield from _about_doubtful_machines(state, now)
    undeleted, unclosed = defaultdict(set), set()
    for node in state.nodes.values():
        for machine in node.machines:
            entered = machine.timeline.get(machine.state, now)
            if machine.state is MachineState.DELETING and now > entered + OVERDUE_AFTER and not machine.is_untagged:
                undeleted[machine.deletion_refusal].add(node.name)
            free_since = max(filter(None, (entered, node.idle_since, machine.kept_until)))
            if machine.terms.lend:
                free_since += grace_period(state.cluster.spec, machine.pool)
            is_free = machine.state is MachineState.DRAINING and not (node.busy or machine.held_since)
            if is_free and now > free_since + OVERDUE_AFTER:
                unclosed.add(node.name)
    for refusal, names in undeleted.items():
        said = f" Azure says {refusal.code}: {refusal.message}" if refusal else ""
        yield Reason(
            code="DeletionOverdue",
            kind="timeout",
            message=f"The VMs of {fold(names)} are still not deleted, and may still be billed.{said}",
            advice=refusal.advice if refusal else "nodetide keeps trying. Look in the resource group's activity log.",
        )
    if unclosed:
        yield Reason(
            code="DrainOverdue",
            kind="timeout",
            message=f"{fold(unclosed)} should be released, and the scheduler has not closed them.",
            advice="Check that the head node's service or provider runs. If no job is there, use `down --force`.",
        )


def _about_doubtful_machines(state: State, now: datetime) -> Iterator[Reason]:
    spec, nodes, prices = state.cluster.spec, state.nodes.values(), prices_in(state.cluster.spec)
    machines = [machine for node in nodes for machine in node.machines if machine.state is not MachineState.GONE]
    staying = [machine for machine in machines if not machine.is_leaving]

    def alarm(code: str, found: list[Machine], message: str, advice: str) -> Iterator[Reason]:
        if found:
            names = shortened(fold({machine.node for machine in found}), 200)
            yield Reason(code=code, kind="timeout", message=f"{names}: {message}", advice=advice)

    untagged = [machine for machine in machines if machine.is_untagged]
    yield from alarm(NOT_OURS.code, untagged, NOT_OURS.message, NOT_OURS.advice)
    yield from alarm(
        "TableRestored",
        [machine for machine in staying if machine.unconfirmed_since],
        "The table was restored, so these nodes count as busy until their scheduler says otherwise.",
        "A head service does that by itself. Otherwise report them as idle, or use `down --force` if they have no job.",
    )
    drained = (m for m in staying if m.state is MachineState.DRAINING and not m.unconfirmed_since)
    yield from alarm(
        "BusyButNeverReady",
        [m for m in drained if MachineState.READY not in m.timeline and state.nodes[m.node].busy],
        "These nodes were reported busy, though their machines never became ready. They are billed meanwhile.",
        "If they have no job, report them as idle, or use `down --force`.",
    )
    yield from alarm(
        "EventsPending",
        [machine for machine in staying if machine.held_since and now > machine.held_since + OVERDUE_AFTER],
        "These nodes are due to be deleted, and wait for events that might say that they are busy.",
        "Check that the function app keeps up with its queues, and see `nodetide dead-letters`.",
    )
    yield from alarm(
        "PriceUnknown",
        [machine for machine in staying if spec.limits.max_hourly_cost and not _has_a_price(prices, machine)],
        "These nodes have a size that has left the cluster file, and never had a price. max_hourly_cost misses them.",
        "Put the size back with its price, or release them with `down`.",
    )


def _has_a_price(prices: Prices, machine: Machine) -> bool:
    return bool(machine.offering.room.cost) or (machine.pool, machine.offering.size.lower()) in prices
