"""A reconcile moves forward whatever in one cluster needs it. It is also all the crash recovery that there is."""

from dataclasses import replace
from datetime import datetime
from functools import partial

from pydantic import ValidationError

from nodetide.control.cloud.garbage import sweep_after_deletion
from nodetide.control.cloud.observe import observe
from nodetide.control.cloud.watch import arrange_watch, misses_a_vm
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.index import Occupied, Worklist
from nodetide.control.engine.launching import LAUNCHES_PER_LEASE
from nodetide.control.engine.maintenance import maintain
from nodetide.control.engine.store import UnknownCluster
from nodetide.control.reports.summary import note_counts
from nodetide.control.telemetry import span
from nodetide.control.triggers.retries import NeverSucceeds, handle_or_retry
from nodetide.control.triggers.scan import FullScan
from nodetide.core import facts
from nodetide.core.capacity.pool_size import top_ups
from nodetide.core.index.entries import SHORTEST_PAUSE
from nodetide.core.index.selection import SAMPLE, by_pool, by_reservation, freed
from nodetide.core.pacing import seconds_to_next_reconcile
from nodetide.core.scale_sets.bulk import MOST_IN_A_SET, may_gather
from nodetide.model.messages.retried import Received
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE, is_name
from nodetide.model.records.index import Label
from nodetide.model.records.requests import Request


def handle_work(context: Context, message: bytes, queued_at: datetime | None = None) -> None:
    handle_or_retry(context, WORK_QUEUE, message, queued_at, partial(_handle, context))


def _handle(context: Context, message: Received) -> None:
    try:
        work = WorkMessage.model_validate_json(message.body)
    except ValidationError:
        raise NeverSucceeds("The message is malformed: it is not a work item.") from None
    try:
        if work.watch_next:
            arrange_watch(Executor(context, work.cluster), work.watch_next)
        if work.request:
            # The reconcile has a view of its own, since it must read its nodes after it has taken them.
            executor = Executor(context, work.cluster)
            executor.begin(work.request)
            executor.finish(reconcile_in=None)
        if not work.watch or misses_a_vm(Executor(context, work.cluster), work.watch):
            with span("pass", cluster=work.cluster):
                _reconcile(Executor(context, work.cluster), work)
    except UnknownCluster:
        if work.reconcile and is_name(work.cluster):
            sweep_after_deletion(Executor(context, work.cluster))


def _reconcile(executor: Executor, work: WorkMessage) -> None:
    records = executor.records
    if records.state().ledger.canary != records.canary().etag:
        executor.tell(facts.ReconcileBegan())
    try:
        worklist = Worklist(records, by_timer=work.reconcile, may_wait=not (work.reconcile or work.watch))
    except Occupied:
        executor.finish()
        return
    executor.at_work = worklist.renew
    try:
        _work_through(executor, worklist, work)
    except Exception:
        worklist.give_back()
        raise


def _work_through(executor: Executor, worklist: Worklist, work: WorkMessage) -> None:
    records, now = executor.records, executor.context.runtime.now
    # The ledger first, and then the requests.
    records.state()
    running = records.running_requests()
    scan = FullScan(executor, worklist, running) if worklist.is_scan else None
    records.state(worklist.nodes)
    worklist.add(freed(records.state(), worklist.index(), running, now()))

    seen = observe(executor, worklist, must_list=worklist.by_timer or bool(work.watch))
    keys = [request.key for request in running]
    inspected = facts.Inspected(observations=seen.observations, running_requests=frozenset(keys))
    executor.tell_in_batches(replace(inspected, nodes=[*worklist.nodes]))
    _carry_on_searches(executor, worklist, replace(inspected, observations={}))
    for request in running:
        _advance(executor, worklist, request)
    keys += maintain(executor, worklist, running)
    for top_up in list(top_ups(records.state(), now())):
        executor.ask(top_up)
        keys.append(top_up.request)
    _launch(executor, worklist)

    if scan and scan.clean_up(seen):
        return
    index = worklist.file(seen.has_moving_set)
    if worklist.nodes or worklist.by_timer:
        note_counts(records, index)
    running = [request for request in map(records.request, keys) if request and request.state == "running"]
    pause = seconds_to_next_reconcile(records.state(), index, running, now(), seen.is_creating)
    # What this reconcile has changed is itself due now.
    next_in = SHORTEST_PAUSE if executor.has_changed_rows or index.is_timer_waiting else pause
    executor.tell(facts.ReconcileEnded(next_in=next_in))
    executor.finish(next_in)


def _carry_on_searches(executor: Executor, worklist: Worklist, fact: facts.Inspected) -> None:
    """For each reservation, until some of its nodes still have to wait."""
    records = executor.records
    waiting = worklist.free_among(worklist.index().having(Label.AWAITS_CAPACITY)) - worklist.nodes
    for names in by_reservation(records.state(), waiting):
        for batch in (names[:SAMPLE], *facts.batches(names[SAMPLE:])):
            executor.tell(replace(fact, nodes=[*worklist.add(batch).nodes]))
            if all(node.search for node in records.last_seen(batch)):
                break


def _advance(executor: Executor, worklist: Worklist, request: Request) -> None:
    """Only for the nodes that may have news for it, unless it is ending."""
    records = executor.records
    state = records.state()
    is_ending = request.undoing or request.cancelled or state.cluster.deleting
    if is_ending or executor.context.runtime.now() >= request.deadline:
        return executor.advance(request.key)
    queued = worklist.free_among(request.queued)
    if len(request.queued) > facts.MAX_NODES_PER_FACT:
        # If the first few of each reservation still have to wait, so do the others.
        first = {name for names in by_reservation(state, queued) for name in names[:SAMPLE]}
        executor.tell_in_batches(facts.RequestDue(key=request.key, nodes=[*first]))
        after = records.request(request.key)
        is_moving = after and (worklist.is_scan or first - after.queued)
        queued = worklist.take(after.queued | first) if after and is_moving else set()
    starting = worklist.free_among(request.starting if worklist.is_scan else ())
    return executor.advance(request.key, among=worklist.nodes | queued | starting)


def _launch(executor: Executor, worklist: Worklist) -> None:
    """For each pool, while Azure's tokens last."""
    state, now = executor.records.state(), executor.context.runtime.now()
    waiting = worklist.free_among(worklist.index().having(Label.AWAITS_LAUNCH)) | executor.launcher.held_back
    for pool, names in by_pool(state, waiting).items():
        for batch in facts.batches(names, MOST_IN_A_SET if may_gather(state, pool, now) else LAUNCHES_PER_LEASE):
            executor.launch(batch)
            if executor.launcher.awaits_tokens:
                break
