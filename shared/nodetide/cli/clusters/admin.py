"""`cluster pause`, `resume`, `reset`, `key` and `rotate-key`."""

from typing import Annotated

import typer

from nodetide.cli.options import parsed
from nodetide.cli.output import AsJson, ClusterName, note, print_json, say
from nodetide.head.client import Client
from nodetide.head.head_api import HeadApi
from nodetide.head.home import known_clusters
from nodetide.model.api.views import Pause, Rotate

commands = typer.Typer()


@commands.command()
def pause(
    name: ClusterName,
    why: Annotated[str, typer.Option("--note", metavar="TEXT", help="Shown to whoever then gets no node.")] = "",
    as_json: AsJson = False,
) -> None:
    """Start no machine until `resume`. Those that run stay until they are released."""
    cluster = Client().pause(name, parsed(Pause, "--note", note=why))
    print_json(cluster) if as_json else say(f"Cluster {name} is paused. No machine starts, and running jobs go on.")


@commands.command()
def resume(name: ClusterName, as_json: AsJson = False) -> None:
    """End a pause."""
    cluster = Client().resume(name)
    print_json(cluster) if as_json else say(f"Cluster {name} starts machines again.")


@commands.command()
def reset(
    name: ClusterName, pool: Annotated[str, typer.Argument(metavar="POOL", show_default=False)], as_json: AsJson = False
) -> None:
    """Close a pool's breaker, and let it try all that is backed off."""
    view = Client().reset(name, pool)
    print_json(view) if as_json else say(f"Pool {pool} is reset: {view.outlook}.")


@commands.command()
def key(name: ClusterName) -> None:
    """Print the cluster's key, for `head key` on its head node."""
    print_json(Client().identity(name))


@commands.command("rotate-key")
def rotate_key(
    name: ClusterName,
    overlap: Annotated[str, typer.Option(metavar="TIME", help="How long the old key still counts.")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Give the cluster a new key."""
    rotated = Client().rotate_key(name, parsed(Rotate, "--overlap", overlap=overlap))
    if name in known_clusters():
        HeadApi(name).identity()
    print_json(rotated) if as_json else say(f"The old key of {name} counts until {rotated.old_key_until:%F %T} UTC.")
    note("After that, events that are signed with it are refused, even one that reports a node as busy.")
    note("A head node that does not sign in as an admin needs the new one:")
    note(f"  nodetide cluster key {name} | ssh HEAD nodetide head key {name} -")
