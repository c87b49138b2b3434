"""`doctor`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from nodetide.cli.clusters.validate import read_cluster
from nodetide.cli.edition import is_a_heads_package
from nodetide.cli.output import AsJson, counted, one_line, print_json, say
from nodetide.doctor.findings import Finding, skipped
from nodetide.doctor.on_head import check_head, is_head_of
from nodetide.head.link import Link
from nodetide.head.profile import profile_path, read_profile
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.names import is_name
from nodetide.model.validation import FieldError

# The JSON keeps the name that was released.
_SHOWN_AS = {"way out": "outbound access"}
_INDENT = " " * 26
_NOT_FROM_HERE = "Its checks need the cluster file, and an admin's machine."


def doctor(
    file: Annotated[Path, typer.Argument(metavar="CLUSTER_FILE", help="On a head node, the cluster's name will do.")],
    head: Annotated[
        bool | None, typer.Option(help="Check this machine as the head node. By default, if it is one.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, max=3600, help="Seconds to wait for the round trip.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Find what would keep a cluster from working, before money is spent."""
    is_a_name = is_name(str(file)) and not file.is_file() and is_head_of(str(file))
    read = None if is_a_name else read_cluster(file)
    findings = []
    for finding in _of_file(read.spec, head, timeout) if read else _of_name(str(file), timeout):
        if read and finding.path:
            finding.line = read.locate([FieldError(path=finding.path, message="")])[0].line
        findings.append(finding)
        if not as_json:
            _show(finding, file)
    problems, warnings = (sum(each.status == status for each in findings) for status in ("problem", "warning"))
    if as_json:
        print_json({"ok": not problems, "findings": findings})
    else:
        say(f"\n{counted(problems, 'problem')}, {counted(warnings, 'warning')}.")
    raise typer.Exit(1 if problems else 0)


def _of_name(cluster: str, patience: float) -> Iterator[Finding]:
    yield skipped(_NOT_FROM_HERE, "azure")
    spec = None
    # The check of the key then says why not.
    with suppress(BadInput, OperationFailed):
        spec = Link(cluster).layout().spec
    yield from check_head(cluster, spec, patience)


def _of_file(spec: ClusterSpec, head: bool | None, patience: float) -> Iterator[Finding]:
    if not is_a_heads_package() and (not profile_path().exists() or read_profile().is_an_admins):
        from nodetide.cli.deployment.sign_in import azure_or_stand_in
        from nodetide.doctor.in_azure import check_azure

        yield from check_azure(azure_or_stand_in(), spec)
    else:
        yield skipped(_NOT_FROM_HERE, "azure")
    if is_head_of(spec.name) if head is None else head:
        yield from check_head(spec.name, spec, patience)
    else:
        yield skipped(f"Once it is set up, run `sudo nodetide doctor {spec.name}` there.", "head node")


def _show(finding: Finding, file: Path) -> None:
    where = f" ({file}:{finding.line})" if finding.line else ""
    say(f"{finding.status:9}{_SHOWN_AS.get(finding.check, finding.check):17}{one_line(finding.message)}{where}")
    if finding.advice:
        say(f"{_INDENT}{one_line(finding.advice)}")
