"""Each pass leaves a census, and with it the node time since the last. One ETag sees that none is counted twice."""

import logging
from datetime import datetime

from nodetide.control.context import Plane
from nodetide.control.ports import Conflict
from nodetide.control.reports.gauges import note_census
from nodetide.core.reports.summary import take_census
from nodetide.core.reports.usage import HOUR, floor
from nodetide.core.state import State
from nodetide.model.errors import OperationFailed
from nodetide.model.records import rows
from nodetide.model.records.summary import Census, Hour

log = logging.getLogger(__name__)


def last_census(plane: Plane, cluster: str) -> Census | None:
    row = _row_of(plane, cluster)
    return row.open(Census) if row else None


def keep_census(plane: Plane, state: State, read_at: datetime) -> datetime | None:
    """The state holds all nodes, as read from `read_at` on. Returns how far their time is metered, if that is known."""
    name = state.cluster.spec.name
    try:
        row = _row_of(plane, name)
        before = row.open(Census) if row else None
        if before and before.taken_at > read_at:
            return before.metered_until
        census, ended = take_census(state, before, read_at)
        put = [rows.Row(_hour_key(name, hour.start), hour.model_dump_json()) for hour in ended]
        own = rows.Row(rows.CENSUS + name, census.model_dump_json(), etag=row.etag if row else None)
        plane.history.commit(rows.METERS, [own, *put])
    except Conflict:
        return None
    except OperationFailed as error:
        # Scaling must go on. The next census counts this time too.
        log.warning("No census of %s could be kept: %s", name, error)
        return None
    note_census(name, list(state.cluster.spec.pools), census)
    return census.metered_until


def metered_clusters(plane: Plane) -> list[str]:
    """Deleted ones too."""
    return [key.removeprefix(rows.CENSUS) for key in plane.history.keys(rows.METERS, rows.CENSUS)]


def hours_of(plane: Plane, cluster: str, census: Census, since: datetime, until: datetime) -> list[Hour]:
    """The census was read first, so an hour that has ended since then is neither missed nor counted twice."""
    found = plane.history.between(rows.METERS, _hour_key(cluster, floor(since, HOUR)), _hour_key(cluster, until))
    return [*(hour for hour in (row.open(Hour) for row in found) if hour.start < census.hour.start), census.hour]


def _row_of(plane: Plane, cluster: str) -> rows.Row | None:
    return plane.history.read(rows.METERS, [rows.CENSUS + cluster]).get(rows.CENSUS + cluster)


def _hour_key(cluster: str, start: datetime) -> str:
    return f"{rows.USAGE}{cluster}|{rows.time_key(start)}"
