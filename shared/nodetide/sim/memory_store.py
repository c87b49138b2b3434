"""Table storage in memory. It counts rows as Azure does, and can refuse as Azure does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import count

from nodetide.control.ports import MAX_TRANSACTION_ROWS, SCANNED_PER_SECOND, Conflict, neighbours
from nodetide.model.errors import OperationFailed
from nodetide.model.records.rows import Row

# Azure's target for one partition, reads and writes together.
ROWS_PER_SECOND = 2000
# A row holds 1 MiB of UTF-16.
_LONGEST_BODY = 2**19


class ServerBusy(OperationFailed):
    pass


class MemoryStore:
    def __init__(self, now: Callable[[], datetime | None] = lambda: None, is_throttled: bool = False) -> None:
        """Throttling makes sense only on a clock that moves while functions run."""
        self._now, self.is_throttled = now, is_throttled
        self.partitions: dict[str, dict[str, Row]] = defaultdict(dict)
        # By the start of their keys, such as `node`. A call that finds nothing counts as one row.
        self.rows_read = Counter[str]()
        self._served = Counter[tuple[str, int]]()
        self._etags = count()

    def read(self, partition: str, keys: Sequence[str]) -> dict[str, Row]:
        rows = self.partitions[partition]
        for run in neighbours(keys):
            self._count(partition, run[0], len(self._range(partition, run[0], run[-1])) if run[1:] else 1)
        return {key: rows[key] for key in keys if key in rows}

    def scan(self, partition: str, prefix: str) -> list[Row]:
        return self._scanned(partition, prefix, prefix + "~")

    def between(self, partition: str, first: str, last: str) -> list[Row]:
        return self._scanned(partition, first, last)

    def keys(self, partition: str, prefix: str) -> list[str]:
        return [row.key for row in self._scanned(partition, prefix, prefix + "~")]

    def partitions_with(self, key: str) -> list[str]:
        for name in self.partitions:
            self._count(name, key, len(self._range(name, "", key)))
        return sorted(name for name, rows in self.partitions.items() if key in rows)

    def page(self, after: tuple[str, str], most: int) -> list[tuple[str, Row]]:
        places = sorted((name, key) for name, rows in self.partitions.items() for key in rows if (name, key) > after)
        self._count(*after, len(places[:most]))
        return [(name, self.partitions[name][key]) for name, key in places[:most]]

    def commit(self, partition: str, put: Sequence[Row], remove: Sequence[Row] = ()) -> dict[str, str]:
        rows, touched = self.partitions[partition], [*put, *remove]
        if len(touched) > MAX_TRANSACTION_ROWS or len({row.key for row in touched}) < len(touched):
            raise ValueError("A transaction holds 100 rows at most, each of them once.")
        if any(len(row.body) > _LONGEST_BODY for row in put):
            raise ValueError("A row holds 1 MiB at most.")
        self._serve(partition, len(touched))
        for row in touched:
            if row.etag != (rows[row.key].etag if row.key in rows else None):
                raise Conflict(row.key)
        etags = {row.key: str(next(self._etags)) for row in put}
        rows.update((row.key, replace(row, etag=etags[row.key], written_at=self._now())) for row in put)
        for row in remove:
            del rows[row.key]
        return etags

    def _scanned(self, partition: str, first: str, last: str) -> list[Row]:
        keys = sorted(self._range(partition, first, last))
        self._count(partition, first, len(keys))
        return [self.partitions[partition][key] for key in keys]

    def _range(self, partition: str, first: str, last: str) -> list[str]:
        return [key for key in self.partitions[partition] if first <= key <= last]

    def _count(self, partition: str, key: str, rows: int) -> None:
        self.rows_read[key.partition("|")[0]] += max(rows, 1)
        self._serve(partition, max(rows, 1))

    def _serve(self, partition: str, rows: int) -> None:
        now = self._now() if self.is_throttled else None
        # The adapter spreads a long scan's pages over the seconds that follow.
        for later, done in enumerate(range(0, rows, SCANNED_PER_SECOND) if now else ()):
            second = partition, int(now.timestamp() if now else 0) + later
            if self._served[second] >= ROWS_PER_SECOND:
                raise ServerBusy("Table storage failed: 503 ServerBusy")
            self._served[second] += min(rows - done, SCANNED_PER_SECOND)
