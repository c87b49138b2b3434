"""One pass of a large cluster at a time, among all workers, with a rest after each.

Such a pass reads every node's row. Side by side, or end to end, passes would take the time that agents' calls need.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.core.state import State
from nodetide.model.records import rows
from nodetide.model.records.cluster import NextReconcile

# From here on, a pass takes several pages of rows and of VMs.
LARGE = 500
# For a worker that dies in its turn.
_LEASE, _LEASE_PER_MACHINE = timedelta(seconds=20), timedelta(milliseconds=15)
_LONGEST_REST = timedelta(seconds=20)


def machines_in(state: State) -> int:
    """Those that are leaving are reckoned from their cores."""
    ledger, fewest_cores = state.ledger, min(size.vcpus for size in state.cluster.sizes.values())
    return sum(len(pool.occupied) for pool in ledger.pools.values()) + ledger.leaving.cores // fewest_cores


@contextmanager
def turn_among_workers(executor: Executor, is_full: bool) -> Iterator[bool]:
    """Whether the pass may run now."""
    records, now = executor.records, executor.context.runtime.now
    machines = machines_in(records.state())
    if machines < LARGE:
        yield True
        return
    taken, began_at = records.get(rows.TURN, NextReconcile), now()
    is_taken = taken is not None and began_at < taken.due_at
    # A quiet cluster has only its reconciliations, which need not pay for a turn.
    if is_full and not (is_taken or records.state().ledger.leaving.cores or records.running_requests()):
        yield True
        return
    own = NextReconcile(due_at=began_at + _LEASE + machines * _LEASE_PER_MACHINE)
    if is_taken or not _write(records, own):
        yield False
        return
    try:
        yield True
    finally:
        if records.get(rows.TURN, NextReconcile) == own:
            rest = timedelta() if executor.launcher.awaits_tokens else min(now() - began_at, _LONGEST_REST)
            _write(records, NextReconcile(due_at=now() + rest))


def _write(records: ClusterRecords, turn: NextReconcile) -> bool:
    with suppress(Conflict):
        records.write({rows.TURN: turn})
        return True
    records.forget()
    return False
