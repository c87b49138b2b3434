"""`orphans` and `dead-letters`: what waits for an admin's decision."""

from collections.abc import Callable
from typing import Annotated

import typer

from nodetide.cli.output import AsJson, ClusterName, confirm, counted, note, print_json, print_table, say
from nodetide.head.client import Client
from nodetide.model.api.views import Settled
from nodetide.model.errors import BadInput

All = Annotated[bool, typer.Option("--all", help="Every one that is listed.")]


def orphans(
    cluster: ClusterName,
    vms: Annotated[list[str] | None, typer.Argument(metavar="[VM]...", show_default=False)] = None,
    adopt: Annotated[bool, typer.Option("--adopt", help="Take them back as ready nodes.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them, and end any job on them.")] = False,
    everything: All = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """List, adopt or delete the VMs that have the cluster's tags and no record."""
    _check_usage({"--adopt": adopt, "--delete": delete}, vms, everything)
    client = Client()
    if adopt or delete:
        names = vms or [orphan.vm for orphan in client.orphans(cluster)]
        if delete and names and not yes:
            confirm(f"Delete {counted(len(names), 'VM')}? Jobs may be running there.")
        verb, done = ("adopt", "adopted") if adopt else ("delete", "being deleted")
        return _settle(lambda: client.settle_orphans(cluster, verb, names), names, done, as_json)
    found = client.orphans(cluster)
    if as_json:
        return print_json(found)
    rows = [(o.vm, o.node, o.size, o.priority, o.zone, o.status, o.resource_group) for o in found]
    print_table(
        ["VM", "NODE", "SIZE", "PRIORITY", "ZONE", "STATUS", "GROUP"], rows, f"Every VM of {cluster} has a record."
    )


def dead_letters(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Put them back on their queues.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Throw them away.")] = False,
    everything: All = False,
    as_json: AsJson = False,
) -> None:
    """List, replay or delete the messages that were refused or kept failing."""
    _check_usage({"--replay": replay, "--delete": delete}, ids, everything)
    client = Client()
    if replay or delete:
        names = ids or [letter.id for letter in client.dead_letters()]
        verb, done = ("replay", "replayed") if replay else ("delete", "deleted")
        return _settle(lambda: client.settle_dead_letters(verb, names), names, done, as_json)
    found = client.dead_letters()
    if as_json:
        return print_json(found)
    rows = [(letter.id, f"{letter.time:%F %T}", letter.queue, letter.cluster, letter.cause) for letter in found]
    print_table(["ID", "TIME (UTC)", "QUEUE", "CLUSTER", "CAUSE"], rows, "There are no dead letters.")


def _check_usage(verbs: dict[str, bool], names: list[str] | None, everything: bool) -> None:
    chosen = [verb for verb, is_given in verbs.items() if is_given]
    if len(chosen) > 1 or (not chosen and (names or everything)):
        raise BadInput(f"Give either {' or '.join(verbs)}.")
    if chosen and bool(names) == everything:
        raise BadInput(f"With {chosen[0]}, either name them or give --all.")


def _settle(call: Callable[[], Settled], names: list[str], done: str, as_json: bool) -> None:
    settled = call() if names else Settled(done=[], refused={})
    if as_json:
        print_json(settled)
    else:
        nothing = "Nothing was done." if names else "There are none."
        say("\n".join(f"{name}: {done}" for name in settled.done) or nothing)
    for name, cause in settled.refused.items():
        note(f"{name}: {cause}")
    if settled.refused:
        raise typer.Exit(1)
