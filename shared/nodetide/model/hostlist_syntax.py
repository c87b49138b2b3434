"""Checks a host list without expanding it. Hooks import this, so it needs only `re`."""

import re

from nodetide.model.errors import BadInput

MAX_HOSTS = 100_000
MAX_LENGTH = 1_000_000
_MAX_NAME_LENGTH = 64

_SEPARATORS = ", \t\r\n"
_PATTERN = re.compile(r"(?:[A-Za-z0-9_.-]++|\[[0-9, -]++\])++")
_BRACKETS = re.compile(r"\[(.*?)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def split_hostlist(text: str) -> list[str]:
    """The patterns of a list such as `a-[1-4,7],b-2`, once it is known to be sound and small enough."""
    if len(text) > MAX_LENGTH:
        raise BadInput(f"The host list is longer than {MAX_LENGTH:,} characters.")
    shown = repr(text if len(text) <= 60 else text[:60] + "...")
    if _PATTERN.sub("", text).strip(_SEPARATORS):
        raise BadInput(f"{shown} is not a host list. Write it like lab-cpu-[1-4,7].")
    patterns = [pattern.replace(" ", "") for pattern in _PATTERN.findall(text)]
    if sum(_count(pattern, shown) for pattern in patterns) > MAX_HOSTS:
        raise BadInput(f"The host list {shown} names more than {MAX_HOSTS:,} hosts.")
    return patterns


def shortened(names: str, most: int = 150) -> str:
    """A folded host list, or any list with commas, cut after a whole name or range: `a-[1,3-5] and 20 more`."""
    kept, left_out = "", 0
    for stem, piece in _pieces(names):
        span = _RANGE.fullmatch(piece)
        if kept and (left_out or len(kept) + len(stem) + len(piece) > most):
            left_out += int(span[2] or span[1]) - int(span[1]) + 1 if span else 1
        else:
            kept += f"{stem}{piece}"
    return f"{kept}{']' * (kept.count('[') - kept.count(']'))} and {left_out:,} more" if left_out else names


def _pieces(names: str) -> list[tuple[str, str]]:
    """Each name or range, with the text that leads from the last one to it."""
    return re.findall(r"(\]?(?:, ?)?(?:[^,\[\]]*\[)?)([^,\[\]]+)", names)


def _count(pattern: str, shown: str) -> int:
    if len(_BRACKETS.sub("0", pattern)) > _MAX_NAME_LENGTH:
        raise BadInput(f"The host list {shown} has a name of more than {_MAX_NAME_LENGTH} characters.")
    total = 1
    for ranges in _BRACKETS.findall(pattern):
        total *= sum(_range_length(piece, shown) for piece in ranges.split(","))
    return total


def _range_length(piece: str, shown: str) -> int:
    match = _RANGE.fullmatch(piece)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise BadInput(f"The host list {shown} has an invalid range, {piece[:40]!r}. Write it like [1-4,7].")
    return int(match[2] or match[1]) - int(match[1]) + 1
