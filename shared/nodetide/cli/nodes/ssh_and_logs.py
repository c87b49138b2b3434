"""`ssh` and `logs`: ways to look inside a machine."""

import os
from typing import Annotated

import typer

from nodetide.cli.output import AsJson, ClusterName, note, print_json, print_log
from nodetide.head.client import Client
from nodetide.head.hosts import HostFiles, known_hosts_option
from nodetide.head.link import Link
from nodetide.model.errors import OperationFailed
from nodetide.model.names import ADMIN_USER, checked_name

NodeName = Annotated[str, typer.Argument(metavar="NODE", show_default=False)]


def ssh(
    cluster: ClusterName,
    node: NodeName,
    rest: Annotated[list[str] | None, typer.Argument(metavar="[SSH_OPTIONS] [COMMAND]", show_default=False)] = None,
    user: Annotated[str, typer.Option(help="Log in as this user.")] = ADMIN_USER,
) -> None:
    """Log in to a node, trusting only the host key that its agent reported."""
    machines, name = Link(checked_name(cluster)).hosts(), node.strip().lower()
    machine = next((machine for machine in machines if name in machine.names), None)
    if machine is None:
        raise OperationFailed(f"{node[:60]} has no machine with a known address. See `nodetide nodes {cluster}`.")
    if machine.host_key is None:
        cause = "its image has no SSH server, or it is from before an upgrade"
        raise OperationFailed(f"{name} reported no host key: {cause}. On the local stack, use `--boot isolated`.")
    files = HostFiles(cluster)
    files.write(machines)
    options = [known_hosts_option(files.own_known_hosts), "StrictHostKeyChecking yes", f"HostKeyAlias {name}"]
    os.execvp("ssh", ["ssh", *(f"-o{option}" for option in options), "-l", user, machine.address, *(rest or [])])


def logs(
    cluster: ClusterName,
    node: NodeName,
    every_machine: Annotated[bool, typer.Option("--all", help="Of its last 20 machines.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the end of a node's set-up output or serial console, even after its VM is gone."""
    found = Client().logs(cluster, node, every_machine)
    if as_json:
        return print_json(found)
    for log in found:
        print_log(log)
    if not found:
        note(f"No machine of {node} has left any output. See `nodetide why {cluster} {node}`.")
