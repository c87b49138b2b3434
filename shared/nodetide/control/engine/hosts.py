"""Reads the host list, and works into it the changes that have been written beside it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict, remove_all
from nodetide.model.records import rows
from nodetide.model.records.hosts import Host, HostChanges, HostList, HostListPart, hosts_of
from nodetide.model.records.nodes import Node
from nodetide.model.records.rows import Row

# Every reader reads the waiting changes, and working them in takes a transaction.
_MOST_WAITING = 5
_MOST_SINCE_PARTS = 200
# A row holds half a million characters, and a transaction 4 MiB.
_PART_CHARACTERS = 400_000
# Of an entry: its address, its time and its punctuation.
_OTHER_CHARACTERS = 80
# With the list and its parts, they fit into a transaction.
_MOST_WORKED_IN = 80


class EnrolledHosts(NamedTuple):
    # Of the parts, which a process reads once for each version.
    version: str
    in_parts: dict[str, Host]
    # None for a machine that has left.
    changes: dict[str, Host | None]

    def by_vm(self) -> dict[str, Host]:
        return _with_changes(self.in_parts, self.changes)


class StoredHosts:
    """As of its making, which takes one scan, and a read of the parts where this process has not seen them."""

    def __init__(self, records: ClusterRecords) -> None:
        self._context, self._cluster = records.context, records.name
        found = self._context.store.scan(self._cluster, rows.HOSTS)
        self._changes = [row for row in found if row.key.startswith(rows.HOST_CHANGES)]
        self._row = next((row for row in found if row.key == rows.HOST_LIST), None)
        self._list = self._row.open_if_sound(HostList) if self._row else None
        self._in_parts = self._read_parts(self._list) if self._list else None

    def hosts(self) -> EnrolledHosts | None:
        """None before the list is first made, or while its parts are being replaced."""
        if self._list is None or self._in_parts is None:
            return None
        return EnrolledHosts(self._list.version, self._in_parts, self._since_parts(self._changes))

    def tidy(self) -> None:
        if self._list and self._in_parts is not None and len(self._changes) > _MOST_WAITING:
            taken = self._changes[:_MOST_WORKED_IN]
            since_parts = self._since_parts(taken)
            if len(since_parts) > _MOST_SINCE_PARTS:
                self._replace(_with_changes(self._in_parts, since_parts), taken)
            else:
                self._commit({rows.HOST_LIST: self._list.model_copy(update={"since_parts": since_parts})}, taken)

    def repair(self, hosts: dict[str, Host]) -> None:
        """With what the nodes' rows said after this was made."""
        is_right = not self._changes and (stored := self.hosts()) and stored.by_vm() == hosts
        if not is_right and self._replace(hosts, self._changes[:_MOST_WORKED_IN]):
            with suppress(Conflict):
                remove_all(self._context.store, self._cluster, self._changes[_MOST_WORKED_IN:])

    def _since_parts(self, changes: Iterable[Row]) -> dict[str, Host | None]:
        """Workers' clocks may differ, but a machine that has left never comes back under its name."""
        found = dict(self._list.since_parts if self._list else {})
        for change in rows.sound_records(changes, HostChanges):
            found |= {vm: host for vm, host in change.hosts.items() if found.get(vm, True) is not None}
        return found

    def _read_parts(self, head: HostList) -> dict[str, Host] | None:
        version, hosts = self._context.host_lists.get(self._cluster, ("", {}))
        if version != head.version:
            found = self._context.store.read(self._cluster, list(map(_part_key, range(head.parts))))
            parts = [part for part in rows.sound_records(found.values(), HostListPart) if part.version == head.version]
            if len(parts) < head.parts:
                return None
            hosts = {vm: host for part in parts for vm, host in part.hosts.items()}
            self._context.host_lists[self._cluster] = head.version, hosts
        return hosts

    def _replace(self, hosts: dict[str, Host], taken: list[Row]) -> bool:
        version = self._context.runtime.unique_id()
        if len(hosts) <= _MOST_SINCE_PARTS // 2:
            return self._commit({rows.HOST_LIST: HostList(version=version, since_parts=dict(hosts))}, taken)
        entries = list(hosts.items())
        length = sum(len(vm) + len(host.node) + len(host.host_key or "") + _OTHER_CHARACTERS for vm, host in entries)
        count = length // _PART_CHARACTERS + 1
        parts = {
            _part_key(n): HostListPart.model_construct(version=version, hosts=dict(entries[n::count]))
            for n in range(count)
        }
        return self._commit({rows.HOST_LIST: HostList(version=version, parts=count), **parts}, taken)

    def _commit(self, put: Mapping[str, BaseModel], taken: list[Row]) -> bool:
        """Returns whether it won the race. Whoever loses has nothing left to do."""
        store = self._context.store
        before = store.read(self._cluster, [key for key in put if key != rows.HOST_LIST])
        before |= {rows.HOST_LIST: self._row} if self._row else {}
        etags = {key: row.etag for key, row in before.items()}
        with suppress(Conflict):
            store.commit(
                self._cluster, [Row(key, put[key].model_dump_json(), etag=etags.get(key)) for key in put], taken
            )
            return True
        return False


def enrolled_hosts(records: ClusterRecords) -> EnrolledHosts:
    """It has every machine that enrolled before this call."""
    stored = StoredHosts(records)
    if (hosts := stored.hosts()) is None:
        # Another worker may just have replaced the parts.
        stored = StoredHosts(records)
        hosts = stored.hosts()
    if hosts is None:
        found = hosts_of(records.scan(rows.NODES, Node))
        stored.repair(found)
        return EnrolledHosts("", {}, dict(found))
    if records.context.tidying_hosts.acquire(blocking=False):
        # Of two at once, one would only lose the race.
        try:
            stored.tidy()
        finally:
            records.context.tidying_hosts.release()
    return hosts


def _with_changes(hosts: dict[str, Host], changes: dict[str, Host | None]) -> dict[str, Host]:
    return {vm: host for vm, host in (hosts | changes).items() if host}


def _part_key(number: int) -> str:
    return f"{rows.HOST_LIST_PARTS}{number:02}"
