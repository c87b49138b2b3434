"""The table writes for a day of 1,000,000 array tasks, and the time of a month's `cost --by account` of such days."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench_stack import running_stack
from history_size import DAY, HOUR, TODAY, one_real_machine
from slurm_stack import seconds_of

from nodetide.adapters import wiring
from nodetide.control.context import Context
from nodetide.control.reports.history import archive
from nodetide.head.client import Client
from nodetide.head.jobs.meter import JobMeter
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.jobs.shares import Run
from nodetide.head.link import Link
from nodetide.model.api.jobs import JobGroup, JobQueue
from nodetide.model.records import rows
from nodetide.model.records.jobs import JobDay
from nodetide.model.records.nodes import Machine, MachineState
from nodetide.model.records.summary import Hour, Usage

TASKS, TASKS_IN_AN_ARRAY, TASK_SECONDS = 1_000_000, 1000, 60
NODES, CORES, USERS, ACCOUNTS = 44, 16, 200, 20
LOOK_EVERY, DAYS = 5, 30
FIRST_DAY = TODAY - DAYS * DAY


def keep_the_machines(context: Context, model: Machine) -> None:
    """They were up all month."""
    timeline = dict.fromkeys(model.timeline, FIRST_DAY - HOUR) | {MachineState.GONE: TODAY}
    names = (f"lab-cpu-{number}" for number in range(2, NODES + 2))
    changes = ({"node": name, "vm": f"{name}-0", "state": MachineState.GONE, "timeline": timeline} for name in names)
    archive(context, "lab", [model.model_copy(update=each) for each in changes])
    usage = Usage(pool="cpu", size=model.offering.size, priority="regular", price=1, seconds={"busy": [NODES * 60]})
    for day in range(DAYS):
        hours = [Hour(start=FIRST_DAY + day * DAY + hour * HOUR, usage=[usage]) for hour in range(24)]
        keys = (f"{rows.USAGE}lab|{rows.time_key(hour.start)}" for hour in hours)
        context.history.commit(rows.METERS, list(map(rows.Row, keys, (hour.model_dump_json() for hour in hours))))


def tasks_of_a_day(midnight: int) -> Iterator[Run]:
    for task in range(TASKS):
        job, start = task // TASKS_IN_AN_ARRAY, midnight + task * (86_400 - TASK_SECONDS) // TASKS
        yield Run(
            job=str(job + 1),
            user=f"user{job % USERS}",
            account=f"account{job % ACCOUNTS}",
            start=start,
            end=start + TASK_SECONDS,
            shares={f"lab-cpu-{task % NODES + 2}": 1 / CORES},
        )


def report_a_day(folder: Path) -> None:
    """The head service's own meter and reporter, on a clock of ours. The queue is different at every look."""
    now = midnight = int(FIRST_DAY.timestamp())
    meter, reporter = JobMeter(folder), Reporter(folder, Link("lab").report_jobs, lambda: now)
    meter.begin_look(now)
    tasks = enumerate(tasks_of_a_day(midnight))
    number, run = next(tasks)
    for now in range(midnight, midnight + 86_400 + 120, LOOK_EVERY):
        while run.start <= now and number < TASKS:
            meter.memory.runs[str(number)] = run
            number, run = next(tasks, (TASKS, run))
        meter.end_look(now, 0)
        waiting = JobGroup(state="waiting", jobs=f"1_[{number}-{TASKS}]", count=TASKS - number)
        reporter.show(JobQueue(as_of=datetime.fromtimestamp(now, UTC), groups=[waiting]))
        while reporter.step():
            pass


def repeat_the_day(context: Context) -> None:
    for row in context.history.scan(rows.METERS, f"{rows.OWNER_USAGE}lab|{FIRST_DAY:%F}"):
        first = row.open(JobDay)
        for days in range(1, DAYS):
            shift = days * 86_400
            complete = [(start + shift, end + shift) for start, end in first.complete]
            day = first.model_copy(update={"start": first.start + shift, "complete": complete})
            key = row.key.replace(f"{FIRST_DAY:%F}", f"{FIRST_DAY + timedelta(days):%F}")
            context.history.commit(rows.METERS, [rows.Row(key, day.model_dump_json())])


def main() -> None:
    month = {"since": FIRST_DAY.isoformat(), "until": TODAY.isoformat()}
    with running_stack() as stack:
        os.environ |= stack.settings().values
        context = wiring.context()
        keep_the_machines(context, one_real_machine(context))
        before = stack.table_rows()["written"]
        report_a_day(Path(os.environ["NODETIDE_HOME"]))
        written = stack.table_rows()["written"] - before
        repeat_the_day(context)
        period = [f"--{name}={value}" for name, value in month.items()]
        by_account, by_pool = (seconds_of("cost", "lab", "--by", by, *period) for by in ("account", "pool"))
        hours = sum(each.total_node_hours for each in Client().cost("lab", by="account", **month).lines if each.account)
    print(f"{TASKS:,} tasks of {TASK_SECONDS} s a day, on {NODES} nodes, from {USERS} users")
    print(f"  {written:,} rows written: one for each {TASKS / written:.0f} tasks (target: 100)")
    print(f"  {DAYS} days by account: {by_account:.2f} s (target: 3), {by_account / by_pool:.2f} times that by pool")
    print(f"  the accounts have {hours:,.1f} node-hours, of {DAYS * TASKS * TASK_SECONDS / CORES / 3600:,.1f} that ran")


if __name__ == "__main__":
    main()
