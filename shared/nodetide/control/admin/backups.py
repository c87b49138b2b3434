"""Reads the tables out, and puts back what they have lost.

A restore overwrites no row, since whatever the tables still hold is newer than the backup. Nor does it bring node rows
back: one that says `booting` or `idle` may be about a VM that is busy by now. It adopts the VMs that Azure lists.
"""

from collections.abc import Sequence
from itertools import groupby

from nodetide.control.admin.orphans import Orphanage
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.ledger_check import audit
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Store, in_transactions, remove_all
from nodetide.control.reports.history import add_missing
from nodetide.control.reports.pruning import is_unfiled, walk_again
from nodetide.core import facts, reasons
from nodetide.core.facts import Paused
from nodetide.core.recovery.restore import end_as_lost
from nodetide.model.errors import BadInput
from nodetide.model.keys import derive_key
from nodetide.model.records import rows
from nodetide.model.records.backups import Origin, Restored, SavedRow, Table
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.ledger import Ledger
from nodetide.model.records.nodes import Node
from nodetide.model.records.requests import Request
from nodetide.model.records.rows import RecordT, Row

_ROWS_PER_PAGE = 500
_STAGED = (rows.CLUSTER, rows.LEDGER, rows.FILES, rows.NODES)


def origin_of(context: Context) -> Origin:
    mark = derive_key(context.secret, "backup")[:12]
    return Origin(deployment=context.deployment, secret_mark=mark, taken_at=context.runtime.now())


def rows_after(context: Context, table: Table, partition: str, key: str) -> list[SavedRow]:
    return [
        SavedRow(table=table, partition=name, key=row.key, format=row.format, body=row.body)
        for name, row in _store(context, table).page((partition, key), _ROWS_PER_PAGE)
    ]


def take_rows(context: Context, saved: Sequence[SavedRow]) -> int:
    """Returns how many the tables lacked. What makes up a cluster only waits here for `finish_restore`."""
    if any(each.format > rows.FORMAT for each in saved):
        raise BadInput("The backup was made by a newer nodetide. Run `nodetide deploy` with that one first.")
    added = 0
    for (table, partition), group in groupby(saved, lambda each: (each.table, each.partition)):
        some = list({each.key: each for each in group}.values())
        if table == "history":
            history = [each.row() for each in some if each.key != rows.PRUNING]
            added += _add(context.history, partition, history)
            if any(map(is_unfiled, history)):
                walk_again(context)
        else:
            _stage(context, partition, [each.row(rows.STAGED) for each in some if each.key.startswith(_STAGED)])
            added += _add(context.store, partition, _requests_among(context, partition, some))
    return added


def finish_restore(context: Context, name: str) -> Restored:
    """Can be run again. Until it ends no machine starts, since one might take the name of a VM yet to be adopted."""
    executor = Executor(context, name)
    records = executor.records
    staged = {row.key.removeprefix(rows.STAGED): row for row in context.store.scan(name, rows.STAGED)}
    nodes = [_opened(row, Node) for key, row in staged.items() if key.startswith(rows.NODES)]
    pause = _opened(staged[rows.LEDGER], Ledger).pause if rows.LEDGER in staged else None
    records.retrying(lambda: _bring_back(records, staged))
    was_lost = records.state().ledger.pause == reasons.RESTORING
    executor.tell(facts.Restored())
    remembered = {machine.name_in_azure: machine for node in nodes for machine in node.machines}
    settled = Orphanage(context, name, remembered).adopt_all()
    audit(records)
    if was_lost:
        executor.tell(Paused(reason=None if pause == reasons.RESTORING else pause))
    remove_all(context.store, name, list(staged.values()))
    executor.finish(reconcile_in=0)
    awaits_idle = bool(settled.done) and records.cluster().spec.idles_out
    return Restored(
        cluster=name, was_lost=was_lost, adopted=settled.done, left=settled.refused, awaits_idle=awaits_idle
    )


def _store(context: Context, table: Table) -> Store:
    return context.store if table == "records" else context.history


def _add(store: Store, partition: str, new: Sequence[Row]) -> int:
    """A backup's rows are neighbours, so one read tells which of them are there."""
    keys = sorted(row.key for row in new)
    present = {row.key for row in store.between(partition, keys[0], keys[-1])} if keys else set()
    return add_missing(store, partition, [row for row in new if row.key not in present])


def _stage(context: Context, cluster: str, new: Sequence[Row]) -> None:
    """Over what an unfinished restore has left."""
    for batch in in_transactions(new):
        before = context.store.read(cluster, [row.key for row in batch])
        etags = {key: row.etag for key, row in before.items()}
        context.store.commit(cluster, [Row(row.key, row.body, row.format, etags.get(row.key)) for row in batch])


def _requests_among(context: Context, cluster: str, saved: Sequence[SavedRow]) -> list[Row]:
    """They keep an old event from counting twice. One that was running comes back as ended."""
    found = {each.key: each.row() for each in saved if each.key.startswith(rows.FINISHED)}
    for each in saved:
        if each.key.startswith(rows.RUNNING) and not context.store.read(cluster, [each.key]):
            request = _opened(each.row(), Request)
            end_as_lost(request, context.runtime.now())
            found.setdefault(rows.FINISHED + request.key, Row(rows.FINISHED + request.key, request.model_dump_json()))
    for row in found.values():
        _opened(row, Request)
    return list(found.values())


def _bring_back(records: ClusterRecords, staged: dict[str, Row]) -> None:
    if records.get(rows.CLUSTER, Cluster) or rows.CLUSTER not in staged:
        return
    cluster = _opened(staged[rows.CLUSTER], Cluster)
    if cluster.spec.name != records.name:
        raise BadInput(f"The backup is damaged: the rows of {records.name} describe {cluster.spec.name}.")
    if files := staged.get(rows.FILES):
        add_missing(records.context.store, records.name, [Row(rows.FILES, files.body, files.format)])
    ledger = records.get(rows.LEDGER, Ledger) or Ledger(canary=records.canary().etag)
    records.write(
        {
            # A deletion that was under way would take the adopted VMs with it.
            rows.CLUSTER: cluster.model_copy(update={"deleting": False}),
            rows.LEDGER: ledger.model_copy(update={"revision": cluster.revision, "pause": reasons.RESTORING}),
        }
    )


def _opened(row: Row, shape: type[RecordT]) -> RecordT:
    try:
        return row.open(shape)
    except rows.UnreadableRow:
        raise BadInput(f"The backup is damaged: its row {row.key.removeprefix(rows.STAGED)} cannot be read.") from None
