"""Chooses which planned machines get their VMs now, singly or as a scale set, and makes the calls."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from nodetide.control.cloud.calls import Calls
from nodetide.control.cloud.vm_spec import new_set_name
from nodetide.control.engine.store import ClusterRecords
from nodetide.core import actions, facts
from nodetide.core.machines.launch import is_launchable
from nodetide.core.scale_sets.bulk import sort_for_launch, waits_for_company
from nodetide.core.scale_sets.set_facts import Gathered, LeftWithoutInstance, SetAnswered, SetDelayed
from nodetide.model.names import node_of
from nodetide.model.records.nodes import Machine
from nodetide.model.records.scale_sets import Batch

# Few enough that every call starts well inside its lease.
LAUNCHES_PER_LEASE = 24
# The host ends a function after five minutes. What is left then goes to the next reconcile.
_TIME_BUDGET = timedelta(minutes=2)


class Launcher:
    def __init__(self, records: ClusterRecords, calls: Calls) -> None:
        self._records, self._calls, self._runtime = records, calls, records.context.runtime
        self._stop_at = self._runtime.now() + _TIME_BUDGET
        self.awaits_tokens = False
        # Nodes that may still wait for a set.
        self.held_back: set[str] = set()

    def launches(self, names: Sequence[str], may_wait: bool) -> Iterator[facts.Fact]:
        """
        Each fact must be told before the next is taken: a refused machine's successor comes in a later round.

        With `may_wait`, a few machines of a bulk pool are left to the end of a reconcile, where they share a set.
        """
        now, tried, gathered = self._runtime.now, set[str](), set[str]()
        while names and now() <= self._stop_at:
            state = self._records.state(names)
            nodes = state.nodes.values()
            due = [n.machine for n in nodes if n.machine and n.machine.vm not in tried and is_launchable(n, now())]
            due, sets = sort_for_launch(state, due, now())
            self.held_back.update(machine.node for machines in sets for machine in machines)
            sets = [s for s in sets if s[0].vm not in gathered and not waits_for_company(state, s, now(), may_wait)]
            if sets:
                for machines in sets:
                    gathered.update(machine.vm for machine in machines)
                    yield from self._gather(machines)
                continue
            allowed = self._calls.may_create(due[:LAUNCHES_PER_LEASE])
            is_throttled = len(allowed) < len(due[:LAUNCHES_PER_LEASE])
            self.awaits_tokens |= is_throttled
            if allowed:
                tried.update(machine.vm for machine in allowed)
                yield facts.LaunchDue(nodes=[machine.node for machine in allowed])
            if is_throttled or not allowed:
                return

    def create(self, creations: Sequence[actions.Create]) -> facts.LaunchAnswered:
        cluster = self._records.cluster()
        setbacks = {pool: self._calls.prepare(cluster, pool) for pool in sorted({c.machine.pool for c in creations})}
        answers = self._runtime.each(
            lambda action: setbacks[action.machine.pool] or self._calls.create(cluster, action), creations
        )
        return facts.LaunchAnswered(
            nodes=[action.machine.node for action in creations],
            lease=creations[0].lease,
            answers={action.machine.vm: answer for action, answer in zip(creations, answers, strict=True)},
        )

    def create_set(self, action: actions.CreateSet) -> tuple[SetAnswered, list[facts.Fact]]:
        """Azure's answer, and what follows from it for the set's nodes."""
        cluster, found = self._records.cluster(), action.scale_set
        setback = self._calls.prepare(cluster, found.batch.pool)
        answer, operation = (setback, None) if setback else self._calls.create_set(cluster, action)
        nodes, for_nodes = [*map(node_of, found.seats)], list[facts.Fact]()
        if answer.reason and answer.outcome in ("later", "ambiguous"):
            for_nodes.append(SetDelayed(name=found.name, nodes=nodes, reason=answer.reason))
        if answer.outcome in ("refused", "later"):
            for_nodes.append(LeftWithoutInstance(name=found.name, nodes=nodes))
        return SetAnswered(name=found.name, lease=action.lease, answer=answer, operation=operation), for_nodes

    def _gather(self, machines: Sequence[Machine]) -> Iterator[Gathered]:
        if self._calls.may_create_set(machines[0].subscription):
            name, batch = new_set_name(self._records.context, self._records.name), Batch.of(machines[0])
            parts = list(facts.batches(machine.node for machine in machines))
            for part in parts:
                yield Gathered(name=name, nodes=part, batch=batch, is_first=part is parts[0], is_last=part is parts[-1])
