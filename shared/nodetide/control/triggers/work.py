"""A pass moves everything in one cluster forward. It is also all the crash recovery that there is."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from pydantic import ValidationError

from nodetide.control.cloud.garbage import sweep
from nodetide.control.cloud.observe import Survey, survey, survey_of_a_few
from nodetide.control.cloud.watch import arrange_watch, misses_a_vm
from nodetide.control.context import Plane
from nodetide.control.engine.executor import Worker
from nodetide.control.engine.ledger_check import audit
from nodetide.control.engine.retention import remove_if_empty
from nodetide.control.engine.store import UnknownCluster
from nodetide.control.reports.history import archive
from nodetide.control.reports.summary import keep_census
from nodetide.control.telemetry import span
from nodetide.control.triggers.events import look_for_outbreaks
from nodetide.control.triggers.poison_messages import keep_dead_letter, kept_if_poison
from nodetide.control.turns import LARGE, machines_in, turn_among_workers
from nodetide.control.turnstile import Turnstile
from nodetide.core import facts
from nodetide.core.capacity.pool_size import surplus, top_ups
from nodetide.core.facts import MAX_NODES_PER_FACT
from nodetide.core.health.drift import renewals, successors
from nodetide.core.health.unhealthy import condemnations
from nodetide.core.pacing import SHORTEST_PAUSE, seconds_to_next_pass
from nodetide.model.hostlist import in_order
from nodetide.model.messages.work import PassMessage
from nodetide.model.names import WORK_QUEUE
from nodetide.model.records import rows
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import Request
from nodetide.model.records.scale_sets import ScaleSet

_PAUSE_WHILE_DELETING, _PAUSE_FOR_A_SET = 10, 2
_LONGEST_WAIT_FOR_CENSUS = timedelta(minutes=10)
# By then the timer has sent the next reconciliation. If both waited, a long burst would leave a heap of them.
_LONGEST_WAIT_FOR_A_TURN = timedelta(minutes=1)


def handle_work(plane: Plane, message: bytes, delivery: int = 1, turnstile: Turnstile | None = None) -> None:
    try:
        work = PassMessage.model_validate_json(message)
    except ValidationError:
        keep_dead_letter(plane, WORK_QUEUE, message, None, "The message is malformed: it is not a work item.")
        return
    # A pass may outlive its cluster.
    with kept_if_poison(plane, WORK_QUEUE, message, work.cluster, delivery), suppress(UnknownCluster):
        if work.watch_next:
            arrange_watch(Worker(plane, work.cluster), work.watch_next)
        if work.watch:
            if not misses_a_vm(Worker(plane, work.cluster), work.watch):
                return
            work = PassMessage(cluster=work.cluster, reconcile=True)
        with (turnstile or Turnstile()).turn(work.cluster, work.reconcile, plane.runtime.now()) as turn:
            if turn:
                with span("pass", cluster=work.cluster):
                    _run(Worker(plane, work.cluster), work)
        if turn and turn.turned_away:
            again = PassMessage(cluster=work.cluster, reconcile=any(turn.turned_away))
            plane.queues.send(WORK_QUEUE, again.model_dump_json())


def take_care(worker: Worker, names: Collection[str], running: Collection[str]) -> list[str]:
    """`names` are all nodes that have or await a machine. Returns the keys of the requests that this starts."""
    state, now = worker.records.state, worker.plane.runtime.now
    worker.tell_in_batches(surplus(state(names)))
    look_for_outbreaks(worker, names)
    worker.tell_in_batches(condemnations(state(names), now()))
    for renewal in list(renewals(state(names), running, now())):
        worker.tell(replace(renewal, nodes=renewal.nodes[:MAX_NODES_PER_FACT]))
    asked = list(successors(state(names), now()))
    for fact in asked:
        worker.ask(fact)
    return [fact.request for fact in asked]


def _run(worker: Worker, work: PassMessage) -> None:
    if work.focused and _run_focused_pass(worker):
        return None
    with turn_among_workers(worker, work.reconcile) as has_turn:
        if has_turn:
            return _run_pass(worker, work.reconcile)
    if not work.reconcile:
        return worker.finish()
    now = worker.plane.runtime.now()
    again = PassMessage(cluster=work.cluster, reconcile=True, waits_since=work.waits_since or now)
    if work.waits_since is None or now < work.waits_since + _LONGEST_WAIT_FOR_A_TURN:
        worker.plane.queues.send(WORK_QUEUE, again.model_dump_json(), delay=SHORTEST_PAUSE)


def _run_focused_pass(worker: Worker) -> bool:
    """A few nodes that start in a large cluster need no look at the others. Returns whether that was the case."""
    records, now = worker.records, worker.plane.runtime.now
    state = records.state()
    if machines_in(state) < LARGE or state.cluster.deleting:
        return False
    requests = records.running_requests()
    keys, names = [request.key for request in requests], [name for request in requests for name in request.open_nodes]
    if len(names) > facts.MAX_NODES_PER_FACT:
        return False
    seen = survey_of_a_few(
        worker, [machine for node in records.state(names).nodes.values() for machine in node.machines]
    )
    if seen is None:
        return False
    worker.tell_in_batches(facts.Inspected(nodes=names, sightings=seen.sightings, running_requests=frozenset(keys)))
    for key in keys:
        worker.advance(key)
    worker.launch(names)
    running, state = _still_running(worker, keys), records.state(names)
    is_well = all(
        m.is_starting or m.state is MachineState.READY for node in state.nodes.values() for m in node.machines
    )
    worker.finish(seconds_to_next_pass(state, running, now(), seen.is_creating), focused=bool(running) and is_well)
    return True


def _look_around(worker: Worker, reconcile: bool) -> tuple[list[str], Survey, datetime]:
    """The nodes that are alive, what Azure says of them, and how far their time is metered."""
    records, now = worker.records, worker.plane.runtime.now
    sets = records.scan(rows.SCALE_SETS, ScaleSet)
    read_at, state = now(), records.whole_state()
    metered_until = keep_census(worker.plane, state, read_at)
    alive = [node for node in state.nodes.values() if node.machines or node.search or node.awaits_successor]
    # A cluster's last look at Azure, before it is removed.
    reconcile |= records.cluster().deleting and not alive
    seen = survey(worker, [machine for node in alive for machine in node.machines], sets, reconcile)
    return [node.name for node in alive], seen, metered_until or read_at - _LONGEST_WAIT_FOR_CENSUS


def _run_pass(worker: Worker, reconcile: bool) -> None:
    records, now = worker.records, worker.plane.runtime.now
    records.state()
    keys = [request.key for request in records.running_requests()]
    names, seen, metered_until = _look_around(worker, reconcile)
    worker.tell_in_batches(facts.Inspected(nodes=names, sightings=seen.sightings, running_requests=frozenset(keys)))

    for key in keys:
        worker.advance(key)
    keys += take_care(worker, names, keys)
    for top_up in list(top_ups(records.state(), now())):
        worker.ask(top_up)
        keys.append(top_up.request)
    worker.launch(in_order({*names, *worker.launcher.held_back}))
    _archive_gone(worker, names, metered_until)

    is_clean = False
    if seen.is_whole:
        audit(records)
        is_clean = sweep(worker, seen.lists)
    if not (records.cluster().deleting and is_clean and remove_if_empty(records)):
        pause = seconds_to_next_pass(records.state(names), _still_running(worker, keys), now(), seen.is_creating)
        if records.cluster().deleting or seen.has_moving_set:
            longest = _PAUSE_FOR_A_SET if seen.has_moving_set else _PAUSE_WHILE_DELETING
            pause = min(pause or longest, longest)
        # What changed may have freed a node to idle out, or room for a request.
        worker.finish(SHORTEST_PAUSE if worker.has_changed_rows else pause)


def _still_running(worker: Worker, keys: list[str]) -> list[Request]:
    return [request for request in map(worker.records.request, keys) if request and request.state == "running"]


def _archive_gone(worker: Worker, names: list[str], metered_until: datetime) -> None:
    """A machine stays in its row until its last seconds are counted."""
    machines = (machine for node in worker.records.state(names).nodes.values() for machine in node.machines)
    gone = [m for m in machines if m.state is MachineState.GONE and m.timeline[m.state] <= metered_until]
    archive(worker.plane, worker.records.name, gone)
    vms = frozenset(machine.vm for machine in gone)
    worker.tell_in_batches(facts.Archived(nodes=[*{machine.node for machine in gone}], vms=vms))
