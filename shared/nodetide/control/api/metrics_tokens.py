"""The token of a scraper, which cannot sign in. It does not expire, and opens only /metrics."""

from contextlib import suppress

from nodetide.control.context import Context
from nodetide.control.ports import Conflict, put_one
from nodetide.control.triggers.agents import Unauthorised, same_secret
from nodetide.model.api.callers import Caller
from nodetide.model.keys import derive_key
from nodetide.model.names import is_name
from nodetide.model.records import rows
from nodetide.model.records.history import MetricsTokenRecord

PREFIX = "metrics."


def token_for(context: Context, cluster: str | None) -> str:
    """For all clusters, or for one."""
    row = _row_of(context, cluster)
    nonce = (row.open(MetricsTokenRecord) if row.etag else MetricsTokenRecord()).nonce
    return f"{PREFIX}{cluster or ''}.{derive_key(context.secret, 'metrics', cluster or '', nonce)}"


def rotate_token(context: Context, cluster: str | None) -> None:
    record = MetricsTokenRecord(nonce=context.runtime.unique_id())
    # After a conflict, another call has just done the same.
    with suppress(Conflict):
        put_one(context.history, rows.NO_CLUSTER, _row_of(context, cluster), record)


def scraper_of(context: Context, token: str) -> Caller:
    cluster = token.removeprefix(PREFIX).partition(".")[0]
    if (cluster and not is_name(cluster)) or not same_secret(token, token_for(context, cluster or None)):
        raise Unauthorised
    return Caller(id="metrics-token", name="the metrics token", roles=[f"viewer:{cluster}" if cluster else "viewer"])


def _row_of(context: Context, cluster: str | None) -> rows.Row:
    key = f"{rows.METRICS_TOKENS}{cluster or '_all'}"
    return context.history.read(rows.NO_CLUSTER, [key]).get(key) or rows.Row(key, "")
