"""`head run`, `head key` and `head unit`."""

import logging
import signal
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from nodetide.cli.files import read_limited
from nodetide.cli.head.install import install
from nodetide.cli.output import ClusterName, say
from nodetide.head.api import Unauthorised
from nodetide.head.head_api import keep_identity, try_key
from nodetide.head.hosts import HOSTS_VARIABLE, KNOWN_HOSTS_VARIABLE, HostFiles
from nodetide.head.service import Service
from nodetide.head.unit import systemd_unit
from nodetide.model.api.head_views import HeadIdentity
from nodetide.model.errors import BadInput
from nodetide.model.messages import events
from nodetide.model.messages.signing import MAX_PAYLOAD_BYTES
from nodetide.model.names import checked_name

commands = typer.Typer(help="The head node's service.", no_args_is_help=True)

commands.command()(install)


@commands.command()
def run(
    cluster: ClusterName,
    hosts_file: Annotated[
        Path | None, typer.Option(envvar=HOSTS_VARIABLE, help="Keep the nodes' names here, such as /etc/hosts.")
    ] = None,
    known_hosts: Annotated[
        Path | None, typer.Option(envvar=KNOWN_HOSTS_VARIABLE, help="Keep their host keys here too.")
    ] = None,
) -> None:
    """Ship the outbox, apply replies to the scheduler, send snapshots and keep the hosts files, until stopped."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("nodetide").setLevel(logging.INFO)
    service = Service(checked_name(cluster), HostFiles(cluster, hosts_file, known_hosts))
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: service.stopping.set())
    service.run()


@commands.command()
def key(
    cluster: ClusterName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `cluster key` printed. - is standard input.")],
) -> None:
    """Keep a cluster's key on this head node. Its service takes it up within a minute."""
    try:
        identity = HeadIdentity.model_validate(events.read_json(read_limited(file, MAX_PAYLOAD_BYTES)))
    except ValidationError:
        raise BadInput(f"{file} is not what `nodetide cluster key` prints.") from None
    try:
        try_key(checked_name(cluster), identity)
    except Unauthorised:
        raise BadInput(f"{file} does not hold a key of {cluster} that counts. Nothing was changed.") from None
    keep_identity(cluster, identity)
    say(f"This head node has key number {identity.key_number} of {cluster}.")


@commands.command()
def unit(
    cluster: ClusterName,
    system_files: Annotated[bool, typer.Option(help="Let it keep /etc/hosts and /etc/ssh/ssh_known_hosts.")] = True,
) -> None:
    """Print a systemd unit that runs the service as this user."""
    print(systemd_unit(checked_name(cluster), system_files), end="")
