"""Each scan leaves a summary, with the node time since the last. One ETag sees that none is counted twice."""

import logging
from contextlib import suppress
from datetime import datetime

from nodetide.control.context import Context
from nodetide.control.engine.index import stored_index
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.control.reports.gauges import note_summary
from nodetide.core.reports.summary import brought_up_to_date, summarise
from nodetide.core.reports.usage import HOUR, floor
from nodetide.core.state import State
from nodetide.model.errors import OperationFailed
from nodetide.model.records import rows
from nodetide.model.records.index import NodeIndex
from nodetide.model.records.summary import Hour, Summary

log = logging.getLogger(__name__)

_MOST_COUNTED_AFRESH, _MOST_ROWS_READ = 200, 500


def last_summary(context: Context, cluster: str) -> Summary | None:
    row = _row_of(context, cluster)
    return row.open_if_sound(Summary) if row else None


def keep_summary(context: Context, state: State, read_at: datetime) -> datetime | None:
    """The state holds all nodes, as read from `read_at` on. Returns how far their time is metered, if that is known."""
    name = state.cluster.spec.name
    try:
        row = _row_of(context, name)
        before = row.open_if_sound(Summary) if row else None
        if before and before.taken_at > read_at:
            return before.metered_until
        summary, ended = summarise(state, before, read_at)
        put = [rows.Row(_hour_key(name, hour.start), hour.model_dump_json()) for hour in ended]
        if put and not before:
            # Without the last summary, the machines were metered from their start.
            stored = {each.key for each in context.history.between(rows.METERS, put[0].key, put[-1].key)}
            put = [each for each in put if each.key not in stored]
        own = rows.Row(rows.SUMMARY + name, summary.model_dump_json(), etag=row.etag if row else None)
        context.history.commit(rows.METERS, [own, *put])
    except Conflict:
        return None
    except OperationFailed as error:
        # Scaling must go on. The next summary counts this time too.
        log.warning("No summary of %s could be kept: %s", name, error)
        return None
    return summary.metered_until


def current_summary(records: ClusterRecords, afresh: bool = True) -> Summary:
    """Unless it is counted `afresh`, no node's row is read once the cluster has had a scan."""
    state, summary = records.state(), last_summary(records.context, records.name)
    if summary is None or summary.uid != state.cluster.uid:
        return summarise(records.whole_state(), None, records.context.runtime.now())[0]
    if afresh and (fresh := counted_afresh(records, summary)):
        # The last scan's time stays, since it tells whether reconciles still run.
        return fresh[0].model_copy(update={"taken_at": summary.taken_at})
    return brought_up_to_date(summary, state, stored_index(records))


def counted_afresh(records: ClusterRecords, last: Summary) -> tuple[Summary, list[Hour]] | None:
    """As a scan would now, but without storing it. None unless the nodes are so few that reading them is quick."""
    with suppress(rows.UnreadableRow):
        if records.state().ledger.nodes <= _MOST_COUNTED_AFRESH and last.rows <= _MOST_ROWS_READ:
            return summarise(records.whole_state(), last, records.context.runtime.now())
    return None


def note_counts(records: ClusterRecords, index: NodeIndex) -> None:
    state = records.state()
    with suppress(OperationFailed):
        if summary := last_summary(records.context, records.name):
            note_summary(records.name, list(state.cluster.spec.pools), brought_up_to_date(summary, state, index))


def metered_clusters(context: Context) -> list[str]:
    """Deleted ones too."""
    return [key.removeprefix(rows.SUMMARY) for key in context.history.keys(rows.METERS, rows.SUMMARY)]


def hours_of(context: Context, cluster: str, summary: Summary, since: datetime, until: datetime) -> list[Hour]:
    """The summary was read first, so an hour that has ended since then is neither missed nor counted twice."""
    found = context.history.between(rows.METERS, _hour_key(cluster, floor(since, HOUR)), _hour_key(cluster, until))
    return [*(hour for hour in rows.sound_records(found, Hour) if hour.start < summary.hour.start), summary.hour]


def _row_of(context: Context, cluster: str) -> rows.Row | None:
    return context.history.read(rows.METERS, [rows.SUMMARY + cluster]).get(rows.SUMMARY + cluster)


def _hour_key(cluster: str, start: datetime) -> str:
    return f"{rows.USAGE}{cluster}|{rows.time_key(start)}"
