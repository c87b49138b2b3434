"""A backup on disk: JSON lines in gzip. The first says whose it is, and the last how many rows lie between."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from nodetide.model.errors import BadInput
from nodetide.model.records.backups import Ending, Origin, SavedRow

# A row is far smaller, and a call to the API holds 1 MiB.
_LONGEST_LINE = 1_000_000


def write_backup(path: Path, origin: Origin, rows: Iterable[SavedRow]) -> int:
    """The file appears only once it is whole."""
    draft, count = path.with_name(f".{path.name}.{os.urandom(4).hex()}"), 0
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as raw:
            with gzip.open(raw, "wt", encoding="utf-8") as file:
                print(origin.model_dump_json(), file=file)
                for row in rows:
                    print(row.model_dump_json(), file=file)
                    count += 1
                print(Ending(rows=count).model_dump_json(), file=file)
            raw.flush()
            os.fsync(raw.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return count


def origin_of(path: Path) -> Origin:
    try:
        return Origin.model_validate_json(next(_lines(path), b""))
    except ValidationError as error:
        is_newer = any(field_error["loc"] == ("nodetide_backup",) for field_error in error.errors())
        raise BadInput(f"{path} is {'from a newer nodetide' if is_newer else 'not a backup of nodetide'}.") from None


def rows_in(path: Path) -> Iterator[SavedRow]:
    """Raises at the end if the file is not whole, so read it through once before acting on it."""
    lines = _lines(path)
    next(lines, None)
    for count, line in enumerate(lines):
        try:
            if not line.startswith(b'{"rows"'):
                yield SavedRow.model_validate_json(line)
            elif Ending.model_validate_json(line).rows == count and next(lines, None) is None:
                return
            else:
                break
        except ValidationError:
            raise BadInput(f"{path} is damaged at line {count + 2}. Nothing was restored.") from None
    raise BadInput(f"{path} lacks some of its rows. Nothing was restored.")


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) as file:
            yield from iter(lambda: file.readline(_LONGEST_LINE), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{path} is cut off, damaged, or not in gzip. Give it as `nodetide backup` wrote it.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
