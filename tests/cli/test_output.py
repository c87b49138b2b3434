"""What a terminal shows: no name is cut or broken, however long the list or narrow the window."""

import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from nodetide.cli.output import table_of
from nodetide.model.hostlist import expand, fold
from nodetide.model.hostlist_syntax import shortened

LONG = "computational-biology-high-memory-partition"
ROW = [f"{LONG}-12", "Standard_NC48ads_A100_v4", "lab-cpu-[1,3,5,7,9,11,13]", "Azure has no capacity for that size."]


def shown(width, headers, rows):
    console = Console(file=io.StringIO(), width=width)
    console.print(table_of(headers, rows))
    return console.file.getvalue()


@pytest.mark.parametrize("width", [60, 80, 100, 120, 200])
def test_a_table_fits_the_terminal_with_every_name_whole(width):
    text = shown(width, ["NODE", "SIZE", "PEERS", "CAUSE"], [ROW])
    assert max(map(len, text.splitlines())) <= width
    assert set(re.split(r"[\s,]+", " ".join(ROW))) <= set(re.split(r"[\s,]+", text))


def test_a_number_is_not_broken_at_its_commas():
    assert "1,620,000.5" in shown(20, ["COST", "CAUSE"], [["1,620,000.5", "no capacity at all"]])


def test_columns_line_up_and_a_missing_value_is_a_dash():
    assert shown(80, ["A", "B"], [["long-name", None], ["x", 2]]) == "A          B\nlong-name  -\nx          2\n"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("lab-cpu-[1-4]", "lab-cpu-[1-4]"),
        (f"{LONG}-[1-400]", f"{LONG}-[1-400]"),
        (f"{LONG}-[1-4,6,8-10]", f"{LONG}-[1-4] and 4 more"),
        ("lab-cpu-[1,3],lab-gpu-[1-2000]", "lab-cpu-[1,3] and 2,000 more"),
        ("first-vm, second-vm, third-vm", "first-vm, second-vm and 1 more"),
        ("1001-1005,1007,1009,1011-1020", "1001-1005,1007,1009 and 10 more"),
    ],
)
def test_a_long_list_is_cut_after_a_whole_name_and_says_how_many_follow(names, expected):
    assert shortened(names, 20) == expected


@given(st.sets(st.tuples(st.sampled_from(["a-cpu", LONG]), st.integers(1, 60)), min_size=1), st.integers(1, 90))
def test_what_is_shown_of_a_host_list_is_a_host_list_and_the_count_makes_up_the_rest(nodes, most):
    names = {f"{stem}-{number}" for stem, number in nodes}
    kept, _, rest = shortened(fold(names), most).removesuffix(" more").partition(" and ")
    assert expand(kept) <= names
    assert len(expand(kept)) + int(rest or 0) == len(names)
