"""Checks of a whole cluster: whether the ledger matches the machines, and what calls for an admin."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from nodetide.core.capacity.back_off import is_stale
from nodetide.core.capacity.quotas import count_vm
from nodetide.core.machines.lifecycle import OUT_OF_SERVICE
from nodetide.core.schedulers.name_reuse import grace_period
from nodetide.core.state import State
from nodetide.model.hostlist import fold
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Ledger, MachineState, PoolLedger, Room

# We may not force these states to end, so their deadline raises an alarm.
OVERDUE_AFTER = timedelta(minutes=15)


def true_ledger(state: State, running: Collection[str], now: datetime) -> Ledger:
    """The ledger as all node rows and the keys of the running requests say it should be."""
    ledger = state.ledger.model_copy(deep=True)
    ledger.revision, ledger.held, ledger.leaving = state.cluster.revision, Room(), Room()
    for pool in ledger.pools.values():
        pool.occupied, pool.draining, pool.vms = set(), set(), {}
        pool.extra_slots = pool.extra_draining = 0
    for machine in (machine for node in state.nodes.values() for machine in node.machines):
        if machine.state is not MachineState.GONE:
            ledger.held += machine.offering.room
            count_vm(ledger.pools.setdefault(machine.pool, PoolLedger()), machine, +1)
        if machine.state is MachineState.DELETING:
            ledger.leaving += machine.offering.room
        if not machine.is_leaving:
            ledger.pools[machine.pool].occupied.add(machine.node)
            ledger.pools[machine.pool].extra_slots += machine.offering.slots - 1
        if machine.state in OUT_OF_SERVICE:
            ledger.pools[machine.pool].draining.add(machine.node)
            ledger.pools[machine.pool].extra_draining += machine.offering.slots - 1
    searching = {node.name for node in state.nodes.values() if node.search}
    for grant in ledger.grants:
        if grant.request not in running:
            grant.nodes &= searching
    ledger.grants = [grant for grant in ledger.grants if grant.nodes]
    ledger.set_aside = [entry for entry in ledger.set_aside if not is_stale(entry, now)]
    return ledger


def alarms(state: State, now: datetime) -> Iterator[Reason]:
    yield from (pool.outbreak for pool in state.ledger.pools.values() if pool.outbreak)
    yield from filter(None, [state.ledger.stuck_set])
    undeleted, unclosed = defaultdict(set), set()
    for node in state.nodes.values():
        for machine in node.machines:
            entered = machine.timeline.get(machine.state, now)
            if machine.state is MachineState.DELETING and now > entered + OVERDUE_AFTER:
                undeleted[machine.deletion_refusal].add(node.name)
            free_since = max(filter(None, (entered, node.idle_since, machine.kept_until)))
            if machine.terms.lend:
                free_since += grace_period(state.cluster.spec, machine.pool)
            if machine.state is MachineState.DRAINING and not node.busy and now > free_since + OVERDUE_AFTER:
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
            message=f"{fold(unclosed)} should be given back, and the scheduler has not closed them.",
            advice="Check that the head node's service or provider runs. If no job is there, use `down --force`.",
        )
