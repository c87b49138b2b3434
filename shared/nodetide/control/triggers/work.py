"""A reconcile moves everything in one cluster forward. It is also all the crash recovery that there is."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from pydantic import ValidationError

from nodetide.control.admin.clusters import count_new_prices
from nodetide.control.admin.orphans import adopt_after_restore
from nodetide.control.cloud.garbage import sweep, sweep_after_deletion
from nodetide.control.cloud.observe import Observed, observe, observe_a_few
from nodetide.control.cloud.watch import arrange_watch, misses_a_vm
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.ledger_check import audit
from nodetide.control.engine.retention import remove_if_empty
from nodetide.control.engine.store import UnknownCluster
from nodetide.control.reports.history import archive
from nodetide.control.reports.summary import keep_summary
from nodetide.control.telemetry import span
from nodetide.control.triggers.events import look_for_mass_failures
from nodetide.control.triggers.retries import NeverSucceeds, handle_or_retry
from nodetide.control.turns import LARGE, machines_in, turn_among_workers
from nodetide.control.turnstile import Turnstile
from nodetide.core import facts
from nodetide.core.capacity.pool_size import surplus, top_ups
from nodetide.core.facts import MAX_NODES_PER_FACT
from nodetide.core.health.drift import outdated_to_replace, successors
from nodetide.core.health.unhealthy import due_for_replacement
from nodetide.core.pacing import SHORTEST_PAUSE, seconds_to_next_reconcile
from nodetide.core.recovery.restore import awaits_adoption
from nodetide.model.hostlist import in_order
from nodetide.model.messages.retried import Received
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE, is_name
from nodetide.model.records import rows
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import Request
from nodetide.model.records.scale_sets import ScaleSet

_PAUSE_WHILE_DELETING, _PAUSE_FOR_A_SET = 10, 2
_LONGEST_WAIT_FOR_SUMMARY = timedelta(minutes=10)
# By then the timer has sent the next full reconcile. If both waited, a long burst would leave a heap of them.
_LONGEST_WAIT_FOR_A_TURN = timedelta(minutes=1)


def handle_work(
    context: Context, message: bytes, queued_at: datetime | None = None, turnstile: Turnstile | None = None
) -> None:
    handle_or_retry(context, WORK_QUEUE, message, queued_at, partial(_handle, context, turnstile or Turnstile()))


def _handle(context: Context, turnstile: Turnstile, message: Received) -> None:
    try:
        work = WorkMessage.model_validate_json(message.body)
    except ValidationError:
        raise NeverSucceeds("The message is malformed: it is not a work item.") from None
    try:
        _look_after(context, turnstile, work)
    except UnknownCluster:
        if work.reconcile and is_name(work.cluster):
            sweep_after_deletion(Executor(context, work.cluster))


def _look_after(context: Context, turnstile: Turnstile, work: WorkMessage) -> None:
    if work.watch_next:
        arrange_watch(Executor(context, work.cluster), work.watch_next)
    if work.watch:
        if not misses_a_vm(Executor(context, work.cluster), work.watch):
            return
        work = WorkMessage(cluster=work.cluster, reconcile=True)
    with turnstile.turn(work.cluster, work.reconcile, context.runtime.now()) as turn:
        if turn:
            with span("pass", cluster=work.cluster):
                _run(Executor(context, work.cluster), work)
    if turn and turn.turned_away:
        again = WorkMessage(cluster=work.cluster, reconcile=any(turn.turned_away))
        context.queues.send(WORK_QUEUE, again.model_dump_json())


def maintain(executor: Executor, names: Collection[str], running: Collection[str]) -> list[str]:
    """`names` are all nodes that have or await a machine. Returns the keys of the requests that this starts."""
    state, now = executor.records.state, executor.context.runtime.now
    executor.tell_in_batches(surplus(state(names)))
    look_for_mass_failures(executor, names)
    executor.tell_in_batches(due_for_replacement(state(names), now()))
    for chosen in list(outdated_to_replace(state(names), running, now())):
        executor.tell(replace(chosen, nodes=chosen.nodes[:MAX_NODES_PER_FACT]))
    asked = list(successors(state(names), now()))
    for fact in asked:
        executor.ask(fact)
    return [fact.request for fact in asked]


def _run(executor: Executor, work: WorkMessage) -> None:
    if work.focused and _run_focused_pass(executor):
        return None
    with turn_among_workers(executor, work.reconcile) as has_turn:
        if has_turn:
            return _reconcile(executor, work.reconcile)
    if not work.reconcile:
        return executor.finish()
    now = executor.context.runtime.now()
    again = WorkMessage(cluster=work.cluster, reconcile=True, waits_since=work.waits_since or now)
    if work.waits_since is None or now < work.waits_since + _LONGEST_WAIT_FOR_A_TURN:
        executor.context.queues.send(WORK_QUEUE, again.model_dump_json(), delay=SHORTEST_PAUSE)


def _run_focused_pass(executor: Executor) -> bool:
    """A few nodes that start in a large cluster need no look at the others. Returns whether that was the case."""
    records, now = executor.records, executor.context.runtime.now
    state = records.state()
    if machines_in(state) < LARGE or state.cluster.deleting:
        return False
    requests = records.running_requests()
    keys, names = [request.key for request in requests], [name for request in requests for name in request.open_nodes]
    if len(names) > facts.MAX_NODES_PER_FACT:
        return False
    seen = observe_a_few(
        executor, [machine for node in records.state(names).nodes.values() for machine in node.machines]
    )
    if seen is None:
        return False
    executor.tell_in_batches(
        facts.Inspected(nodes=names, observations=seen.observations, running_requests=frozenset(keys))
    )
    for key in keys:
        executor.advance(key)
    executor.launch(names)
    running, state = _still_running(executor, keys), records.state(names)
    is_well = all(
        m.is_starting or m.state is MachineState.READY for node in state.nodes.values() for m in node.machines
    )
    _finish(executor, seconds_to_next_reconcile(state, running, now(), seen.is_creating), bool(running) and is_well)
    return True


def _look_around(executor: Executor, is_full: bool) -> tuple[list[str], Observed, datetime]:
    """The nodes that are alive, what Azure says of them, and how far their time is metered."""
    records, now = executor.records, executor.context.runtime.now
    sets = records.scan(rows.SCALE_SETS, ScaleSet)
    read_at, state = now(), records.whole_state()
    if records.unreadable or state.ledger.unreadable:
        executor.tell(facts.RowsRead(unreadable=records.unreadable))
        state = replace(state, ledger=records.state().ledger)
    metered_until = keep_summary(executor.context, state, read_at)
    alive = [node for node in state.nodes.values() if node.machines or node.search or node.awaits_successor]
    # A cluster's last look at Azure, before it is removed.
    is_full |= records.cluster().deleting and not alive
    is_full |= awaits_adoption(state.ledger, read_at)
    seen = observe(executor, [machine for node in alive for machine in node.machines], sets, is_full)
    return [node.name for node in alive], seen, metered_until or read_at - _LONGEST_WAIT_FOR_SUMMARY


def _reconcile(executor: Executor, is_full: bool) -> None:
    records, now = executor.records, executor.context.runtime.now
    if records.canary().etag != records.state().ledger.canary:
        executor.tell(facts.ReconcileBegan())
    began_at, revision = now(), records.state().ledger.revision
    keys = [request.key for request in records.running_requests()]
    names, seen, metered_until = _look_around(executor, is_full)
    count_new_prices(executor, names, revision)
    executor.tell_in_batches(
        facts.Inspected(nodes=names, observations=seen.observations, running_requests=frozenset(keys))
    )

    for key in keys:
        executor.advance(key)
    keys += maintain(executor, names, keys)
    for top_up in list(top_ups(records.state(), now())):
        executor.ask(top_up)
        keys.append(top_up.request)
    executor.launch(in_order({*names, *executor.launcher.held_back}))
    _archive_gone(executor, names, metered_until)

    is_clean = False
    if seen.is_whole:
        audit(records)
        is_clean = sweep(executor, seen.lists)
        if records.state().ledger.adopting_since and not executor.calls.lacks_a_list:
            adopt_after_restore(executor, began_at)
    if not (records.cluster().deleting and is_clean and remove_if_empty(records)):
        pause = seconds_to_next_reconcile(records.state(names), _still_running(executor, keys), now(), seen.is_creating)
        if records.cluster().deleting or seen.has_moving_set:
            longest = _PAUSE_FOR_A_SET if seen.has_moving_set else _PAUSE_WHILE_DELETING
            pause = min(pause or longest, longest)
        # What changed may have freed a node to idle out, or capacity for a request.
        _finish(executor, SHORTEST_PAUSE if executor.has_changed_rows else pause)


def _finish(executor: Executor, next_in: float | None, focused: bool = False) -> None:
    executor.tell(facts.ReconcileEnded(next_in=next_in))
    executor.finish(next_in, focused)


def _still_running(executor: Executor, keys: list[str]) -> list[Request]:
    return [request for request in map(executor.records.request, keys) if request and request.state == "running"]


def _archive_gone(executor: Executor, names: list[str], metered_until: datetime) -> None:
    """A machine stays in its row until its last seconds are counted."""
    machines = (machine for node in executor.records.state(names).nodes.values() for machine in node.machines)
    gone = [m for m in machines if m.state is MachineState.GONE and m.timeline[m.state] <= metered_until]
    archive(executor.context, executor.records.name, gone)
    vms = frozenset(machine.vm for machine in gone)
    executor.tell_in_batches(facts.Archived(nodes=[*{machine.node for machine in gone}], vms=vms))
