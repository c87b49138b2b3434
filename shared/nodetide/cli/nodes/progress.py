"""What `--wait` shows: a bar on a terminal, and otherwise a line for each change."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from nodetide.cli.output import console_on, note, one_line


@contextmanager
def progress(total: int | None) -> Iterator[Callable[[int, str], None]]:
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console_on(sys.stderr), transient=True, redirect_stdout=False)
    task, shown = bar.add_task("", total=total), [""]

    def show(done: int, text: str) -> None:
        bar.update(task, completed=done, description=one_line(text))
        if text != shown[-1] and not sys.stderr.isatty():
            note(text)
        shown[-1] = text

    if sys.stderr.isatty():
        bar.start()
    try:
        yield show
    finally:
        if sys.stderr.isatty():
            bar.stop()


@contextmanager
def activity() -> Iterator[Callable[[str], None]]:
    """For work of unknown length."""
    with progress(None) as show:
        yield lambda text: show(0, text)
