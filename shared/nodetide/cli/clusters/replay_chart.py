"""The comparison as one HTML page, which needs no script and no network."""

from collections.abc import Callable, Sequence
from html import escape

from nodetide.sim.replay.runs import Run

BEGINNING = "<!doctype html>\n<!-- nodetide replay -->\n"
_PAGE = """\
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Replay of {trace}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }}
body {{ max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.4rem }} caption {{ font-weight: 600; text-align: left; padding-top: 1.5rem }}
table {{ width: 100%; border-collapse: collapse }} th {{ width: 9rem; font-weight: 400; text-align: left }}
td:last-child {{ width: 6rem; text-align: right; font-variant-numeric: tabular-nums }}
td div {{ height: 1.1rem; min-width: 1px; background: #2f74c0 }} .bound div {{ background: #8a8f98 }}
</style>
<h1>Replay of {trace}</h1>
{notes}
{charts}
</html>
"""


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 600
        else f"{seconds / 60:.0f} min"
        if seconds < 36_000
        else f"{seconds / 3600:.0f} h"
    )


def chart_page(trace: str, notes: Sequence[str], runs: Sequence[Run]) -> str:
    charts = [
        _bars("Billed core-hours", runs, lambda run: run.billed_core_hours, "{:,.0f}".format),
        _bars("Utilisation", runs, lambda run: run.utilisation, "{:.1%}".format),
        _bars("Mean wait", runs, lambda run: run.mean_wait_s, duration),
        _bars("Wait, 95th percentile", runs, lambda run: run.p95_wait_s, duration),
    ]
    if all(run.cost is not None for run in runs):
        charts.insert(0, _bars("Cost", runs, lambda run: run.cost or 0, "{:,.2f}".format))
    said = f"<p>{'<br>'.join(map(escape, notes))}<br>The two bounds are grey.</p>"
    return BEGINNING + _PAGE.format(trace=escape(trace), notes=said, charts="\n".join(charts))


def _bars(caption: str, runs: Sequence[Run], value: Callable[[Run], float], text: Callable[[float], str]) -> str:
    longest = max(map(value, runs)) or 1
    rows = (
        f'<tr class="{"bound" if run.vm_starts is None else "run"}"><th scope="row">{escape(run.title)}</th>'
        f'<td><div style="width: {value(run) / longest:.1%}"></div></td><td>{text(value(run))}</td></tr>'
        for run in runs
    )
    return "\n".join([f"<table><caption>{caption}</caption>", *rows, "</table>"])
