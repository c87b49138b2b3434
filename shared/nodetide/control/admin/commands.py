"""An operator's commands. Each is committed before it is answered, and a reconcile does the rest."""

from collections.abc import Callable

from nodetide.control.admin.clusters import Refused
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from nodetide.core import reasons
from nodetide.core.capacity.admission import is_over_a_limit
from nodetide.core.capacity.back_off import pool_obstacle
from nodetide.core.facts import Asked, Cancelled, Fact, Kept, Paused, Released, Replaced, Reset
from nodetide.core.machines.release import can_be_kept, is_kept
from nodetide.core.requests.admin import can_be_replaced
from nodetide.core.state import State
from nodetide.model.api.views import Down, Keep, Replace, Up
from nodetide.model.errors import BadInput, NotFound
from nodetide.model.hostlist import fold
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.records.nodes import Node
from nodetide.model.records.requests import Request
from nodetide.model.records.rows import request_key


def up(context: Context, cluster: str, command: Up) -> Request:
    executor = Executor(context, cluster)
    _check_pool(executor.records, command.pool, BadInput)
    fact = Asked(
        id=command.id,
        at=context.runtime.now(),
        origin="admin",
        pool=command.pool,
        count=command.count,
        all_or_nothing=command.all_or_nothing,
    )
    executor.tell(fact)
    request = request_of(executor.records, command.id)
    executor.hand_over(request.key)
    return request


def down(context: Context, cluster: str, command: Down) -> ClusterRecords:
    executor = Executor(context, cluster)
    _check_names(executor.records, command.nodes)
    executor.tell_in_batches(Released(nodes=[*command.nodes], at=None, force=command.force))
    executor.finish(reconcile_in=0)
    return executor.records


def keep(context: Context, cluster: str, command: Keep) -> ClusterRecords:
    executor = Executor(context, cluster)
    state = executor.records.state(command.nodes)
    _check_names(executor.records, command.nodes)
    _check_all(state, command.nodes, can_be_kept, "no VM to keep, and none was kept")
    executor.tell_in_batches(Kept(nodes=[*command.nodes], until=context.runtime.now() + command.duration))
    executor.finish()
    _check_all(executor.records.state(command.nodes), command.nodes, is_kept, "no VM to keep, and any others were kept")
    return executor.records


def replace(context: Context, cluster: str, command: Replace) -> ClusterRecords:
    executor = Executor(context, cluster)
    state = executor.records.state(command.nodes)
    _check_names(executor.records, command.nodes)
    _check_all(state, command.nodes, can_be_replaced, "no ready machine, so none was replaced")
    for pool in sorted({node.pool for node in state.nodes.values()} & state.cluster.spec.pools.keys()):
        entry = pool_obstacle(state, pool, context.runtime.now())
        if entry or is_over_a_limit(state.cluster.spec, state.ledger, pool):
            cause = f"{entry.reason.message} {entry.reason.advice}" if entry else "The cluster is over a limit."
            raise Refused(f"No fresh machine could start in pool {pool}, so none was replaced. {cause}")
    vms = frozenset(node.machine.vm for node in state.nodes.values() if node.machine)
    executor.tell_in_batches(Replaced(nodes=[*command.nodes], vms=vms))
    executor.finish(reconcile_in=0)
    return executor.records


def cancel(context: Context, cluster: str, request_id: str) -> Request:
    executor, fact = Executor(context, cluster), Cancelled(id=request_id)
    executor.tell(fact)
    if not request_of(executor.records, request_id).cancelled:
        raise Refused("The request has ended already. `nodetide down` releases its nodes.")
    executor.advance(fact.request)
    executor.finish(reconcile_in=0)
    return request_of(executor.records, request_id)


def pause(context: Context, cluster: str, by: str, note: str) -> ClusterRecords:
    return _tell(
        Executor(context, cluster),
        Paused(reason=reasons.paused(cluster, by, " ".join(note.split()), context.runtime.now())),
    )


def resume(context: Context, cluster: str) -> ClusterRecords:
    return _tell(Executor(context, cluster), Paused(reason=None))


def reset(context: Context, cluster: str, pool: str) -> ClusterRecords:
    executor = Executor(context, cluster)
    _check_pool(executor.records, pool, NotFound)
    return _tell(executor, Reset(pool=pool))


def request_of(records: ClusterRecords, request_id: str) -> Request:
    request = records.state(request=request_key(request_id)).request
    if request is None:
        raise NotFound(f"Cluster {records.name} has no such request. See `nodetide requests {records.name}`.")
    return request


def _tell(executor: Executor, fact: Fact) -> ClusterRecords:
    executor.tell(fact)
    executor.finish(reconcile_in=0)
    return executor.records


def _check_pool(records: ClusterRecords, pool: str, error: type[BadInput]) -> None:
    spec = records.cluster().spec
    if pool not in spec.pools:
        reason = reasons.unknown_pool(spec, pool)
        raise error(f"{reason.message} {reason.advice}")


def _check_names(records: ClusterRecords, names: set[str]) -> None:
    state, spec = records.state(names), records.cluster().spec
    records.check_readable(names)
    if not names:
        raise BadInput("Name at least one node.")
    if unknown := [name for name in names if name not in state.nodes and not spec.defines(name)]:
        known = ", ".join(f"{spec.name}-{name}-[1-{pool.most_nodes}]" for name, pool in spec.pools.items() if pool.max)
        raise BadInput(f"Cluster {spec.name} has no node {shortened(fold(unknown))}. Its nodes are {known}.")


def _check_all(state: State, names: set[str], holds: Callable[[Node], bool], outcome: str) -> None:
    if lacking := [name for name in names if name not in state.nodes or not holds(state.nodes[name])]:
        raise Refused(f"{shortened(fold(lacking))}: {outcome}. See `nodetide nodes`.")
