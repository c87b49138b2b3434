"""`history` and `audit`."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Annotated

import typer

from nodetide.cli.output import AnyCluster, AsJson, in_brief, print_csv, print_json, print_table
from nodetide.cli.reports.period import AsCsv, Since, Until, period
from nodetide.head.client import Client
from nodetide.model.api.reports import HistoryEntry
from nodetide.model.config.values import duration_text
from nodetide.model.hostlist import fold
from nodetide.model.names import checked_name
from nodetide.model.records.summary import PHASES


def history(
    cluster: AnyCluster = None,
    since: Since = None,
    until: Until = None,
    pool: Annotated[str | None, typer.Option(help="Only this pool's.")] = None,
    nodes: Annotated[str | None, typer.Option(metavar="HOSTLIST", help="Only these nodes'.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """List the machines of a period, by default a day, and how each ended."""
    client, filters = Client(), period(since, until, 1, as_csv, as_json)
    clusters = [cluster] if cluster is not None else _clusters_with_a_past(client, filters)
    found = [
        each for name in clusters for each in client.history(name, pool=pool, nodes=nodes, failed=failed, **filters)
    ]
    if as_json:
        return print_json(found)
    if as_csv:
        plain = ["cluster", "node", "vm", "pool", "size", "priority", "zone", "state"]
        headers = [
            *plain,
            "planned_at",
            "ready_at",
            "gone_at",
            *(f"{each}_seconds" for each in PHASES),
            "code",
            "message",
        ]
        return print_csv(headers, [[*(getattr(each, key) for key in plain), *_facts(each)] for each in found])
    alike = defaultdict(list)
    for each in found:
        outcome = in_brief(each.reason) or ("released" if each.gone_at else each.state)
        alike[f"{each.planned_at:%F %R}", each.cluster, each.size, each.priority, outcome].append(each)
    rows = [
        (planned, fold(each.node for each in machines), size, priority, *_mean_times(machines), outcome)
        for (planned, _, size, priority, outcome), machines in alike.items()
    ]
    headers = ["PLANNED (UTC)", "NODES", "SIZE", "PRIORITY", *map(str.upper, PHASES), "OUTCOME"]
    print_table(headers, rows, "No such machine existed in that time.")


def audit(
    cluster: AnyCluster = None,
    since: Since = None,
    until: Until = None,
    who: Annotated[str | None, typer.Option(help="Only this caller's.")] = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """List who changed what and when, by default for a week."""
    found = Client().audit(
        cluster=cluster and checked_name(cluster), who=who, **period(since, until, 7, as_csv, as_json)
    )
    if as_json:
        return print_json(found)
    if as_csv:
        rows = [(_iso(e.time), e.who, e.who_id, e.cluster, e.action, e.detail, e.status) for e in found]
        return print_csv(["time", "who", "who_id", "cluster", "action", "detail", "status"], rows)
    lines = [(f"{e.time:%F %T}", e.who, e.cluster, e.action, _outcome(e.status), e.detail[:200]) for e in found]
    print_table(
        ["TIME (UTC)", "WHO", "CLUSTER", "ACTION", "OUTCOME", "DETAIL"], lines, "Nothing was changed in that time."
    )


def _clusters_with_a_past(client: Client, times: dict[str, str | None]) -> list[str]:
    metered = {line.cluster for line in client.cost(None, by="cluster", **times).lines}
    return sorted(metered | {each.name for each in client.clusters()})


def _facts(each: HistoryEntry) -> list[object]:
    times = map(_iso, (each.planned_at, each.ready_at, each.gone_at))
    cause = (each.reason.code, each.reason.message) if each.reason else (None, None)
    return [*times, *(each.seconds[phase] for phase in PHASES), *cause]


def _mean_times(machines: list[HistoryEntry]) -> list[str]:
    means = (sum(each.seconds[phase] for each in machines) / len(machines) for phase in PHASES)
    return [duration_text(timedelta(seconds=round(seconds))) for seconds in means]


def _outcome(status: int | None) -> str:
    if status is None or status >= 500:
        return "unknown"
    return "done" if status < 300 else "denied" if status == 403 else f"refused ({status})"


def _iso(time: datetime | None) -> str | None:
    return f"{time:%FT%TZ}" if time else None
