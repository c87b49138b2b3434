"""`status` and `watch`."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.text import Text

from nodetide.cli.output import (
    AnyCluster,
    AsJson,
    back_off_table,
    console_on,
    counted,
    money,
    note,
    one_line,
    print_json,
    table_of,
)
from nodetide.head.status_client import ImpatientClient
from nodetide.model.api.status import PoolView, Status
from nodetide.model.config.values import duration_text
from nodetide.model.errors import NotFound, OperationFailed
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.patience import in_background
from nodetide.model.records.summary import CONDITIONS, Condition

_COLOURS: dict[Condition, str] = {
    "waiting": "cyan",
    "booting": "cyan",
    "busy": "green",
    "idle": "yellow",
    "unhealthy": "red",
    "draining": "magenta",
    "kept": "magenta",
    "deleting": "dim",
}
_LONGEST_LIST = 50
# Listing the clusters is the slow part of a look.
_LIST_CLUSTERS_EVERY = 60


def status(cluster: AnyCluster = None, as_json: AsJson = False) -> None:
    """Show what is broken, what each pool is doing, and what it costs."""
    client = ImpatientClient()
    found = _look(client, cluster, _names(client, cluster), afresh=True)
    if as_json:
        return print_json(found[0] if cluster else found)
    console_on(sys.stdout).print(_screen(found)) if found else note("No cluster yet. See `nodetide cluster apply`.")


def watch(
    cluster: AnyCluster = None,
    interval: Annotated[float, typer.Option(min=0.2, max=3600, help="Seconds between looks.")] = 2,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each change.")] = False,
) -> None:
    """Show the status, live, until Ctrl-C."""
    console, looks = console_on(sys.stdout), _looks(ImpatientClient(), cluster, interval)
    with suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not as_json:
            with Live(console=console, screen=True, auto_refresh=False) as live:
                for found, trouble in looks:
                    screen = _screen(found)
                    is_cut = len(console.render_lines(screen)) >= console.height
                    hint = f"{datetime.now(UTC):%T} UTC. Ctrl-C ends." + " More below: see `nodetide status`." * is_cut
                    top = Text(one_line(trouble), "red") if trouble else Text(hint, "yellow" if is_cut else "dim")
                    live.update(Group(top, screen), refresh=True)
        shown: dict[str, object] = {}
        for found, trouble in looks:
            if trouble and trouble != shown.get(""):
                note(trouble)
            shown[""] = trouble
            for each in found:
                if (gist := each.model_dump(exclude={"now", "counted_at", "head_heard_at"})) != shown.get(each.name):
                    shown[each.name] = gist
                    print(each.model_dump_json(ensure_ascii=True)) if as_json else console.print(_screen([each]), "")
                    sys.stdout.flush()


def _names(client: ImpatientClient, cluster: str | None) -> list[str]:
    return [each.name for each in client.clusters()] if cluster is None else [cluster]


def _look(client: ImpatientClient, cluster: str | None, names: list[str], afresh: bool) -> list[Status]:
    found = []
    # Side by side, or their time limits would add up.
    for answer in [in_background(partial(client.status, name, afresh)) for name in names]:
        # One of many may have just been deleted.
        with suppress(*([NotFound] if cluster is None else [])):
            found.append(answer.result())
    return found


def _looks(client: ImpatientClient, cluster: str | None, interval: float) -> Iterator[tuple[list[Status], str | None]]:
    """Once the first has worked, one that fails leaves the last in place, and says why."""
    names, listed_at = _names(client, cluster), time.monotonic()
    found = _look(client, cluster, names, afresh=False)
    yield found, None
    while True:
        time.sleep(interval)
        try:
            if not names or time.monotonic() > listed_at + _LIST_CLUSTERS_EVERY:
                names, listed_at = _names(client, cluster), time.monotonic()
            found, trouble = _look(client, cluster, names, afresh=False), None
        except OperationFailed as error:
            trouble = f"This is out of date. {error}"
        yield found, trouble


def _screen(found: list[Status]) -> Group:
    parts = [part for each in sorted(found, key=lambda each: not each.problems) for part in (*_parts(each), Text())]
    return Group(*parts[:-1])


def _parts(status: Status) -> Iterator[RenderableType]:
    marks = (
        [status.scheduler] * (status.scheduler != "none") + ["paused"] * status.paused + ["deleting"] * status.deleting
    )
    title = Text.assemble((status.name, "bold"), f" ({', '.join(marks)})" if marks else "", ": ")
    count = len(status.problems)
    yield title + (Text(counted(count, "problem"), "bold red") if count else Text("no problems", "green"))
    for problem in status.problems:
        code = one_line(problem.reason.code) + (f" in {problem.pool}" if problem.pool else "")
        yield _indented(Text.assemble((code, "red"), ": ", one_line(problem.reason.message)), 2)
        yield _indented(Text(one_line(problem.reason.advice), "dim"), 4)
    for notice in status.notices:
        yield _indented(Text(one_line(f"{notice.message} {notice.advice}"), "yellow"), 2)
    for unmet in status.unmet:
        jobs = shortened(unmet.jobs, _LONGEST_LIST)
        waiting = f"Job {jobs} waits" if unmet.count == 1 else f"Jobs {jobs} wait"
        yield _indented(Text.assemble((waiting, "yellow"), ": ", one_line(unmet.reason.message)), 2)
    yield Text()
    rows = [row for pool in status.pools for row in _rows_of(pool)]
    yield table_of(["POOL", "PER HOUR", "NODES", ""], rows)
    if status.set_aside:
        yield Text()
        yield back_off_table(status.set_aside, with_messages=False)
    limit = (
        ""
        if status.max_hourly_cost is None
        else f". Limit: {status.counted_cost:,.2f} of {status.max_hourly_cost:,.2f}"
    )
    head = f" Head last heard: {_ago(status.head_heard_at, status.now)}." if status.has_head else ""
    yield Text(f"\nCost per hour: {money(status.cost_per_hour, with_currency=True)}{limit}.{head}")
    if status.cost_per_hour.total is None:
        yield Text("`nodetide prices FILE` fills in the prices that are missing.", "dim")


def _rows_of(pool: PoolView) -> Iterator[tuple[object, ...]]:
    total = sum(nodes.count for nodes in pool.nodes.values())
    yield pool.name, money(pool.cost_per_hour), total, pool.outlook
    if now := pool.schedule:
        coming = f", and {now.next_min} from {now.next_at:%a %F %R} UTC" if now.next_at else ""
        yield "", "", Text("schedule", "dim"), f"min is {now.min} now{coming}"
    for condition in CONDITIONS:
        if nodes := pool.nodes.get(condition):
            yield "", "", Text(f"{nodes.count} {condition}", _COLOURS[condition]), shortened(nodes.names, _LONGEST_LIST)


def _indented(text: Text, columns: int) -> RenderableType:
    return Padding(text, (0, 0, 0, columns), expand=False)


def _ago(time: datetime | None, now: datetime) -> str:
    return "never" if time is None else f"{duration_text(max(now - time, timedelta()))} ago"
