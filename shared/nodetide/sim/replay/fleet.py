"""The nodes of a replay. The real rules admit them, keep the minimum, and release idle ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import count

from nodetide.core import facts
from nodetide.core.actions import Create
from nodetide.core.capacity.pool_size import top_ups
from nodetide.core.capacity.schedule import next_min
from nodetide.core.decide import follow_rules
from nodetide.core.machines.timeouts import idle_deadline
from nodetide.core.reports.usage import billed_since
from nodetide.core.state import Backlog, Draft, State
from nodetide.model.api.views import Enrolment, Report
from nodetide.model.errors import BadInput
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.nodes import Machine, MachineState, Node

_ENROLMENT = Enrolment.model_validate({"credential_digest": "0" * 64, "address": "127.0.0.1"})
_READY, _ACCEPTED = Report(status="ready"), facts.Answer("accepted")
# Dates end with the year 9999.
_MOST_SECONDS = 2e11


class _InPlace(Draft):
    """Nothing else writes these records, so no step needs a copy of them."""

    def __init__(self, cluster: Cluster, start: datetime) -> None:
        self.records: dict[str, Node] = {}
        super().__init__(State(cluster, Ledger(), nodes=self.records, backlog=Backlog()), start)

    def node(self, name: str) -> Node:
        found = self._nodes[name] = self.records[name] = self._stored(name)
        return found

    def tell(self, fact: facts.Fact) -> None:
        # No reconcile runs between two facts, and that is no gap.
        self._nodes, self.actions, self.ledger.heartbeat_due = {}, [], None
        follow_rules(self, fact)


class Fleet:
    """Times are seconds since the first job. A VM is billed from its creation call, and goes at once."""

    def __init__(self, cluster: Cluster, start: datetime) -> None:
        self._draft, self._start, self._ids = _InPlace(cluster, start), start, count()
        self.billed_seconds, self.starts = defaultdict[str, float](float), 0

    def set_time(self, seconds: float) -> None:
        if seconds > _MOST_SECONDS:
            raise BadInput("On this cluster, the log's jobs would take thousands of years. Check their run times.")
        self._draft.now = self._start + timedelta(seconds=seconds)

    def start_minimum(self) -> list[str]:
        draft = self._draft
        return [
            node for asked in list(top_ups(State(draft.cluster, draft.ledger), draft.now)) for node in self._ask(asked)
        ]

    def next_min_change(self) -> float | None:
        changes = (next_min(pool, self._draft.now) for pool in self._draft.spec.pools.values())
        return min(((change.at - self._start).total_seconds() for change in changes if change), default=None)

    def start(self, nodes: Sequence[str]) -> bool:
        """All of them, or none if a limit is in the way."""
        at, names = self._draft.now, frozenset(nodes)
        return bool(
            self._ask(facts.Asked(id=str(next(self._ids)), at=at, origin="event", names=names, all_or_nothing=True))
        )

    def boot(self, nodes: Iterable[str]) -> None:
        for name in nodes:
            vm = self._draft.records[name].last_vm or ""
            self._draft.tell(facts.AgentEnrolled(nodes=[name], vm=vm, enrolment=_ENROLMENT))
            self._draft.tell(facts.AgentReported(nodes=[name], vm=vm, report=_READY))

    def report(self, nodes: Sequence[str], busy: bool) -> None:
        self._draft.tell(facts.Activity(nodes=nodes, at=self._draft.now, busy=busy))

    def idle_until(self, node: str) -> float | None:
        deadline = idle_deadline(self._draft.spec, self._draft.records[node])
        return None if deadline is None else (deadline - self._start).total_seconds()

    def inspect(self, nodes: Sequence[str]) -> list[str]:
        """Returns those that were released."""
        draft = self._draft
        draft.tell(facts.Inspected(nodes=nodes))
        leaving = [m for name in nodes for m in draft.records[name].machines if m.state is MachineState.DELETING]
        names, vms = [machine.node for machine in leaving], frozenset(machine.vm for machine in leaving)
        if leaving:
            absent = facts.Observation(draft.now + timedelta(seconds=1), "absent")
            draft.tell(facts.Inspected(nodes=names, observations=dict.fromkeys(vms, absent)))
            for machine in leaving:
                self._bill(machine)
            draft.tell(facts.Archived(nodes=names, vms=vms))
        return names

    def close_the_bill(self) -> None:
        for machine in (machine for node in self._draft.records.values() for machine in node.machines):
            self._bill(machine)

    def _bill(self, machine: Machine) -> None:
        now = self._draft.now
        self.billed_seconds[machine.pool] += (now - (billed_since(machine) or now)).total_seconds()

    def _ask(self, asked: facts.Asked) -> list[str]:
        draft = self._draft
        draft.request = None
        draft.tell(asked)
        request, names = draft.request, list[str]()
        if request and not request.undoing:
            names = sorted(request.queued)
            draft.tell(facts.RequestDue(key=request.key, nodes=names))
            draft.tell(facts.LaunchDue(nodes=names))
            calls = [action for action in draft.actions if isinstance(action, Create)]
            answers = {call.machine.vm: _ACCEPTED for call in calls}
            draft.tell(facts.LaunchAnswered(nodes=names, lease=calls[0].lease if calls else draft.now, answers=answers))
            self.starts += len(calls)
        return names
