"""The store, on Table storage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.data.tables import TableClient, TableEntity, UpdateMode

from nodetide.adapters.causes import cause_of
from nodetide.adapters.endpoints import Endpoint
from nodetide.adapters.identity import managed_identity
from nodetide.control.ports import Conflict
from nodetide.model.errors import OperationFailed
from nodetide.model.records.rows import Row

# A string property holds 64 KiB of UTF-16, where a character may take four bytes.
_CHARACTERS_PER_PROPERTY = 16_000
# Beyond this many keys, one range query beats point reads.
_MOST_POINT_READS = 3
# Keys are ASCII, and after a prefix none goes on with a tilde.
_LAST_CHARACTER = "~"
# A row's timestamp is by the service's clock.
_CLOCK_MARGIN = timedelta(minutes=5)
_LOST_A_RACE = (404, 409, 412)
_PATIENCE: dict[str, Any] = {
    "retry_total": 3,
    "retry_backoff_factor": 0.2,
    "connection_timeout": 10,
    "read_timeout": 30,
}


class TableStore:
    def __init__(self, endpoint: Endpoint, table: str) -> None:
        if endpoint.connection_string:
            secret = endpoint.connection_string.get_secret_value()
            self._table = TableClient.from_connection_string(
                secret, table, use_env_settings=endpoint.takes_proxy, **_PATIENCE
            )
        else:
            url, credential = f"https://{endpoint.name}.table.core.windows.net", managed_identity(endpoint.client_id)
            self._table = TableClient(url, table, credential=credential, **_PATIENCE)
        self._exists = False

    def read(self, partition: str, keys: Sequence[str]) -> dict[str, Row]:
        if len(keys) > _MOST_POINT_READS:
            wanted = set(keys)
            return {row.key: row for row in self.between(partition, min(keys), max(keys)) if row.key in wanted}
        found = {}
        for key in keys:
            with self._explained(), suppress(ResourceNotFoundError):
                found[key] = _row(self._table.get_entity(partition, key))
        return found

    def scan(self, partition: str, prefix: str, written_since: datetime | None = None) -> list[Row]:
        return list(map(_row, self._query(partition, prefix, prefix + _LAST_CHARACTER, written_since)))

    def between(self, partition: str, first: str, last: str) -> list[Row]:
        return list(map(_row, self._query(partition, first, last)))

    def keys(self, partition: str, prefix: str) -> list[str]:
        return [each["RowKey"] for each in self._query(partition, prefix, prefix + _LAST_CHARACTER, select=["RowKey"])]

    def partitions_with(self, key: str) -> list[str]:
        with self._explained():
            found = self._table.query_entities("RowKey eq @key", parameters={"key": key}, select=["PartitionKey"])
            return sorted(entity["PartitionKey"] for entity in found)

    def page(self, after: tuple[str, str], most: int) -> list[tuple[str, Row]]:
        # Joined by `or`, the two ranges would make the service scan the table from its start.
        for query in ("PartitionKey eq @partition and RowKey gt @key", "PartitionKey gt @partition"):
            parameters = {"partition": after[0], "key": after[1]}
            with self._explained():
                entities = self._table.query_entities(query, parameters=parameters, results_per_page=most)
                if found := list(islice(entities, most)):
                    return [(entity["PartitionKey"], _row(entity)) for entity in found]
        return []

    def commit(self, partition: str, put: Sequence[Row], remove: Sequence[Row] = ()) -> dict[str, str]:
        operations: list[Any] = [
            ("update", _entity(partition, row), {"mode": UpdateMode.REPLACE, **_unchanged(row)})
            if row.etag
            else ("create", _entity(partition, row))
            for row in put
        ]
        operations += [("delete", {"PartitionKey": partition, "RowKey": row.key}, _unchanged(row)) for row in remove]
        with self._explained():
            try:
                results = self._submit(operations)
            except HttpResponseError as error:
                if error.status_code in _LOST_A_RACE:
                    raise Conflict from None
                raise
        return {row.key: result["etag"] for row, result in zip(put, results, strict=False)}

    def _submit(self, operations: list[Any]) -> Sequence[Mapping[str, Any]]:
        # One write alone takes half the time of a transaction.
        match operations:
            case [("create", entity)]:
                return [self._table.create_entity(entity)]
            case [("update", entity, options)]:
                return [self._table.update_entity(entity, **options)]
        return self._table.submit_transaction(operations)

    def _query(
        self, partition: str, first: str, last: str, written_since: datetime | None = None, **options: Any
    ) -> Iterator[TableEntity]:
        query = "PartitionKey eq @partition and RowKey ge @first and RowKey le @last"
        parameters: dict[str, Any] = {"partition": partition, "first": first, "last": last}
        if written_since:
            query += " and Timestamp ge @since"
            parameters["since"] = written_since - _CLOCK_MARGIN
        with self._explained():
            yield from self._table.query_entities(query, parameters=parameters, **options)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            # Not at the start, so that a worker which starts during an outage can still put its message off.
            if not self._exists:
                with suppress(ResourceExistsError):
                    self._table.create_table()
                self._exists = True
            yield
        except AzureError as error:
            raise OperationFailed(f"Table storage failed: {cause_of(error)}") from error


def _unchanged(row: Row) -> dict[str, Any]:
    return {"etag": row.etag, "match_condition": MatchConditions.IfNotModified}


def _entity(partition: str, row: Row) -> dict[str, Any]:
    starts = range(0, len(row.body), _CHARACTERS_PER_PROPERTY)
    parts = {f"body{n:02}": row.body[start : start + _CHARACTERS_PER_PROPERTY] for n, start in enumerate(starts)}
    return {"PartitionKey": partition, "RowKey": row.key, "format": row.format, **parts}


def _row(entity: TableEntity) -> Row:
    body = "".join(str(entity[name]) for name in sorted(entity) if name.startswith("body"))
    return Row(entity["RowKey"], body, _format_of(entity), entity.metadata["etag"], entity.metadata["timestamp"])


def _format_of(entity: TableEntity) -> int:
    """A copy by way of CSV has it as text. No row opens as format 0."""
    text = str(entity.get("format"))
    return int(text) if text.isdecimal() else 0
