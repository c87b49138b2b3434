"""The options of a report about the past."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from nodetide.cli.options import moment
from nodetide.model.errors import BadInput

Since = Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 7d for so long ago, or 2027-01-31 in UTC.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. By default, now.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


def period(since: str | None, until: str | None, usual_days: int, as_csv: bool, as_json: bool) -> dict[str, str | None]:
    if as_csv and as_json:
        raise BadInput("Give --csv or --json, not both.")
    now = datetime.now(UTC)
    end = now if until is None else moment("--until", until, now)
    start = max(end, _LONG_AGO) - timedelta(days=usual_days) if since is None else moment("--since", since, now)
    return {"since": start.isoformat(), "until": None if until is None else end.isoformat()}
