"""Between two full reconciles, lists a cluster's VMs every ten seconds, so that one which vanishes is soon missed."""

from math import ceil

from nodetide.control.cloud.garbage import KnownSets
from nodetide.control.cloud.vm_spec import groups_of, set_of
from nodetide.control.engine.executor import Executor
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE, node_of

_DELAYS = (10, 20, 30, 40, 50)
# Five looks of 30 pages take half of the 300 lists a minute that Compute allows a subscription.
_PAGES_FOR_ALL_CLUSTERS, _VMS_PER_PAGE = 30, 100


def pages_for_each(clusters: int) -> int:
    return _PAGES_FOR_ALL_CLUSTERS // max(clusters, 1)


def arrange_watch(executor: Executor, pages: int) -> None:
    if executor.records.state().ledger.held.cores:
        for delay in _DELAYS:
            message = WorkMessage(cluster=executor.records.name, watch=pages)
            executor.context.queues.send(WORK_QUEUE, message.model_dump_json(), delay=delay)


def misses_a_vm(executor: Executor, pages: int) -> bool:
    """Reads no node's row."""
    records, state = executor.records, executor.records.state()
    expected = set[str]().union(*(pool.occupied for pool in state.ledger.pools.values()))
    groups = groups_of(state.cluster.spec)
    if not expected or max(ceil(len(expected) / _VMS_PER_PAGE), len(groups)) > pages:
        return False
    # A machine that is starting may have no VM yet.
    expected = expected.difference(*(request.starting for request in records.running_requests()))
    lists = [executor.calls.vms_in(group) for group in sorted(groups)]
    if None in lists:
        return False
    vms = [vm for listed in lists for vm in listed or [] if vm.status != "deleting"]
    # By name, or a VM that has lost its tags would start a full reconcile each time.
    expected -= {node_of(vm.name) for vm in vms} | state.ledger.quarantined
    instances = [vm for vm in vms if vm.scale_set and set_of(records.name, vm.scale_set)]
    if not (expected and instances):
        return bool(expected)
    known = KnownSets(records)
    machines = known.machines()
    expected -= {node_of(machines[vm.name]) for vm in instances if vm.name in machines}
    # Those that a restore adopted have no set's record to name their nodes.
    return len(expected) > sum(vm.scale_set not in known.living for vm in instances)
