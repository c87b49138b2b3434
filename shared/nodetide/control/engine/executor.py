"""Act: tells facts to one cluster's records, and carries out what follows from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from math import ceil

from pydantic import BaseModel

from nodetide.control.cloud.calls import Calls
from nodetide.control.cloud.vm_spec import new_set_name
from nodetide.control.context import Plane
from nodetide.control.engine.deleting import delete_vms
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.control.reports.logs import keep_log, log_of_failure
from nodetide.control.telemetry import traceparent
from nodetide.core import actions, facts
from nodetide.core.capacity.offerings import region_of
from nodetide.core.machines.launch import is_launchable
from nodetide.core.pacing import SHORTEST_PAUSE
from nodetide.core.scale_sets.bulk import MOST_IN_A_SET, sort_for_launch, waits_for_company
from nodetide.core.scale_sets.set_facts import Gathered, SetAnswered, SetDelayed, Unseated
from nodetide.model.hostlist import in_order
from nodetide.model.messages.replies import Reply
from nodetide.model.messages.signing import MAX_PAYLOAD_BYTES, sign
from nodetide.model.names import WORK_QUEUE, node_of, pool_of, reply_queue
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine, NextPass
from nodetide.model.records.scale_sets import Batch

# Few enough that every call starts well inside its lease.
_LAUNCHES_PER_LEASE = 24
_VANGUARD = 8
# A head that was away has no use for old replies: its next snapshot gets new ones.
_REPLY_LIFETIME = 600
# The host ends a function after five minutes. What is left then goes to the next pass.
_TIME_BUDGET = timedelta(minutes=2)
# So that a burst of jobs shares one reading.
_QUOTAS_KEEP = timedelta(seconds=3)


class PassMessage(BaseModel):
    """On the work queue: look after this cluster."""

    cluster: str
    # Also compare machines at rest with the cloud, and look for VMs without a record.
    reconcile: bool = False
    # Only the running requests have news.
    focused: bool = False
    # Only list the VMs, in at most so many pages, and make a pass if one is missing.
    watch: int = 0
    # With `reconcile`: that allowance, for the minute to come.
    watch_next: int = 0
    # With `reconcile`: when it first found that another pass had the turn.
    waits_since: datetime | None = None


def batches(names: Iterable[str], size: int = facts.MAX_NODES_PER_FACT) -> Iterator[list[str]]:
    ordered = in_order(names)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


class Worker:
    def __init__(self, plane: Plane, cluster: str) -> None:
        self.plane = plane
        self.records = ClusterRecords(plane, cluster)
        self.calls = Calls(plane, cluster)
        self.has_changed_rows = False
        self.wants_snapshot = False
        self.awaits_tokens = False
        # Nodes that may still wait for a set.
        self.held_back: set[str] = set()
        self._to_delete: list[Machine] = []
        self._stop_launching_at = plane.runtime.now() + _TIME_BUDGET

    def tell(self, fact: facts.Fact) -> None:
        self._tell(fact)
        self._delete()

    def tell_in_batches(self, fact: facts.Fact) -> None:
        for batch in batches(fact.nodes):
            self._tell(replace(fact, nodes=batch))
        self._delete()

    def ask(self, fact: facts.Asked) -> None:
        self.tell(fact)
        self.advance(fact.request)

    def read_quotas(self, pools: Iterable[str]) -> None:
        """If Azure does not say, what it said before stands."""
        state, now = self.records.state(), self.plane.runtime.now()
        fresh = {quota.region for quota in state.ledger.quotas if now < quota.read_at + _QUOTAS_KEEP}
        for region in sorted({region_of(state.cluster, p) for p in pools if p in state.cluster.spec.pools} - fresh):
            if (usages := self.calls.quotas(*region.split("/"))) is not None:
                self._act(self.records.apply(facts.QuotasRead(region=region, asked_at=now, usages=usages)).actions)

    def advance(self, key: str) -> None:
        """Take a request as far as it can go now."""
        # A second round gives back the earlier nodes of an all-or-nothing request that failed on a later one,
        # or starts the nodes that a mix has gained.
        for _ in range(2):
            request = self.records.request(key)
            names = request.open_nodes if request else set()
            for stretch in batches(names, MOST_IN_A_SET):
                # The first few go ahead while the rest are planned. An error of theirs spares planning those.
                ahead = _VANGUARD if request and len(request.queued) == request.asked > facts.MAX_NODES_PER_FACT else 0
                for part in (stretch[:ahead], stretch[ahead:]):
                    self.tell_in_batches(facts.RequestDue(key=key, nodes=part))
                    request = self.records.request(key)
                    if not (request and request.undoing):
                        self.launch(part if len(part) == ahead else stretch, may_wait=True)
                request = self.records.request(key)
            request = self.records.request(key)
            if not (request and (request.undoing or request.queued - names)):
                return

    def launch(self, names: Sequence[str], may_wait: bool = False) -> None:
        """
        Goes round again for the machines that take the place of refused ones.

        With `may_wait`, a few machines of a bulk pool are left to the end of a pass, where all that wait share a set.
        """
        now, tried, gathered = self.plane.runtime.now, set[str](), set[str]()
        while names and now() <= self._stop_launching_at:
            state = self.records.state(names)
            nodes = state.nodes.values()
            due = [n.machine for n in nodes if n.machine and n.machine.vm not in tried and is_launchable(n, now())]
            due, sets = sort_for_launch(state, due, now())
            self.held_back.update(machine.node for machines in sets for machine in machines)
            sets = [s for s in sets if s[0].vm not in gathered and not waits_for_company(state, s, now(), may_wait)]
            if sets:
                for machines in sets:
                    gathered.update(machine.vm for machine in machines)
                    self._launch_set(machines)
                continue
            allowed = self.calls.may_create(due[:_LAUNCHES_PER_LEASE])
            self.awaits_tokens |= len(allowed) < len(due[:_LAUNCHES_PER_LEASE])
            if not allowed:
                return
            tried.update(machine.vm for machine in allowed)
            self.tell(facts.LaunchDue(nodes=[machine.node for machine in allowed]))
            if len(allowed) < len(due[:_LAUNCHES_PER_LEASE]):
                return

    def reply(self, reply: Reply) -> None:
        payload = reply.model_dump_json(exclude_defaults=True).encode()
        if len(payload) > MAX_PAYLOAD_BYTES:
            for part in reply.halves():
                self.reply(part)
            return
        name = self.records.name
        # While two keys count, the head may have either.
        for number, key in self.plane.head_keys(self.records.cluster()).items():
            message = sign(payload, "reply", name, key, key_number=number)
            self.plane.queues.send(reply_queue(name), message, lifetime=_REPLY_LIFETIME)

    def finish(self, pass_in: float | None = SHORTEST_PAUSE, focused: bool = False) -> None:
        """Arrange the next pass, and tell the head if there is news for it."""
        if pass_in is not None:
            self._schedule_pass(ceil(pass_in), focused)
        if self.wants_snapshot:
            self.reply(Reply(wants_snapshot=True))

    def _tell(self, fact: facts.Fact) -> None:
        if isinstance(fact, facts.Asked):
            fact = replace(fact, trace=traceparent())
            # For other requests, Azure's refusal costs no more than asking.
            if fact.all_or_nothing:
                self.read_quotas({pool_of(self.records.name, name) or "" for name in fact.names} | {fact.pool or ""})
        outcome = self.records.apply(fact)
        self.has_changed_rows |= outcome.changed
        self._act(outcome.actions)

    def _launch_set(self, machines: Sequence[Machine]) -> None:
        if self.calls.may_create_set(machines[0].subscription):
            name, batch = new_set_name(self.plane, self.records.name), Batch.of(machines[0])
            parts = list(batches(machine.node for machine in machines))
            for part in parts:
                self.tell(
                    Gathered(name=name, nodes=part, batch=batch, is_first=part is parts[0], is_last=part is parts[-1])
                )

    def _schedule_pass(self, delay: int, focused: bool) -> None:
        # Each pass arranges the next. Skipping when one is already coming keeps such chains from multiplying.
        coming = self.records.get(rows.NEXT_PASS, NextPass)
        now = self.plane.runtime.now()
        due_at = now + timedelta(seconds=delay)
        if coming and now < coming.due_at <= due_at and (focused or not coming.is_focused):
            return
        message = PassMessage(cluster=self.records.name, focused=focused)
        self.plane.queues.send(WORK_QUEUE, message.model_dump_json(), delay=delay)
        try:
            self.records.write({rows.NEXT_PASS: NextPass(due_at=due_at, is_focused=focused)})
        except Conflict:
            self.records.forget()

    def _act(self, todo: list[actions.Action]) -> None:
        self.wants_snapshot |= actions.AskForSnapshot() in todo
        if creations := [action for action in todo if isinstance(action, actions.Create)]:
            self._create(creations)
        self._to_delete += [action.machine for action in todo if isinstance(action, actions.Delete)]
        if orders := [action.order for action in todo if isinstance(action, actions.Tell)]:
            self.reply(Reply(orders=orders))
        for action in todo:
            if isinstance(action, actions.CreateSet):
                self._create_set(action)
            elif isinstance(action, actions.Restart):
                request_id = f"repair-{action.node}-{action.at:%Y%m%dT%H%M%S.%f}"
                self.ask(facts.Asked(id=request_id, at=action.at, origin="repair", names=frozenset([action.node])))

    def _create(self, creations: list[actions.Create]) -> None:
        cluster = self.records.cluster()
        setbacks = {pool: self.calls.prepare(cluster, pool) for pool in sorted({c.machine.pool for c in creations})}
        answers = self.plane.runtime.each(
            lambda action: setbacks[action.machine.pool] or self.calls.create(cluster, action), creations
        )
        self.tell(
            facts.LaunchAnswered(
                nodes=[action.machine.node for action in creations],
                lease=creations[0].lease,
                answers={action.machine.vm: answer for action, answer in zip(creations, answers, strict=True)},
            )
        )

    def _create_set(self, action: actions.CreateSet) -> None:
        cluster, found = self.records.cluster(), action.scale_set
        setback = self.calls.prepare(cluster, found.batch.pool)
        answer, operation = (setback, None) if setback else self.calls.create_set(cluster, action)
        self._tell(SetAnswered(name=found.name, lease=action.lease, answer=answer, operation=operation))
        nodes = [*map(node_of, found.seats)]
        if answer.reason and answer.outcome in ("later", "ambiguous"):
            self.tell_in_batches(SetDelayed(name=found.name, nodes=nodes, reason=answer.reason))
        if answer.outcome in ("refused", "later"):
            self.tell_in_batches(Unseated(name=found.name, nodes=nodes))

    def _delete(self) -> None:
        """Those of all batches at once, so that a set's instances share one call."""
        machines, self._to_delete = self._to_delete, []
        if machines:
            self._keep_consoles(machines)
            refusals = delete_vms(self.records, self.calls, machines)
            self.tell_in_batches(facts.DeletionRefused(nodes=[*{*map(node_of, refusals)}], reasons=refusals))

    def _keep_consoles(self, machines: list[Machine]) -> None:
        """The serial console is all that a VM leaves which never said what was wrong, and it goes with the VM."""
        name = self.records.name
        failed = [machine for machine in machines if machine.reason and machine.reason.kind == "boot"]
        for log in self.calls.consoles([m for m in failed if not log_of_failure(self.plane, name, m.vm)]):
            keep_log(self.plane, name, log)
