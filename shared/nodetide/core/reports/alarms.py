"""What has lasted too long and calls for an admin: a deletion, a drain, or a mass failure."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from nodetide.core.schedulers.name_reuse import grace_period
from nodetide.core.state import State
from nodetide.model.hostlist import fold
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import MachineState

# We may not force these states to end, so their deadline raises an alarm.
OVERDUE_AFTER = timedelta(minutes=15)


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
            message=f"{fold(unclosed)} should be released, and the scheduler has not closed them.",
            advice="Check that the head node's service or provider runs. If no job is there, use `down --force`.",
        )
