"""`replay`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer
from pydantic import BaseModel

from nodetide.cli.clusters.replay_chart import BEGINNING, chart_page, duration
from nodetide.cli.clusters.validate import read_cluster
from nodetide.cli.files import read_limited
from nodetide.cli.nodes.progress import progress
from nodetide.cli.options import parsed
from nodetide.cli.output import AsJson, counted, note, print_json, print_table, say
from nodetide.model.config.schedule import TimeZone
from nodetide.model.config.values import Duration
from nodetide.model.errors import BadInput
from nodetide.model.hostlist_syntax import shortened
from nodetide.sim.replay.runs import Replay, Run, Setting
from nodetide.sim.replay.shapes import cluster_for
from nodetide.sim.replay.side_by_side import started
from nodetide.sim.replay.traces import epoch_of, read_trace

_MOST_TIMEOUTS, _MOST_YEARS = 20, 10


class _Time(BaseModel):
    time: Duration


class _Zone(BaseModel):
    name: TimeZone


def replay(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="A job log: SWF, or from `sacct --parsable2`.")],
    config: Annotated[Path, typer.Option(metavar="FILE", help="A cluster file.", show_default=False)],
    idle_timeout: Annotated[
        list[str] | None, typer.Option(metavar="TIME", help="In place of the file's. To compare several: 1m,5m,1h.")
    ] = None,
    boot_time: Annotated[str, typer.Option(metavar="TIME", help="From the call for a VM until it takes jobs.")] = "2m",
    cores: Annotated[
        list[str] | None, typer.Option(metavar="SIZE=N", help="A size's vCPUs, if its name misleads.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="That of the log's times. By default, the first schedule's.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="For the chart. With several timeouts, replay.html."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a job log through the rules on a virtual clock, for its cost, utilisation and waiting time."""
    texts = dict.fromkeys(part.strip() for each in idle_timeout or [] for part in each.split(","))
    timeouts = {f"idle {text}": parsed(_Time, "--idle-timeout", time=text).time for text in texts}
    boot, spec = parsed(_Time, "--boot-time", time=boot_time).time, read_cluster(config).spec
    html = html or (Path("replay.html") if len(timeouts) > 1 else None)
    if len(timeouts) > _MOST_TIMEOUTS:
        raise BadInput(f"Give at most {_MOST_TIMEOUTS} idle timeouts.")
    if hasty := [name for name, pool in spec.pools.items() if pool.boot_timeout <= boot]:
        raise BadInput(f"--boot-time is past the boot_timeout of pool {hasty[0]}, so none of its nodes would come up.")
    if html:
        _check_is_free(html)
    cluster = cluster_for(spec, dict(map(_size_and_cores, cores or [])))
    zones = [entry.timezone for pool in spec.pools.values() for entry in pool.schedule]
    zone = ZoneInfo(parsed(_Zone, "--timezone", name=timezone or next(iter(zones), "UTC")).name)
    log = read_trace(trace, zone)
    epoch, a_monday = epoch_of(trace, log), datetime(2024, 1, 1, tzinfo=zone).timestamp()
    work = Replay(cluster, log, boot.total_seconds(), a_monday if epoch is None else epoch)
    notes = _notes(work, boot.total_seconds())
    if zones:
        doubt = " The log has no UnixStartTime, so its time 0 is taken for a Monday's midnight." * (epoch is None)
        notes.append(
            f"For the schedule, the first job came on {(work.start + boot).astimezone(zone):%a %F %R} in {zone}.{doubt}"
        )
    if zones and work.jobs and work.jobs[-1][0].submit > _MOST_YEARS * 366 * 86400:
        raise BadInput(f"With a schedule, a log may span {_MOST_YEARS} years. This one begins on {work.start:%F}.")
    if not work.jobs:
        raise BadInput("\n".join([f"No job of {trace} can run.", *notes]))

    settings = [Setting(*each) for each in timeouts.items()] or [Setting("the file's timeouts", None)]
    if zones:
        settings += [Setting(f"{each.title}, no schedule", each.idle_timeout, False) for each in settings]
    with started(work, settings) as results, progress(len(work.jobs) * len(settings)) as show:
        runs, bounds = results(lambda done: show(done, "Replaying"))
    if html:
        html.write_text(chart_page(trace.name, notes, [*runs, *bounds]), encoding="utf-8", errors="replace")
        note(f"Wrote the chart to {html}.")
    if as_json:
        return print_json(
            dict(runs[0])
            | {"boot_time_s": boot.total_seconds(), "currency": spec.currency, "runs": runs, "bounds": bounds}
        )
    say("\n".join([*notes, ""]))
    print_table(
        ["", f"COST ({spec.currency})", "BILLED CORE-H", "UTILISATION", "MEAN WAIT", "95% WAIT", "VM STARTS"],
        map(_row, [*runs, *bounds]),
        "",
    )
    if runs[0].cost is None:
        note(f"For costs, fill the prices in: nodetide prices {config}")


def _check_is_free(html: Path) -> None:
    if not html.parent.is_dir():
        raise BadInput(f"There is no folder {html.parent} for the chart.")
    if html.exists() and not read_limited(html, len(BEGINNING)).startswith(BEGINNING.encode()):
        raise BadInput(f"{html} exists, and is no chart of a replay. Give another --html.")


def _size_and_cores(text: str) -> tuple[str, int]:
    size, _, count = text.partition("=")
    if not (count.isdecimal() and len(count) < 6 and int(count)):
        raise BadInput("--cores must be like Standard_DS3_v2=4.")
    return size.lower(), int(count)


def _notes(work: Replay, boot: float) -> list[str]:
    skipped = "".join(f" Skipped, {cause}: {count:,}." for cause, count in work.skipped.items() if count)
    notes = [f"{_jobs(len(work.jobs))}.{skipped} A node boots in {duration(boot)}."]
    for shape in work.shapes:
        nodes = f"up to {shape.most_nodes:,} of {shape.size}, with {counted(shape.cores, 'core')} each"
        notes.append(f"Pool {shape.pool}: {_jobs(work.jobs_by_pool[shape.pool])} on {nodes}.")
    if work.strange_partitions and len(work.shapes) > 1:
        names = shortened(", ".join(map(repr, work.strange_partitions)))
        notes.append(f"No pool is named like {names}. Those jobs went to the first pool that is large enough.")
    return notes


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"


def _row(run: Run) -> list[object]:
    cost, starts = (
        None if run.cost is None else f"{run.cost:,.2f}",
        None if run.vm_starts is None else f"{run.vm_starts:,}",
    )
    return [
        run.title,
        cost,
        f"{run.billed_core_hours:,.1f}",
        f"{run.utilisation:.1%}",
        duration(run.mean_wait_s),
        duration(run.p95_wait_s),
        starts,
    ]
