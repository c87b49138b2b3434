"""The one reading of every node's row. It repairs what is kept beside them, counts usage, and clears things away."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from nodetide.control.admin.clusters import count_new_prices
from nodetide.control.admin.orphans import adopt_after_restore
from nodetide.control.cloud.garbage import sweep
from nodetide.control.cloud.observe import Observed
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.hosts import StoredHosts
from nodetide.control.engine.index import Worklist, stored_index
from nodetide.control.engine.ledger_check import correct_ledger
from nodetide.control.engine.retention import remove_if_empty, remove_old_requests, remove_spent_nodes
from nodetide.control.jobs.budgets import enforce_budgets
from nodetide.control.reports.history import archive
from nodetide.control.reports.summary import keep_summary
from nodetide.core import facts
from nodetide.model.errors import OperationFailed
from nodetide.model.records.hosts import hosts_of
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import Request

log = logging.getLogger(__name__)

_LONGEST_WAIT_FOR_SUMMARY = timedelta(minutes=10)
_REQUESTS_PRUNED_EVERY = timedelta(hours=1)


class FullScan:
    def __init__(self, executor: Executor, worklist: Worklist, running: Sequence[Request]) -> None:
        """Reads the rows, and gives the reconcile every node that is alive and that no other has."""
        self._executor, self._worklist = executor, worklist
        records = executor.records
        hosts, self._read_at = StoredHosts(records), executor.context.runtime.now()
        state = records.whole_state()
        correct_ledger(records, state, {request.key for request in running})
        worklist.file_scan(state, self._read_at)
        if records.unreadable or state.ledger.unreadable:
            executor.tell(facts.RowsRead(unreadable=records.unreadable, is_scan=True))
        hosts.repair(hosts_of(state.nodes.values()))
        revision, state = state.ledger.revision, replace(state, ledger=records.state().ledger)
        metered_until = keep_summary(executor.context, state, self._read_at)
        self._metered_until = metered_until or self._read_at - _LONGEST_WAIT_FOR_SUMMARY
        remove_spent_nodes(records, state.nodes.values(), self._read_at)
        alive = [node.name for node in state.nodes.values() if node.machines or node.search or node.awaits_successor]
        worklist.nodes |= worklist.free_among(alive)
        count_new_prices(executor, alive, revision)
        try:
            enforce_budgets(executor, is_scan=True)
        except OperationFailed as error:
            # Scaling must go on.
            log.warning("The budgets of %s could not be counted: %s", records.name, error)

    def clean_up(self, seen: Observed) -> bool:
        """Returns whether that removed the cluster."""
        executor, records = self._executor, self._executor.records
        self._archive_gone()
        # What the cluster file wants may have changed meanwhile.
        records.forget_shared()
        is_clean = sweep(executor, seen.lists)
        if records.state().ledger.adopting_since and not executor.calls.lacks_a_list:
            adopt_after_restore(executor, self._read_at)
        pruned_at = stored_index(records).requests_pruned_at
        if pruned_at is None or self._read_at >= pruned_at + _REQUESTS_PRUNED_EVERY:
            remove_old_requests(records, self._read_at)
            self._worklist.change(lambda index: index.model_copy(update={"requests_pruned_at": self._read_at}))
        return records.cluster().deleting and is_clean and remove_if_empty(records)

    def _archive_gone(self) -> None:
        """A machine stays in its row until its last seconds are counted."""
        executor = self._executor
        machines = (machine for node in executor.records.last_seen(self._worklist.nodes) for machine in node.machines)
        gone = [m for m in machines if m.state is MachineState.GONE and m.timeline[m.state] <= self._metered_until]
        archive(executor.context, executor.records.name, gone)
        vms = frozenset(machine.vm for machine in gone)
        executor.tell_in_batches(facts.Archived(nodes=[*{machine.node for machine in gone}], vms=vms))
