"""Removing rows that have served their purpose."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict, in_transactions, remove_all
from nodetide.model.messages.events import MAX_CLOCK_LEAD, MAX_EVENT_AGE
from nodetide.model.records import rows
from nodetide.model.records.cluster import Canary
from nodetide.model.records.nodes import Node
from nodetide.model.records.requests import Request

# Once every event that a row guards against would be refused for its age, the row can go.
_KEEP_FOR = MAX_EVENT_AGE + MAX_CLOCK_LEAD + timedelta(minutes=5)


def remove_old_requests(records: ClusterRecords, now: datetime) -> None:
    """A week has many, so each hour takes those whose keys start with one of the sixteen digits."""
    found = records.context.store.scan(records.name, f"{rows.FINISHED}{int(now.timestamp() // 3600) % 16:x}")
    old = [row for row in found if (request := row.open_if_sound(Request)) and request.created_at < now - _KEEP_FOR]
    with suppress(Conflict):
        remove_all(records.context.store, records.name, old)


def remove_spent_nodes(records: ClusterRecords, nodes: Iterable[Node], now: datetime) -> None:
    keys = [rows.node_key(node.name) for node in nodes if _is_spent(node, now - _KEEP_FOR)]
    # A row that has just changed is in use again. The others go next time.
    with suppress(Conflict):
        for batch in in_transactions(keys):
            records.write({}, batch)


def remove_if_empty(records: ClusterRecords) -> bool:
    """Remove a cluster that is being deleted, once nothing of it is left in Azure."""

    def attempt() -> bool:
        records.forget()
        state = records.whole_state()
        in_use = bool(records.running_requests() or records.context.store.keys(records.name, rows.SCALE_SETS))
        in_use |= any(node.machines for node in state.nodes.values())
        if in_use or records.unreadable or not state.cluster.deleting:
            return False
        store = records.context.store
        # The cluster's own row goes last, so that a crash leaves a cluster whose next reconcile carries on.
        own = (rows.CLUSTER, rows.LEDGER, rows.CANARY)
        others = [row for row in store.scan(records.name, "") if row.key not in own]
        remove_all(store, records.name, others)
        records.get(rows.CANARY, Canary)
        records.write({}, own)
        return True

    return records.retrying(attempt)


def _is_spent(node: Node, cutoff: datetime) -> bool:
    is_recent = any(time and time >= cutoff for time in (node.as_of, node.busy_as_of))
    return not (node.machines or node.wanted or node.lost or is_recent)
