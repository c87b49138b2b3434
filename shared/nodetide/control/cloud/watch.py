"""Lists a cluster's VMs every ten seconds, so that one which vanishes is missed before the timer's next reconcile."""

from math import ceil

from nodetide.control.cloud.observe import VMS_PER_PAGE, by_group, in_service, vms_by_node
from nodetide.control.cloud.vm_spec import set_of
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.index import stored_index
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE
from nodetide.model.records import rows
from nodetide.model.records.scale_sets import ScaleSet

_DELAYS = (10, 20, 30, 40, 50)
# Five looks of 30 pages take half of the 300 lists a minute that Compute allows a subscription.
_PAGES_FOR_ALL_CLUSTERS = 30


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
    occupied = set[str]().union(*(pool.occupied for pool in state.ledger.pools.values()))
    expected = in_service(index := stored_index(records)) & occupied
    groups = by_group(state, index, expected)
    if not expected or max(ceil(len(occupied) / VMS_PER_PAGE), len(groups)) > pages:
        return False
    lists = {group: executor.calls.vms_in(group) for group in sorted(groups)}
    if None in lists.values():
        return False
    instances = [vm for vms in lists.values() for vm in vms or [] if set_of(records.name, vm.scale_set or "")]
    sets = {found.name: found for found in (records.scan(rows.SCALE_SETS, ScaleSet) if instances else [])}
    expected -= {node for node, vm in vms_by_node(lists, sets.values()) if vm.status != "deleting"}
    # Those that a restore adopted have no set's record to name their nodes.
    return len(expected) > sum(vm.scale_set not in sets and vm.status != "deleting" for vm in instances)
