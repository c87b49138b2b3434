"""Results go to standard output, and progress to standard error. Outside text stays text in both."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from pydantic_core import to_jsonable_python

from nodetide.model.errors import BadInput, OperationFailed

if TYPE_CHECKING:
    from rich.console import Console

    from nodetide.cli.table import Table
    from nodetide.model.api.status import Amount, BackOffView
    from nodetide.model.reasons import Reason
    from nodetide.model.records.logs import Log

_WIDTH_OF_A_PIPE = 10_000
_PATIENCE_OF_COMPLETION = 2
# A spreadsheet takes a cell that starts like this for a formula.
_FORMULA_MARKS = ("=", "+", "-", "@")


def _cluster_names() -> list[str]:
    from nodetide.head.status_client import StatusClient

    with suppress(BadInput, OperationFailed):
        return [cluster.name for cluster in StatusClient(patience=_PATIENCE_OF_COMPLETION).clusters()]
    return []


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]
ClusterName = Annotated[str, typer.Argument(metavar="CLUSTER", show_default=False, autocompletion=_cluster_names)]
AnyCluster = Annotated[
    str | None, typer.Argument(metavar="[CLUSTER]", show_default=False, autocompletion=_cluster_names)
]


def printable(text: str) -> str:
    """A terminal would obey an escape sequence in a reason or a name."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def say(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def confirm(question: str, otherwise: str = "Nothing was deleted.") -> None:
    if not sys.stdin.isatty():
        raise BadInput(f"{question} Add --yes to confirm.")
    if not typer.confirm(printable(question), err=True):
        raise OperationFailed(otherwise)


def console_on(stream: TextIO) -> "Console":
    """A pipe gets no colour and no wrapping."""
    from rich.console import Console

    is_terminal = stream.isatty()
    return Console(
        file=stream,
        width=None if is_terminal else _WIDTH_OF_A_PIPE,
        color_system="auto" if is_terminal and not os.environ.get("NO_COLOR") else None,
        markup=False,
        emoji=False,
        highlight=False,
    )


def print_json(value: object) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2))


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = one_line(value)
        return "'" * text.startswith(_FORMULA_MARKS) + text

    # With every text quoted, a spreadsheet that splits on semicolons finds no cell inside one.
    csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC).writerows([headers, *(list(map(cell, row)) for row in rows)])


def table_of(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.text import Text

    from nodetide.cli.table import Table

    def text(cell: object) -> Text:
        return cell if isinstance(cell, Text) else Text("-" if cell is None else one_line(str(cell)))

    return Table(headers, [list(map(text, row)) for row in rows])


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], when_empty: str) -> None:
    table = table_of(headers, rows)
    console_on(sys.stdout).print(table) if table.rows else note(when_empty)


def back_off_table(entries: Sequence["BackOffView"], with_messages: bool = True) -> "Table":
    rows = [(e.what, f"{e.until:%F %T}", in_brief(e.reason) if with_messages else e.reason.code) for e in entries]
    return table_of(["BACKED OFF", "UNTIL (UTC)", "CAUSE"], rows)


def print_back_offs(entries: Sequence["BackOffView"]) -> None:
    if entries:
        say("")
        console_on(sys.stdout).print(back_off_table(entries))


def print_log(log: "Log", most_lines: int | None = None) -> None:
    what = "serial console" if log.source == "console" else f"step `{log.step}` failed" if log.step else "set-up"
    say(f"--- {log.vm}, {log.time:%F %T} UTC: {what}")
    say("\n".join(log.text.expandtabs().splitlines()[-(most_lines or 0) :]))


def in_brief(reason: "Reason | None") -> str | None:
    return one_line(f"{reason.code}: {reason.message}") if reason else None


def in_full(reason: "Reason") -> str:
    return f"{in_brief(reason)}\n{one_line(reason.advice)}"


def money(amount: "Amount", with_currency: bool = False) -> str:
    if amount.at_least is None:
        return "unknown"
    figure = f"{amount.at_least:,.4f}" if 0 < amount.at_least < 0.1 else f"{amount.at_least:,.2f}"
    figure += f" {amount.currency}" if with_currency and amount.currency else ""
    return figure if amount.total is not None else f"{figure} + unknown"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
