"""A head node's requests for machines: admitting them, telling how they stand, and asking for machines back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from nodetide.control.admin.orphans import Orphanage
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.index import current_index
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.schedulers.polled_nodes import polled_nodes
from nodetide.control.triggers.events import asked_by, scale_up_in
from nodetide.core.decide import decide
from nodetide.core.facts import MAX_NODES_PER_FACT, Asked, Borrowed
from nodetide.core.machines.leftovers import recent_orphans
from nodetide.core.recovery.restore import awaits_adoption
from nodetide.core.schedulers.lending import recall_deadline
from nodetide.core.schedulers.machine_views import machine_view
from nodetide.core.schedulers.warm_machines import may_take_warm_machines
from nodetide.core.state import State
from nodetide.model.api.head_views import Holding, MachineView, Planned, Progress, Recall
from nodetide.model.hostlist import in_order
from nodetide.model.names import node_of, pool_of
from nodetide.model.records import rows
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.nodes import Node
from nodetide.model.records.requests import Request

# A scheduler that does not say what it holds is told of a loss for this long, unless it returns the machine.
_TOLD_OF_A_LOSS_FOR = timedelta(days=1)
_NEVER_CREATED = ("capacity", "quota", "limit")


def ask(context: Context, cluster: str, document: object, dry_run: bool) -> Progress:
    """Does at once what the same event does from its queue, so a sender may use both."""
    now = context.runtime.now()
    event = scale_up_in(document, cluster, now)
    executor, fact = Executor(context, cluster), asked_by(event.id, event.time, event.data)
    if dry_run:
        state = executor.records.state(request=fact.request)
        outcome = decide(state, fact, now)
        request, ledger = outcome.request or state.request, outcome.ledger or state.ledger
    else:
        executor.tell(replace(fact, nodes=_warm_nodes(executor.records, fact)))
        request, ledger = executor.records.request(fact.request), executor.records.state().ledger
        executor.hand_over(fact.request)
    assert request is not None
    return _progress(request, plan=list(_plan(request, ledger)))


def progress_of(records: ClusterRecords, ids: Sequence[str]) -> Iterator[Progress]:
    """Leaves out the requests that are not known."""
    spec = records.cluster().spec
    requests = list(filter(None, (records.request(rows.request_key(each)) for each in dict.fromkeys(ids))))
    names = {request.key: request.starting | request.ready | request.dropped for request in requests}
    sound, state = polled_nodes(records, set[str]().union(*names.values()))
    for request in requests:
        views: dict[str, MachineView | None] = {}
        for name in names[request.key]:
            if name in sound and sound[name].request == request.key:
                views[name] = sound[name].view
            elif (node := state.nodes.get(name)) and node.last_request == request.key:
                machine = node.machine
                views[name] = machine_view(spec, machine) if machine else _trace_of(node, spec.full_name(name), request)
        yield _progress(request, machines=list(filter(None, map(views.get, in_order(views)))))


def borrow(context: Context, cluster: str, vms: Sequence[str]) -> None:
    executor = Executor(context, cluster)
    executor.tell_in_batches(Borrowed(nodes=list(map(node_of, vms)), vms=frozenset(vms)))


def recalls(records: ClusterRecords, holdings: Sequence[Holding]) -> list[Recall]:
    """Of the scheduler's holdings or, if it names none, of all that is lent: what it should return."""
    held, pools = defaultdict(set), records.state().known_pools
    for holding in holdings:
        if pool_of(records.name, holding.node) in pools:
            held[holding.node].add(holding.vm)
    sound, state = polled_nodes(records, held if holdings else None)
    ready = {name: each.view.vm for name, each in sound.items() if each.view.phase == "ready"}
    doubtful = {name for name, vms in held.items() if name not in ready or vms - {None, ready[name]}}
    state, now = records.state(doubtful) if holdings else state, records.context.runtime.now()
    found = [
        _recall(state, name, held.get(name), now) for name in in_order((doubtful | {*state.nodes}) - state.quarantined)
    ]
    recalled = [recall for recall in found if recall]
    unaccounted = [recall.node for recall in recalled if recall.is_lost and not _is_on_record(state, recall)]
    spared = _maybe_on_orphans(records, state, {name: held.get(name, set()) for name in unaccounted})
    return [recall for recall in recalled if recall.node not in spared]


def _warm_nodes(records: ClusterRecords, fact: Asked) -> list[str]:
    spec = records.cluster().spec
    pool = spec.pools.get(fact.pool or "")
    if not (spec.head_borrows and pool and pool.highest_min and may_take_warm_machines(fact)):
        return []
    # A machine that is on loan counts as busy.
    idle = (name for name in current_index(records).having("idle") if pool_of(spec.name, name) == fact.pool)
    return in_order(idle)[:MAX_NODES_PER_FACT]


def _maybe_on_orphans(records: ClusterRecords, state: State, held: dict[str, set[str | None]]) -> set[str]:
    """After the table was lost or restored, a machine that no record knows may well be running jobs."""
    if not held:
        return set()
    # Lists may miss a VM, so those of the last sweeps count too.
    noted, now = records.orphans(), records.context.runtime.now()
    listed = [*noted.vms, *recent_orphans(noted, now)]
    orphans = {vm: node_of(vm) if pool_of(records.name, node_of(vm)) else None for vm in listed}
    orphans |= {orphan.vm: orphan.node for orphan in Orphanage(records.context, records.name).views()}
    # An instance of a scale set does not say which node it is.
    if None in orphans.values() or awaits_adoption(state.ledger, now):
        return set(held)
    named = {name: {vm for vm in vms if vm and node_of(vm) == name} for name, vms in held.items()}
    return {node for vm, node in orphans.items() if node in named and (not named[node] or vm in named[node])}


def _recall(state: State, name: str, held: set[str | None] | None, now: datetime) -> Recall | None:
    spec, node = state.cluster.spec, state.nodes.get(name) or Node(name=name, pool="")
    machine, loss = node.machine, node.unreturned
    # An id that is not of our making tells nothing about which machine is meant.
    vms = {vm for vm in held or () if vm and node_of(vm) == name}
    if machine and not machine.is_starting and (not vms or machine.vm in vms):
        vm, deadline, is_lost, reason = machine.vm, recall_deadline(spec, machine), False, machine.reason
        if deadline is None:
            return None
    else:
        is_recent = loss is not None and now < loss.at + _TOLD_OF_A_LOSS_FOR
        # By its name alone, the scheduler would give up the node's next machine.
        has_successor = machine is not None and (machine.vm in vms or not (machine.is_starting and (loss or vms)))
        if has_successor or (held is None and not is_recent):
            return None
        lost_vm = min(vms, default=loss.vm if loss else node.last_vm)
        last = node.machine_named(lost_vm or "")
        vm, deadline, is_lost, reason = lost_vm or "", last.reclaim_at if last else None, True, node.reason
    left = max(int(((deadline or now) - now).total_seconds()), 0)
    return Recall(
        node=name, host=spec.full_name(name), vm=vm or None, seconds_left=left, is_lost=is_lost, reason=reason
    )


def _is_on_record(state: State, recall: Recall) -> bool:
    node = state.nodes.get(recall.node)
    return node is not None and node.unreturned is not None and node.unreturned.vm == recall.vm


def _progress(request: Request, plan: Sequence[Planned] = (), machines: Sequence[MachineView] = ()) -> Progress:
    return Progress(
        id=request.id,
        state=request.state,
        asked=request.asked,
        ready=request.ready_count,
        reason=request.reason,
        tags=request.terms.tags,
        plan=list(plan),
        machines=list(machines),
    )


def _plan(request: Request, ledger: Ledger) -> Iterator[Planned]:
    for reservation in ledger.grants:
        if reservation.request == request.key:
            offering = reservation.offering.model_dump(include={"size", "zone", "priority", "slots"})
            yield Planned(count=len(reservation.nodes), **offering)


def _trace_of(node: Node, host: str, request: Request) -> MachineView | None:
    """A machine that has come and gone. A mere attempt that Azure had no capacity for is nothing to its asker."""
    never_came = node.search or (node.reason and node.reason.kind in _NEVER_CREATED and not node.last_ready_at)
    was_replaced = request.terms.mixed and not any(node.name in part.nodes for part in request.portions)
    if never_came or was_replaced:
        return None
    return MachineView(
        node=node.name,
        host=host,
        vm=node.last_vm or "",
        pool=node.pool,
        size="",
        slots=0,
        phase="gone",
        lent=False,
        address=None,
        asked_at=request.asked_at,
        planned_at=request.created_at,
        reason=node.reason,
    )
