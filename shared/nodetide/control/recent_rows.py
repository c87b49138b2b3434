"""Rows that this process has just read, for the next caller that needs the same."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from nodetide.control.ports import Store
from nodetide.model.records.rows import Row

_KEPT_FOR = timedelta(seconds=2)
_MOST = 256


class RecentRows:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], tuple[datetime, dict[str, Row]]] = {}

    def read(self, store: Store, partition: str, key: str, now: datetime) -> dict[str, Row]:
        read_at, found = self._rows.get((partition, key), (now, {}))
        if not found or now >= read_at + _KEPT_FOR:
            if len(self._rows) >= _MOST:
                self._rows.clear()
            found = store.read(partition, [key])
            self._rows[partition, key] = now, found
        return found

    def drop(self, partition: str, keys: Iterable[str]) -> None:
        for key in keys:
            self._rows.pop((partition, key), None)
