"""`nodes` and `requests`."""

import sys
from collections import defaultdict
from typing import Annotated

import typer

from nodetide.cli.output import AsJson, ClusterName, in_brief, in_full, print_json, print_table
from nodetide.head.client import Client
from nodetide.model.api.views import NodeView
from nodetide.model.hostlist import fold
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import RequestState

# Beyond this, nodes that are alike share a line.
_MOST_LINES = 40


def nodes(
    cluster: ClusterName,
    pool: Annotated[str | None, typer.Option(help="Only this pool's.")] = None,
    state: Annotated[MachineState | None, typer.Option(metavar="STATE", help="Such as ready.")] = None,
    each: Annotated[bool, typer.Option("--each", help="A line for each, however many.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the nodes that have a machine."""
    found = Client().nodes(cluster, pool=pool, state=state)
    if as_json:
        return print_json(found)
    # A script that reads the lines gets one for each node.
    if len(found) > _MOST_LINES and sys.stdout.isatty() and not each:
        return _print_folded(found)
    rows = [(n.name, _state_of(n), n.size, n.priority, n.zone, n.address, n.vm, in_brief(n.reason)) for n in found]
    headers = ["NAME", "STATE", "SIZE", "PRIORITY", "ZONE", "ADDRESS", "VM", "REASON"]
    print_table(headers, rows, f"No {'such ' * bool(pool or state)}node of {cluster} has a machine.")


def requests(
    cluster: ClusterName,
    state: Annotated[RequestState | None, typer.Option(metavar="STATE", help="Such as running or failed.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the requests that are running, or finished in the last day."""
    found = Client().requests(cluster, state=state)
    if as_json:
        return print_json(found)
    rows = [(r.id, f"{r.created_at:%F %T}", r.state, r.asked, r.ready, r.reason and in_full(r.reason)) for r in found]
    print_table(["ID", "TIME (UTC)", "STATE", "ASKED", "READY", "REASON"], rows, f"{cluster} has no recent request.")


def _print_folded(found: list[NodeView]) -> None:
    alike = defaultdict(list)
    for node in found:
        alike[_state_of(node), node.size, node.priority, node.zone, node.reason and node.reason.code].append(node.name)
    rows = [(fold(names), len(names), *shared) for shared, names in alike.items()]
    print_table(["NODES", "COUNT", "STATE", "SIZE", "PRIORITY", "ZONE", "REASON"], rows, "")


def _state_of(node: NodeView) -> str:
    marks = ["busy"] * node.busy + ["outdated"] * bool(node.outdated)
    return f"{node.state} ({', '.join(marks)})" if marks else node.state
