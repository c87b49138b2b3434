"""A table that fits a narrow terminal without breaking a name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions
from rich.text import Text

_GAP = "  "
# A line may end after a space, or after a comma in a host list, but not inside a number such as 1,620.
_WORD = re.compile(r"(?:(?<!\S)\d{1,3}(?:,\d{3})+)?[^ ,]*[ ,]*")
# No name is longer. Outside text that is may be broken anywhere.
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Text]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        rows = [[Text(header, "bold") for header in self.headers], *self.rows]
        widths = _widths([[cell.plain for cell in column] for column in zip(*rows, strict=True)], options.max_width)
        if widths is None:
            yield from self._as_records(options.max_width)
        else:
            yield from (line for row in rows for line in _side_by_side(row, widths))

    def _as_records(self, width: int) -> Iterator[Text]:
        """One line for each cell, where the columns cannot stand side by side."""
        indent = max(map(len, self.headers))
        for number, row in enumerate(self.rows):
            yield from [Text()] * bool(number)
            for header, cell in zip(self.headers, row, strict=True):
                if cell.plain:
                    yield from _side_by_side([Text(header, "bold"), cell], [indent, max(width - indent - len(_GAP), 1)])


def _widths(columns: Sequence[Sequence[str]], available: int) -> list[int] | None:
    """The widest column gives way first, but not below its longest word."""
    widths = [max(map(cell_len, column)) for column in columns]
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - available
    least = list(map(_longest_word, columns)) if excess > 0 else widths
    if excess > sum(widths) - sum(least):
        return None
    for _ in range(excess):
        widths[max((n for n, width in enumerate(widths) if width > least[n]), key=widths.__getitem__)] -= 1
    return widths


def _longest_word(column: Sequence[str]) -> int:
    return min(max(cell_len(word.rstrip()) for cell in column for word in _WORD.findall(cell)), _LONGEST_NAME)


def _side_by_side(cells: Sequence[Text], widths: Sequence[int]) -> Iterator[Text]:
    wrapped = (_wrapped(cell.plain, width) for cell, width in zip(cells, widths, strict=True))
    for parts in zip_longest(*wrapped, fillvalue=""):
        line = Text(no_wrap=True)
        for part, cell, width in zip(parts, cells, widths, strict=True):
            line.append(part, cell.style).append(" " * (width - cell_len(part)) + _GAP)
        line.rstrip()
        yield line


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for word in _WORD.findall(text):
        if lines[-1] and cell_len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [piece for line in lines for piece in chop_cells(line.rstrip(), width)]
