"""`cost` and `budgets`."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from nodetide.cli.output import (
    AnyCluster,
    AsJson,
    ClusterName,
    counted,
    money,
    note,
    print_csv,
    print_json,
    print_table,
    say,
)
from nodetide.cli.reports.period import AsCsv, Since, Until, period
from nodetide.head.client import Client
from nodetide.model.api.reports import CostLine, CostReport, Spending, Use
from nodetide.model.api.status import Amount, BudgetView
from nodetide.model.errors import BadInput
from nodetide.model.records.summary import PHASES

_MACHINES_KEYS = {"cluster": [], "pool": ["pool"], "size": ["pool", "size", "priority"]}
_PAYERS_KEYS = {"job": ["job", "user", "account"], "user": ["user"], "account": ["account"]}
_OVERHEAD: dict[Use | None, str] = {
    "booting": "(booting)",
    "idle": "(idle nodes)",
    "unused": "(unused shares)",
    "unknown": "(unknown)",
}


def cost(
    cluster: AnyCluster = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        Literal["cluster", "pool", "size", "job", "user", "account"], typer.Option(help="A line for each.")
    ] = "size",
    spread: Annotated[
        bool, typer.Option("--spread", help="Share the time that no job used among the jobs, users or accounts.")
    ] = False,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Show node-hours and money by machine, job, user or account, by default for 30 days."""
    if spread and by not in _PAYERS_KEYS:
        raise BadInput("--spread needs --by job, --by user or --by account.")
    report = Client().cost(cluster, by=by, spread=spread or None, **period(since, until, 30, as_csv, as_json))
    if as_json:
        return print_json(report)
    keys = ["cluster", *(_MACHINES_KEYS | _PAYERS_KEYS)[by]]
    if as_csv:
        return _print_as_csv(report, keys, is_by_payer=by in _PAYERS_KEYS)
    currency = report.total_cost.currency
    say(f"From {report.since:%F %R} to {report.until:%F %R} UTC" + (f", in {currency}" if currency else ""))
    (_print_payers if by in _PAYERS_KEYS else _print_machines)(report, keys)
    if any(line.total_cost.total is None for line in report.lines):
        note("Some sizes have no price. `nodetide prices FILE` fills them in, for the past too.")
    if report.lines and currency is None and report.lines[0].total_cost.currency:
        note("The clusters have different currencies, so they have no total. Name one of them.")
    if any(line.use == "unknown" for line in report.lines):
        note("(unknown) is time whose jobs no head service has reported.")


def budgets(cluster: ClusterName, as_json: AsJson = False) -> None:
    """Show what has been spent of each budget."""
    found = Client().budgets(cluster)
    if as_json:
        return print_json(found)
    headers = ["OWNER", "PER", "AMOUNT", "SPENT", "USED", "BEGINS AGAIN (UTC)"]
    print_table(headers, map(_budget_row, found), f"Cluster {cluster} has no `budgets` in its file.")


def _budget_row(budget: BudgetView) -> list[str]:
    amount, spent = (
        money(Amount(total=figure, at_least=figure, currency=budget.currency), with_currency=True)
        for figure in (budget.amount, budget.spent)
    )
    used = "exhausted" if budget.exhausted else f"{int(100 * budget.spent / budget.amount)}%"
    return [budget.owner, budget.per, amount, spent, used, f"{budget.resets_at:%F %R}"]


def _print_machines(report: CostReport, keys: list[str]) -> None:
    def cells(line: Spending) -> list[str]:
        return [_cell(hours, amount, report) for hours, amount in _hours_and_money(line)]

    rows = [[*(getattr(line, key) for key in keys), *cells(line)] for line in report.lines]
    rows += [["all", *[""] * len(keys[1:]), *cells(report)]] * (len(rows) > 1)
    print_table([each.upper() for each in (*keys, *PHASES, "total")], rows, "No machine ran in that time.")


def _print_payers(report: CostReport, keys: list[str]) -> None:
    def row(line: CostLine) -> list[object]:
        names = [getattr(line, key) for key in keys]
        names = [f'"{name}"' if name in _OVERHEAD.values() else name for name in names]
        if line.use in _OVERHEAD:
            names[1:] = [_OVERHEAD[line.use], *[""] * len(keys[2:])]
        lost = line.evicted
        evicted = f"{_cell(lost.node_hours, lost.cost, report)} in {counted(lost.runs, 'run')}" if lost else ""
        return [*names, _cell(line.total_node_hours, line.total_cost, report), _sizes(line), evicted]

    whole = ["all", *[""] * len(keys[1:]), _cell(report.total_node_hours, report.total_cost, report), "", ""]
    headers = [*map(str.upper, keys), "COST", "RAN ON", "LOST TO EVICTIONS"]
    width = len(headers) - (not any(line.evicted for line in report.lines))
    rows: list[Sequence[object]] = [*map(row, report.lines), *[whole] * bool(report.lines)]
    print_table(headers[:width], (each[:width] for each in rows), "No machine ran in that time.")


def _print_as_csv(report: CostReport, keys: list[str], is_by_payer: bool) -> None:
    def row(line: CostLine) -> list[object]:
        hours, amounts = zip(*_hours_and_money(line), strict=True)
        cells = [*(getattr(line, key) for key in keys), *hours, *map(_figure, amounts), line.total_cost.currency]
        evicted = [line.evicted.runs, _figure(line.evicted.cost)] if line.evicted else [0, 0]
        return [*cells, line.use, _sizes(line), *evicted] if is_by_payer else cells

    figures = [f"{part}_{what}" for what in ("node_hours", "cost") for part in (*PHASES, "total")]
    of_payers = ["use", "sizes", "evicted_runs", "evicted_cost"] * is_by_payer
    print_csv([*keys, *figures, "currency", *of_payers], map(row, report.lines))


def _sizes(line: CostLine) -> str:
    return ", ".join(each.size + " spot" * (each.priority == "spot") for each in line.sizes)


def _figure(amount: Amount) -> object:
    """An empty cell would add up as nothing."""
    return "unknown" if amount.total is None else amount.total


def _cell(hours: float, amount: Amount, report: CostReport) -> str:
    return f"{money(amount, with_currency=report.total_cost.currency is None)} ({hours:,.2f} h)" if hours else "-"


def _hours_and_money(line: Spending) -> list[tuple[float, Amount]]:
    """Of each phase, and then of all."""
    return [*((line.node_hours[phase], line.cost[phase]) for phase in PHASES), (line.total_node_hours, line.total_cost)]
