"""`explain`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from nodetide.cli.files import read_limited
from nodetide.cli.output import AsJson, print_json, say
from nodetide.core.azure.root_cause import root_cause
from nodetide.model.errors import BadInput

MAX_BYTES = 4 * 1024 * 1024


def explain(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="- is standard input.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Give the root cause of an Azure error, however it is wrapped."""
    content = read_limited(file, MAX_BYTES)
    if len(content) > MAX_BYTES:
        raise BadInput(f"{file} is larger than {MAX_BYTES // 1024**2} MiB. Cut it down to the part with the error.")
    reason = root_cause(content.decode(json.detect_encoding(content), errors="replace"))
    if reason is None:
        raise BadInput(f"{file} holds no Azure error code. Give the whole error, as Azure or its tool printed it.")
    print_json(reason) if as_json else say(f"{reason.code} ({reason.kind})\n{reason.message}\n\n{reason.advice}")
