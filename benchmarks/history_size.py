"""What a day's reports read and take with that day alone in the history, and with a year of 100,000 machines."""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from bench_stack import running_stack
from busy_stack import until

from nodetide.adapters import wiring
from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import in_transactions
from nodetide.control.reports.history import archive, pruning_of
from nodetide.head.client import Client
from nodetide.local.stack import Stack
from nodetide.model.api.views import Up
from nodetide.model.records import rows
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.summary import Hour, Usage

DAYS, MACHINES_A_DAY, DAYS_AGO, RUNS = 365, 274, 180, 9
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
DAY, HOUR = timedelta(days=1), timedelta(hours=1)


def one_real_machine(context: Context) -> Machine:
    Client().up("lab", Up(id="first", pool="cpu", count=1))
    until(lambda: Client().requests("lab", "first")[0].state != "running")
    return ClusterRecords(context, "lab").nodes(["lab-cpu-1"])["lab-cpu-1"].machines[0]


def fill(context: Context, model: Machine, days: Iterable[datetime]) -> None:
    """With copies that lived for an hour, archived as a scan would, and with each hour's usage."""
    busy_seconds = MACHINES_A_DAY / 24 * 60
    usage = Usage(pool="cpu", size=model.offering.size, priority="regular", price=1, seconds={"busy": [busy_seconds]})
    for day in days:
        machines = []
        for number in range(MACHINES_A_DAY):
            planned = day + number * 22 * HOUR / MACHINES_A_DAY
            timeline = dict.fromkeys(model.timeline, planned) | {MachineState.GONE: planned + HOUR}
            changes = {"vm": f"lab-cpu-1-{day:%j}{number:05}", "state": MachineState.GONE, "timeline": timeline}
            machines.append(model.model_copy(update=changes))
        for some in in_transactions(machines):
            archive(context, "lab", some)
        hours = [Hour(start=day + hour * HOUR, usage=[usage]) for hour in range(24)]
        keys = (f"{rows.USAGE}lab|{rows.time_key(hour.start)}" for hour in hours)
        context.history.commit(rows.METERS, list(map(rows.Row, keys, (hour.model_dump_json() for hour in hours))))
        # Within the 2,000 rows a second of a partition.
        time.sleep(0.1)


def measure(stack: Stack, report: Callable[[], object]) -> tuple[float, float]:
    """The medians of its rows and its seconds. The timers read rows too, but seldom."""
    counts, times = [], []
    for _ in range(RUNS):
        before, began = stack.table_rows()["read"], time.perf_counter()
        report()
        times.append(time.perf_counter() - began)
        counts.append(stack.table_rows()["read"] - before)
    return statistics.median(counts), statistics.median(times)


def main() -> None:
    day = TODAY - DAYS_AGO * DAY
    period = {"since": day.isoformat(), "until": (day + DAY - timedelta(seconds=1)).isoformat()}
    reports: dict[str, Callable[[], object]] = {
        "history": lambda: Client().history("lab", **period),
        "cost": lambda: Client().cost("lab", **period),
    }
    with running_stack() as stack:
        os.environ |= stack.settings().values
        context = wiring.context()
        model = one_real_machine(context)
        fill(context, model, [day])
        # Until the first walk through the history has ended, a report also looks for an earlier release's machines.
        until(lambda: pruning_of(context)[1].has_filed_all)
        alone = [measure(stack, report) for report in reports.values()]
        fill(context, model, (TODAY - ago * DAY for ago in range(1, DAYS + 1) if ago != DAYS_AGO))
        in_a_year = [measure(stack, report) for report in reports.values()]
        machines, hours = len(Client().history("lab", **period)), Client().cost("lab", **period).total_node_hours
    print(f"A day of {machines} machines and {hours:.0f} node-hours, alone and among {DAYS * MACHINES_A_DAY:,}")
    for name, (few, quick), (many, slow) in zip(reports, alone, in_a_year, strict=True):
        print(f"  {name}: {few:.0f} and {many:.0f} rows, {quick * 1000:.0f} and {slow * 1000:.0f} ms")


if __name__ == "__main__":
    main()
