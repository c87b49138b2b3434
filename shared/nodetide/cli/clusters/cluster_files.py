"""The cluster file that a command is given."""

from pathlib import Path
from typing import Annotated

import typer

from nodetide.cli.files import read_limited
from nodetide.model.config.cluster_file import ClusterFile
from nodetide.model.config.yaml_file import MAX_FILE_BYTES, FaultyFile
from nodetide.node.cloud_init import oversize_faults

File = Annotated[Path, typer.Argument(metavar="FILE", help="A cluster file.", show_default=False)]


def read_cluster(file: Path) -> ClusterFile:
    read = ClusterFile(str(file), read_limited(file, MAX_FILE_BYTES))
    if faults := list(oversize_faults(read.spec)):
        raise FaultyFile(read.locate(faults))
    return read
