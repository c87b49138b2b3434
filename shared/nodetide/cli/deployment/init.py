"""`init`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, BeforeValidator

from nodetide.cli.files import read_line
from nodetide.cli.options import all_parsed
from nodetide.cli.output import AsJson, note, print_json, say
from nodetide.deploy.first_file import first_files
from nodetide.deploy.record import known_deployment
from nodetide.model.config import values
from nodetide.model.errors import BadInput


class _Given(BaseModel):
    name: values.Name
    scheduler: Annotated[values.Scheduler, BeforeValidator(values.lower_case)]
    key: values.SshPublicKey | None


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE")] = Path("cluster.yaml"),
    name: Annotated[str | None, typer.Option(help="The cluster's. By default the starter's, or lab.")] = None,
    scheduler: Annotated[str, typer.Option(help="slurm, gridengine, symphony, lsf or none.")] = "slurm",
    ssh_key: Annotated[Path | None, typer.Option(metavar="FILE", help="A public key, to log in to nodes.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented cluster file. For the starter, it is ready to use."""
    deployment = known_deployment()
    options: dict[str, tuple[str, object]] = {
        "name": ("--name", name or (deployment.starter.cluster if deployment and deployment.starter else "lab")),
        "scheduler": ("--scheduler", scheduler),
        "key": ("--ssh-key", ssh_key and read_line(ssh_key)),
    }
    given = all_parsed(_Given, options)
    text, scripts = first_files(given.name, given.scheduler, deployment, given.key)
    files = {file: text} | {file.parent / script: content for script, content in scripts.items()}
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content.encode():
            raise BadInput(f"{path} exists. Move it away, or name a file in another folder. Nothing was written.")
    for path, content in files.items():
        path.write_bytes(content.encode())
    print_json({"files": list(files)}) if as_json else say(f"Wrote {', '.join(map(str, files))}.")
    to_fill_in = "`azure` and `image`" if given.key else "`azure`, `ssh_public_key` and `image`"
    note(f"{'Next' if scripts else f'Fill in {to_fill_in}. Then'}: nodetide doctor {file}")
