"""`backup` and `restore`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, get_args

import typer

from nodetide.cli.output import AsJson, Yes, confirm, counted, note, print_json, say
from nodetide.deploy.backup_file import origin_of, rows_in, write_backup
from nodetide.head.client import Client
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.records.backups import Origin, Restored, SavedRow, Table
from nodetide.model.records.rows import CLUSTER

File = Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, show_default=False)]

# A call to the API holds 1 MiB, and should end within its time.
_BYTES_AT_ONCE, _ROWS_AT_ONCE = 800_000, 500


def backup(file: File, yes: Yes = False, as_json: AsJson = False) -> None:
    """Save the clusters, their history and the audit log to a file."""
    client = Client()
    if file.exists():
        try:
            origin_of(file)
        except BadInput:
            raise BadInput(f"{file} exists, and is no backup. Name another file.") from None
        # A nightly backup must not replace the last good one just after the tables were lost.
        if not yes and (lost := set(_clusters_in(file)) - {each.name for each in client.clusters()}):
            confirm(f"{file} holds {', '.join(sorted(lost))}, which the tables no longer do. Replace it?", "It stays.")
    if not file.parent.is_dir():
        raise BadInput(f"There is no folder {file.parent}.")
    count = write_backup(file, client.origin(), _all_rows(client))
    print_json({"file": file, "rows": count}) if as_json else say(f"Saved {counted(count, 'row')} to {file}.")


def restore(
    file: File,
    cluster: Annotated[str | None, typer.Option(help="Only this one, without the audit log.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Put back what the tables have lost, and adopt the VMs that run. Nothing is deleted or overwritten."""
    origin, client = origin_of(file), Client()
    names = _clusters_in(file)
    if cluster not in (None, *names):
        raise BadInput(f"{file} has no such cluster. It has: {', '.join(names) or 'none'}.")
    names = [cluster] if cluster else names
    _warn_of_differences(origin, client.origin())
    if not yes:
        question = f"Restore {', '.join(names) or 'the history'}, as of {origin.taken_at:%F %T} UTC?"
        confirm(question, "Nothing was restored.")

    wanted = (row for row in rows_in(file) if cluster in (None, row.partition))
    added = sum(client.restore_rows(batch).rows for batch in _in_batches(wanted))
    results, failures = [], {}
    for name in names:
        try:
            results.append(client.restore(name))
        except OperationFailed as error:
            failures[name] = str(error)
    if as_json:
        print_json({"rows": added, "clusters": results, "failures": failures})
    else:
        say("\n".join([f"Put back {counted(added, 'row')} of history.", *map(_described, results)]))
    if failures:
        causes = "".join(f"{name}: {cause}\n" for name, cause in failures.items())
        raise OperationFailed(f"{causes}Mend that, and restore again. A lost cluster stays paused until then.")


def _clusters_in(file: Path) -> list[str]:
    return [row.partition for row in rows_in(file) if (row.table, row.key) == ("records", CLUSTER)]


def _warn_of_differences(saved: Origin, present: Origin) -> None:
    if saved.deployment != present.deployment:
        note(f"The backup is of {saved.deployment}, and this is {present.deployment}. It cannot adopt the other's VMs.")
    elif saved.secret_mark != present.secret_mark:
        note(
            "The secret has changed since. Head nodes need `cluster grant` again, and the agents of old VMs go unheard."
        )


def _described(result: Restored) -> str:
    state = "is back" if result.was_lost else "was there, and keeps its file"
    lines = [f"Cluster {result.cluster} {state}. Adopted {counted(len(result.adopted), 'VM')}."]
    lines += [
        "  Azure's list can miss a new VM. So nodetide goes on adopting for 30 s, and starts no machine meanwhile."
    ]
    lines += [f"  {vm} is left as it is: {why}" for vm, why in result.left.items()]
    if result.awaits_idle:
        lines.append("  Adopted nodes count as busy, until a node-health event says that they are idle.")
    return "\n".join(lines)


def _in_batches(rows: Iterable[SavedRow]) -> Iterator[list[SavedRow]]:
    batch: list[SavedRow] = []
    size = 0
    for row in rows:
        length = len(json.dumps(row.model_dump()))
        if batch and (size + length > _BYTES_AT_ONCE or len(batch) == _ROWS_AT_ONCE):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += length
    if batch:
        yield batch


def _all_rows(client: Client) -> Iterator[SavedRow]:
    for table in get_args(Table):
        page = client.rows_after(table, None)
        while page:
            yield from page
            page = client.rows_after(table, page[-1])
