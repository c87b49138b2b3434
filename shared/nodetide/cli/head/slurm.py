"""`slurm conf`, and the three hooks."""

from typing import Annotated

import typer

from nodetide.cli.head.install import WithProlog
from nodetide.cli.output import AsJson, ClusterName, note, print_json
from nodetide.core.reasons import unknown_pool
from nodetide.head.link import Link
from nodetide.head.slurm.conf import SHORTEST_SUSPEND_TIME, gres_lines
from nodetide.head.slurm.hooks import run_hook
from nodetide.head.slurm.setup import set_up
from nodetide.head.slurm.site import find_site_conf
from nodetide.model.errors import BadInput
from nodetide.model.hostlist import fold

commands = typer.Typer(help="Slurm's configuration lines, and its three hooks.", no_args_is_help=True)

Hostlist = Annotated[str, typer.Argument(metavar="HOSTLIST", show_default=False)]


@commands.command()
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


@commands.command()
def resume(hostlist: Hostlist) -> None:
    """Slurm's ResumeProgram: ask for these nodes."""
    raise typer.Exit(run_hook("resume", hostlist))


@commands.command()
def suspend(hostlist: Hostlist) -> None:
    """Slurm's SuspendProgram: these nodes are closed and empty, so delete their VMs."""
    raise typer.Exit(run_hook("suspend", hostlist))


@commands.command("resume-fail")
def resume_fail(hostlist: Hostlist) -> None:
    """Slurm's ResumeFailProgram: delete these nodes' VMs, and power the nodes down."""
    raise typer.Exit(run_hook("resume-fail", hostlist))
