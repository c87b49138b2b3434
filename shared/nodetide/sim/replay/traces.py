"""Reads a job log: the Standard Workload Format, or what `sacct --parsable2` prints. Either may be in gzip."""

import csv
import gzip
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from nodetide.model.errors import BadInput

MOST_JOBS, _LONGEST_LINE = 2_000_000, 100_000
SACCT = "sacct -aX --parsable2 -S START -o JobID,Submit,Elapsed,NCPUS,Timelimit,Partition"
_SWF_FIELDS = 18
# sacct's own, and those of its --delimiter or of a spreadsheet.
_DELIMITERS = "|,;\t"
# Over three centuries. With more, the virtual clock would run out of years.
_LARGEST = 1e10
_NEEDED = {
    "Submit": ["submit"],
    "Elapsed": ["elapsed", "elapsedraw", "end"],
    "NCPUS": ["ncpus", "alloccpus", "reqcpus"],
}
# A long line counts as several.
_MOST_LINES_WITHOUT_A_JOB, _LINES_FOR_A_JOB, _CHARACTERS_TO_A_LINE = 100_000, 21, 2000
# In lines.
_LONGEST_TITLE, _LONGEST_HEADER = 20, 1000
# No log spans the twenty years from 1970 until then.
_EARLIEST_DATE = 6.3e8
_START_TIME = re.compile(r"(?i)\s{0,99};\s{0,99}UnixStartTime:\s{0,99}([1-9][0-9]{0,9})\b")
_SUBMIT_COLUMN = re.compile(r'(?i)(^|[|,;\t])[" ]{0,9}submit[" ]{0,9}($|[|,;\t])')
_FIGURE_AS_A_FIELD = re.compile(
    r'^\s{0,99}"?-?\d[\d._+]{0,30}"?($|[|,;\s])|[|,;\t][" ]{0,9}\d[\d:.T-]{0,30}[" ]{0,9}[|,;\t]'
)
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)")


class Job(NamedTuple):
    """Times are in seconds. A figure that the log lacks is 0 or less, or for `submit` negative."""

    submit: float
    run: float
    processors: int
    # What its user said that it would take at most.
    limit: float
    partition: str = ""


Line = tuple[int, str]


def read_trace(path: Path, zone: tzinfo = UTC) -> list[Job]:
    """sacct writes local times, and does not say of which `zone`."""
    jobs: dict[object, Job] = {}
    lines = _lines_that_matter(path, lambda: len(jobs))
    first = list(islice(lines, _LONGEST_TITLE))
    if not first:
        raise BadInput(f"{path} holds no job.")
    header_at = _find_header([line for _, line in first])
    read = _swf_job if header_at is None else _Sacct(zone).read
    number = 0
    try:
        for number, line in chain(first[header_at:], lines):
            if found := read(line):
                # Exports of one month each share the jobs at their boundary, which may not have ended in the first.
                key, job = found[0] or number, found[1]
                if key not in jobs or job.run > jobs[key].run:
                    jobs[key] = job
            if len(jobs) > MOST_JOBS:
                raise ValueError(f"a log may hold {MOST_JOBS:,} jobs. Replay a shorter period")
    except BadInput:
        raise
    except (ValueError, csv.Error) as error:
        raise BadInput(f"{path}, line {number}: {error}.") from None
    if not jobs:
        raise BadInput(f"{path} holds no job. It has only a header, or steps: the lines with a dot in their JobID.")
    return sorted(jobs.values(), key=lambda job: job.submit)


def epoch_of(path: Path, log: Sequence[Job]) -> float | None:
    """The Unix time from which the log's times count. None for one in SWF whose header does not say."""
    if log[-1].submit >= _EARLIEST_DATE:
        return 0
    found = (_START_TIME.match(line) for _, line in islice(_lines(path), _LONGEST_HEADER))
    return next((int(match[1]) for match in found if match), None)


def _lines_that_matter(path: Path, jobs_so_far: Callable[[], int]) -> Iterator[Line]:
    """A small gzip can hold gigabytes, so only jobs earn more reading."""
    allowance, jobs = _MOST_LINES_WITHOUT_A_JOB, 0
    for number, line in _lines(path):
        earned, jobs = _LINES_FOR_A_JOB * (jobs_so_far() - jobs), jobs_so_far()
        allowance = min(allowance + earned, _MOST_LINES_WITHOUT_A_JOB) - 1 - len(line) // _CHARACTERS_TO_A_LINE
        if allowance < 0:
            raise BadInput(
                f"{path}, line {number}: the log is mostly blank lines, comments, job steps or repeats. Use: {SACCT}"
            )
        # Each of several files that were joined may begin with a byte order mark.
        line = line.removeprefix("\ufeff")
        if line.lstrip()[:1] not in ("", ";") and not line.startswith("sacct:"):
            yield number, line


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig", errors="replace"
        ) as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line:
                    advice = "Save it as UTF-8. A file in gzip must end in .gz."
                    raise BadInput(f"{path}, line {number}: this is not text, since it has a NUL byte. {advice}")
                if len(line) == _LONGEST_LINE:
                    raise BadInput(f"{path}, line {number}: the line has over {_LONGEST_LINE:,} characters.")
                yield number, line.rstrip("\r\n")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{path} is cut off, damaged, or not in gzip as its name says.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def _find_header(first: list[str]) -> int | None:
    """Only titles may stand above it. None for SWF, which has none."""
    # A title may be a year.
    titles = [*takewhile(lambda line: _is_title(line) or line.strip().isdecimal(), first)]
    for is_it in (_is_header, lambda line: line.count("|") >= 2):
        for index, line in enumerate(first[: len(titles) + 1]):
            if is_it(line):
                return index
    return 0 if "|" in first[0] or "submit" in first[0].lower() else None


def _is_header(line: str) -> bool:
    return _SUBMIT_COLUMN.search(line) is not None


def _is_title(line: str) -> bool:
    """Unlike a job, it begins with no figure, and has no figure as a field."""
    return _FIGURE_AS_A_FIELD.search(line) is None


def _swf_job(line: str) -> tuple[None, Job]:
    fields = line.partition(";")[0].split()
    if len(fields) != _SWF_FIELDS:
        raise ValueError(
            f"a job is {_SWF_FIELDS} numbers with spaces between, and this has {len(fields)}. For Slurm, use: {SACCT}"
        )
    _, submit, _, run, allocated, _, _, requested, limit, *_ = map(_number, fields)
    return None, Job(submit, run, math.ceil(allocated if allocated > 0 else requested), limit)


class _Sacct:
    """Reads a header and the lines under it, and then any further export that was joined to it."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._columns: list[str] = []
        self._delimiter, self._is_raw = "|", True
        # Without ids, a job is known by its figures, and by how many of this export have had the same.
        self._alike = Counter[Job]()

    def read(self, line: str) -> tuple[object, Job] | None:
        if not self._columns or (_is_header(line) and _is_title(line)):
            self._take_header(line)
            return None
        fields = self._split(line)
        if sum(map(bool, fields)) <= 2 and _is_title(line):
            return None
        if len(fields) != len(self._columns):
            advice = (
                "Is it cut off? Export it again"
                if len(fields) < len(self._columns)
                else f"Leave out any that may hold {self._delimiter!r}, or put a line break between joined exports"
            )
            raise ValueError(f"it has {len(fields)} fields, and the header {len(self._columns)}. {advice}")
        row = dict(zip(self._columns, fields, strict=True))
        name = row.get("jobid", row.get("jobidraw", ""))
        # A step is part of its job.
        if "." in name:
            return None
        counts = (_count(row.get(column, "")) for column in _NEEDED["NCPUS"])
        job = Job(
            _moment(row["submit"], self._zone),
            _elapsed(row, self._zone),
            next(filter(None, counts), 0),
            _limit(row),
            row.get("partition", ""),
        )
        if name:
            # Ids wrap around, and each cluster has its own.
            return (name, job.submit, row.get("cluster")), job
        self._alike[job] += 1
        return (job, self._alike[job]), job

    def _take_header(self, header: str) -> None:
        self._delimiter = max(_DELIMITERS, key=header.count)
        # Unlike a spreadsheet, sacct quotes nothing, and a job's name may hold a lone quote.
        self._is_raw = self._delimiter == "|" and '"' not in header
        self._columns, self._alike = [name.lower() for name in self._split(header)], Counter()
        columns = set(self._columns)
        lacking = [title for title, names in _NEEDED.items() if columns.isdisjoint(names)]
        if lacking or not ({"elapsed", "elapsedraw"} & columns or {"start", "end"} <= columns):
            raise ValueError(f"the header lacks {', '.join(lacking) or 'Elapsed'}. Use: {SACCT}")

    def _split(self, line: str) -> list[str]:
        fields = line.split("|") if self._is_raw else next(csv.reader([line], delimiter=self._delimiter))
        return [each.strip() for each in fields]


def _elapsed(row: dict[str, str], zone: tzinfo) -> float:
    if "elapsedraw" in row:
        return _number(row["elapsedraw"] or "0")
    if "elapsed" in row:
        # sacct says INVALID of a job that ended before it began.
        return 0 if row["elapsed"] in ("", "INVALID") else _seconds(row["elapsed"])
    start, end = _moment(row["start"], zone), _moment(row["end"], zone)
    return end - start if min(start, end) >= 0 else 0


def _limit(row: dict[str, str]) -> float:
    """UNLIMITED and Partition_Limit say nothing."""
    text, minutes = row.get("timelimit", ""), row.get("timelimitraw", "")
    return _seconds(text) if text[:1].isdecimal() else _number(minutes) * 60 if minutes.isdecimal() else 0


def _count(text: str) -> int:
    """Without --noconvert, sacct may write 2048 as 2K."""
    return round(_number(text.removesuffix("K") or "0") * (1024 if text.endswith("K") else 1))


def _seconds(text: str) -> float:
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a time such as 1-02:03:04")
    seconds = sum(_number(part or "0") * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    if seconds >= _LARGEST:
        raise ValueError(f"{text[:40]} is out of range")
    return seconds


def _moment(text: str, zone: tzinfo) -> float:
    if text.lower() in ("unknown", "none", ""):
        return -1
    if text.isdecimal():
        return _number(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a date such as 2027-01-31T18:00:00. Unset SLURM_TIME_FORMAT") from None
    if (seconds := time.replace(tzinfo=time.tzinfo or zone).timestamp()) >= _LARGEST:
        raise ValueError(f"{text[:40]} is out of range")
    return seconds


def _number(text: str) -> float:
    try:
        if abs(number := float(text)) < _LARGEST:
            return number
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None
    raise ValueError(f"{text[:40]} is out of range")
