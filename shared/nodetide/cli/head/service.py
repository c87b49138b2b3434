"""The head node's commands: `post`, `head ...` and `slurm ...`."""

import logging
import signal
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from nodetide.cli.files import read_limited
from nodetide.cli.head.install import WithProlog, install
from nodetide.cli.output import AsJson, ClusterName, note, print_json, say
from nodetide.core.reasons import unknown_pool
from nodetide.head.api import Api, Unauthorised
from nodetide.head.head_api import keep_identity
from nodetide.head.hosts import HOSTS_VARIABLE, KNOWN_HOSTS_VARIABLE, HostFiles
from nodetide.head.link import Link, post_event
from nodetide.head.service import Service
from nodetide.head.slurm.conf import SHORTEST_SUSPEND_TIME, gres_lines
from nodetide.head.slurm.hooks import run_hook
from nodetide.head.slurm.setup import set_up
from nodetide.head.slurm.site import find_site_conf
from nodetide.head.unit import systemd_unit
from nodetide.model.api.head_views import HeadIdentity
from nodetide.model.errors import BadInput
from nodetide.model.hostlist import fold
from nodetide.model.keys import head_token
from nodetide.model.messages import events
from nodetide.model.messages.signing import MAX_PAYLOAD_BYTES
from nodetide.model.names import checked_name

head_commands = typer.Typer(help="The head node's service.", no_args_is_help=True)
slurm_commands = typer.Typer(help="Slurm's configuration lines, and its three hooks.", no_args_is_help=True)

head_commands.command()(install)

Hostlist = Annotated[str, typer.Argument(metavar="HOSTLIST", show_default=False)]


def post(
    cluster: ClusterName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One event as JSON, or - for standard input.")],
    as_json: AsJson = False,
) -> None:
    """Sign one event and put it on its queue. If the queue is away, it is delivered later."""
    event = _read_event(file, checked_name(cluster))
    trouble = post_event(event)
    if trouble:
        note(f"{trouble}\nThe event is kept in the outbox, and will be delivered later.")
    if as_json:
        print_json({"id": event.id, "type": event.type, "delivered": trouble is None})
    else:
        say(event.id)


def _read_event(file: Path, cluster: str) -> events.Event:
    content, now = read_limited(file, MAX_PAYLOAD_BYTES), datetime.now(UTC)
    try:
        if len(content) > MAX_PAYLOAD_BYTES:
            raise BadInput(f"The event is too large: over {MAX_PAYLOAD_BYTES // 1024} KiB.")
        event = events.complete_event(events.read_json(content), cluster, now)
        events.check_time(event.time, now)
    except BadInput as error:
        raise BadInput(f"{'Standard input' if str(file) == '-' else file}: {error}") from None
    return event


@head_commands.command()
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


@head_commands.command()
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
        Api(head_token(identity.key)).call(object, "GET", f"/heads/{checked_name(cluster)}/overview")
    except Unauthorised:
        raise BadInput(f"{file} does not hold a key of {cluster} that counts. Nothing was changed.") from None
    keep_identity(cluster, identity)
    say(f"This head node has key number {identity.key_number} of {cluster}.")


@head_commands.command()
def unit(
    cluster: ClusterName,
    system_files: Annotated[bool, typer.Option(help="Let it keep /etc/hosts and /etc/ssh/ssh_known_hosts.")] = True,
) -> None:
    """Print a systemd unit that runs the service as this user."""
    print(systemd_unit(checked_name(cluster), system_files), end="")


@slurm_commands.command()
def conf(
    cluster: ClusterName,
    default_pool: Annotated[str | None, typer.Option(help="Make this pool the default partition.")] = None,
    gres: Annotated[bool, typer.Option("--gres", help="Print the lines for gres.conf instead.")] = False,
    prolog: WithProlog = None,
    as_json: AsJson = False,
) -> None:
    """Print the lines for slurm.conf, and write the hook scripts that they name."""
    view = Link(cluster).layout()
    spec = view.spec
    if spec.scheduler != "slurm":
        raise BadInput(f"Cluster {cluster} has `scheduler: {spec.scheduler}`. Set it to slurm, and apply the file.")
    if default_pool and default_pool not in spec.pools:
        unknown = unknown_pool(spec, default_pool)
        raise BadInput(f"{unknown.message} {unknown.advice}")
    gpu_lines = gres_lines(spec, view.sizes)
    if gres:
        return (
            print_json({"lines": gpu_lines}) if as_json else print(*(f"{line}\n" for line in gpu_lines), sep="", end="")
        )
    lines, scripts, notes = set_up(view, find_site_conf(), default_pool, prolog)
    print_json({"lines": lines.splitlines()}) if as_json else print(lines, end="")
    note(f"Wrote the hook scripts to {scripts[0].parent}. Slurm must run them as this user.")
    for remark in notes:
        note(remark)
    if surplus := fold(view.surplus):
        note(f"Wait with these lines until {surplus} have drained. Slurm ends the jobs of a node that it loses.")
    if gpu_lines:
        note(f"The GPU nodes also need a gres.conf: `nodetide slurm conf {cluster} --gres`.")
    for name, pool in spec.pools.items():
        if pool.idle_timeout.total_seconds() < SHORTEST_SUSPEND_TIME:
            note(f"Pool {name} idles for {SHORTEST_SUSPEND_TIME} s: with less, Slurm can suspend a node under a job.")


@slurm_commands.command()
def resume(hostlist: Hostlist) -> None:
    """Slurm's ResumeProgram: ask for these nodes."""
    raise typer.Exit(run_hook("resume", hostlist))


@slurm_commands.command()
def suspend(hostlist: Hostlist) -> None:
    """Slurm's SuspendProgram: these nodes are closed and empty, so delete their VMs."""
    raise typer.Exit(run_hook("suspend", hostlist))


@slurm_commands.command("resume-fail")
def resume_fail(hostlist: Hostlist) -> None:
    """Slurm's ResumeFailProgram: delete these nodes' VMs, and power the nodes down."""
    raise typer.Exit(run_hook("resume-fail", hostlist))
