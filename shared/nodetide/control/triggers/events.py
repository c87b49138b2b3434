"""Messages from the four inbound queues."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.sending import send_reply
from nodetide.control.telemetry import handling
from nodetide.control.triggers.poison_messages import keep_dead_letter, kept_if_poison, sender_of
from nodetide.core import facts, reasons
from nodetide.core.capacity.job_fit import fits_for
from nodetide.core.capacity.pool_size import top_ups
from nodetide.core.health.unhealthy import mass_failures, not_spared
from nodetide.core.pacing import SHORTEST_PAUSE
from nodetide.core.schedulers.snapshots import corrections, holds_for, orders_for
from nodetide.model.errors import BadInput
from nodetide.model.messages import events, signing
from nodetide.model.messages.replies import Reply
from nodetide.model.messages.terms import Terms
from nodetide.model.names import node_of
from nodetide.model.records.rows import request_key


def handle_event(context: Context, queue: str, message: bytes, delivery: int = 1) -> None:
    """A message that can never be handled is kept and acknowledged. Any other failure is raised, for a retry."""
    sender, received = sender_of(message), context.runtime.now()
    with kept_if_poison(context, queue, message, sender, delivery):
        try:
            executor, event = open_event(context, queue, message)
        except BadInput as error:
            keep_dead_letter(context, queue, message, sender, str(error))
            return
        with handling(event, signing.note_on(message, "sent"), received):
            if isinstance(event, events.NodeHealthEvent) and event.data.snapshot:
                _on_snapshot(executor, event)
            else:
                _on_event(executor, event)
                # Even if nothing changed: an earlier delivery may have crashed between its commit and this.
                executor.finish(focused=isinstance(event, events.ScaleUpEvent))


def open_event(context: Context, queue: str, message: bytes) -> tuple[Executor, events.Event]:
    executor = Executor(context, signing.claimed_cluster(message))
    cluster = executor.records.cluster()
    payload = signing.verify(message, "event", *context.head_keys(cluster).values())
    try:
        event = events.parse_event(events.read_json(payload), cluster.spec.name)
    except BadInput as error:
        raise BadInput(f"The event is malformed: {error}") from None
    if event.queue != queue:
        raise BadInput(f"A {event.type} event belongs on the {event.queue} queue.")
    events.check_time(event.time, executor.context.runtime.now())
    named = event.data.named_nodes()
    is_snapshot = isinstance(event, events.NodeHealthEvent) and event.data.snapshot
    is_return = isinstance(event, events.ScaleDownEvent) and event.data.returned
    if named and not (is_snapshot or is_return or isinstance(event, events.ScaleUpEvent)):
        _check_names(executor, named)
    return executor, event


def asked_by(event_id: str, at: datetime, data: events.ScaleUp) -> facts.Asked:
    return facts.Asked(
        id=event_id,
        at=at,
        origin="event",
        names=frozenset(data.nodes),
        pool=data.pool,
        count=data.count or 0,
        all_or_nothing=data.all_or_nothing,
        terms=Terms(lend=data.lend, sizes=data.sizes, tags=data.tags),
        environment=data.environment,
        expires_at=data.expires_at,
    )


def look_for_mass_failures(executor: Executor, names: Collection[str]) -> None:
    for fact in list(mass_failures(executor.records.state(names), executor.context.runtime.now())):
        executor.tell(fact)


def _check_names(executor: Executor, named: set[str]) -> None:
    """One foreign name must not void the rest, which may say that a node is busy."""
    spec = executor.records.cluster().spec
    if not any(map(spec.defines, named)) and not executor.records.state(named).nodes:
        raise BadInput(f"The event names no node of cluster {spec.name}, but {min(named)}.")


def _on_event(executor: Executor, event: events.Event) -> None:
    at = event.time
    match event.data:
        case events.ScaleUp() as data:
            executor.ask(asked_by(event.id, at, data))
        case events.ScaleDown(returned=True) as data:
            _on_returned(executor, at, data)
        case events.ScaleDown(nodes=nodes, force=force, closed=closed):
            executor.tell_in_batches(facts.Released(nodes=[*nodes], at=at, force=force, closed=closed))
        case events.Failure(nodes=nodes, reason=detail, closed=closed):
            reason = reasons.reported_failed(detail)
            executor.tell_in_batches(facts.Released(nodes=[*nodes], at=at, closed=closed, reason=reason))
        case events.NodeHealth(busy=busy, idle=idle, unhealthy=unhealthy, healthy=healthy, reason=detail):
            if event.data.echo:
                send_reply(executor.records, Reply(echo=event.data.echo))
            executor.tell_in_batches(facts.Activity(nodes=[*busy], at=at, busy=True))
            executor.tell_in_batches(facts.Activity(nodes=[*idle], at=at, busy=False))
            executor.tell_in_batches(facts.Recovered(nodes=[*healthy], at=at))
            if unhealthy:
                _on_unhealthy(
                    executor,
                    facts.ReportedUnhealthy(nodes=[*unhealthy], at=at, reason=reasons.reported_unhealthy(detail)),
                )


def _on_returned(executor: Executor, at: datetime, data: events.ScaleDown) -> None:
    vms = set(data.vms)
    if request := executor.records.request(request_key(data.request)) if data.request else None:
        machines = (node.machine for node in executor.records.state(request.starting | request.ready).nodes.values())
        vms |= {machine.vm for machine in machines if machine and machine.request == request.key}
    nodes = data.nodes | set(map(node_of, vms))
    fact = facts.Returned(nodes=[*nodes], at=at, names=frozenset(data.nodes), vms=frozenset(vms), closed=data.closed)
    executor.tell_in_batches(fact)


def _on_unhealthy(executor: Executor, fact: facts.ReportedUnhealthy) -> None:
    executor.tell_in_batches(fact)
    look_for_mass_failures(executor, executor.records.whole_state().nodes)
    given_up = not_spared(executor.records.state(fact.nodes), fact.nodes, fact.at)
    executor.tell_in_batches(facts.Released(nodes=given_up, at=fact.at, reason=fact.reason))


def _on_snapshot(executor: Executor, event: events.NodeHealthEvent) -> None:
    snapshot, records = event.data, executor.records
    before = records.state().head
    if before and event.time < before.snapshot_time:
        return
    if snapshot.needs or (snapshot.held and any(e.reason.kind == "quota" for e in records.state().ledger.set_aside)):
        # Jobs wait, and an admin may have had a quota raised.
        executor.read_quotas(records.cluster().spec.pools)
    records.apply(facts.HeadHeard(at=event.time, snapshot=snapshot))
    for fact in corrections(records.state(snapshot.named_nodes()), snapshot, event.id, event.time):
        if isinstance(fact, facts.Asked):
            executor.ask(fact)
        else:
            executor.tell_in_batches(fact)
    state, now = records.state(snapshot.named_nodes()), executor.context.runtime.now()
    orders = list(orders_for(state, snapshot))
    if any(order.do == "lost" for order in orders):
        # The ledger was read before the nodes, and may lack the back-off that must reach the head with this order.
        records.forget()
        state = replace(state, ledger=records.state().ledger)
    holds = list(holds_for(state, snapshot, now))
    fits = list(fits_for(state, snapshot, now, held=[hold.pool for hold in holds if hold.pool]))
    if state.cluster.spec.head_decides and (orders or holds or fits or snapshot.held):
        send_reply(executor.records, Reply(orders=orders, holds=holds, fits=fits, basis=event.time))
    is_news = executor.has_changed_rows or any(top_ups(state, now))
    is_news |= before is not None and state.head is not None and before.out_of_service != state.head.out_of_service
    executor.finish(SHORTEST_PAUSE if is_news else None)
