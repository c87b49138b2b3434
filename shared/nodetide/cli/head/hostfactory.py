"""`hostfactory ...`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from ruamel.yaml import YAML

from nodetide.cli.files import read_limited
from nodetide.cli.output import AsJson, ClusterName, counted, note, print_json, say
from nodetide.head.head_api import HeadApi
from nodetide.head.hostfactory import install as installing
from nodetide.head.hostfactory.importing import MAX_TEMPLATES_BYTES, defaults_of, import_templates
from nodetide.head.hostfactory.templates import Templates
from nodetide.model.errors import BadInput
from nodetide.model.messages.events import read_json
from nodetide.model.names import HOSTFACTORY_SCHEDULERS, checked_name, is_name

commands = typer.Typer(help="The provider for Symphony and LSF.", no_args_is_help=True)


@commands.command()
def install(
    cluster: ClusterName,
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Gets scripts and conf.", show_default=False)],
    name: Annotated[str, typer.Option(help="The provider's name in the scheduler.")] = "nodetide",
    as_json: AsJson = False,
) -> None:
    """Write the five provider scripts and the registration files, and print what the scheduler needs."""
    if not is_name(name):
        raise BadInput("--name takes up to 22 lower-case letters, digits and single hyphens.")
    api, folder = HeadApi(checked_name(cluster)), folder.expanduser().absolute()
    scheduler = api.identity().scheduler
    if scheduler not in HOSTFACTORY_SCHEDULERS:
        raise BadInput(
            f"Cluster {cluster} has `scheduler: {scheduler}`. Set it to symphony or lsf, and apply the file."
        )
    templates = Templates(cluster, scheduler, api).current()
    files = installing.install(cluster, scheduler, folder, name, templates)
    steps = installing.instructions(cluster, scheduler, folder, name, templates)
    if as_json:
        print_json({"files": files, "steps": steps})
    else:
        say("\n\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)))
    note(f"Wrote {folder}/scripts and {folder}/conf. The scheduler must run the scripts as this user.")
    note(f"They log to {installing.log_path()}.")


@commands.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Such as azureccprov_templates.json.")],
    image: Annotated[str | None, typer.Option(help="For the templates that name no usable one.")] = None,
    size: Annotated[str | None, typer.Option(help="Likewise.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a templates file of Symphony or LSF as pools, and list what could not be carried over."""
    defaults, content = defaults_of(image, size), read_limited(file, MAX_TEMPLATES_BYTES)
    try:
        if len(content) > MAX_TEMPLATES_BYTES:
            raise BadInput(f"it is larger than {MAX_TEMPLATES_BYTES // 2**20} MiB.")
        # Real files repeat keys, and their providers take the last.
        imported = import_templates(read_json(content, last_wins=True), defaults)
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    if as_json:
        print_json(imported)
    else:
        yaml = YAML()
        yaml.width = 10_000
        yaml.dump({"pools": imported.pools}, sys.stdout)
        note(f"Made {counted(len(imported.pools), 'pool')}." + " Not carried over:" * bool(imported.left_out))
        for each in imported.left_out:
            note(f"  {each['template'][:60]}: {each['key'][:80]}: {each['why']}.")
    if not imported.pools:
        raise typer.Exit(2)
