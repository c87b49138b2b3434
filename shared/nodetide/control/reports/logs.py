"""What a machine said about its set-up and its health. It lies in the history table, and so outlasts the VM."""

import re
from contextlib import suppress
from typing import Literal

from nodetide.control.cloud.vm_spec import enrolment_token
from nodetide.control.context import Plane
from nodetide.control.ports import Conflict
from nodetide.model.reasons import without_secrets
from nodetide.model.records import rows
from nodetide.model.records.history import Log
from nodetide.model.records.nodes import Machine

KEPT_CHARACTERS = 12_000
# A serial console's blob is padded with NULs, and full of a terminal's colours.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00\r]")

Source = Literal["agent", "console"]


def log_of(plane: Plane, machine: Machine, source: Source, text: str, step: str | None = None) -> Log:
    text = without_secrets(_NOISE.sub("", text).replace(enrolment_token(plane, machine), "[hidden]"))
    # Lone surrogates are valid in JSON, and in no row.
    text = text[-KEPT_CHARACTERS:].encode(errors="replace").decode()
    return Log(node=machine.node, vm=machine.vm, time=plane.runtime.now(), source=source, step=step, text=text)


def keep_log(plane: Plane, cluster: str, log: Log) -> None:
    """Takes the place of the machine's earlier one from that source."""
    key = _key(log.vm, log.source)
    earlier = plane.history.read(cluster, [key]).get(key)
    with suppress(Conflict):
        plane.history.commit(cluster, [rows.Row(key, log.model_dump_json(), etag=earlier.etag if earlier else None)])


def logs_of(plane: Plane, cluster: str, vm: str) -> list[Log]:
    found = (row.open(Log) for row in plane.history.scan(cluster, _key(vm, "")))
    return sorted(found, key=lambda log: log.time)


def log_of_failure(plane: Plane, cluster: str, vm: str) -> Log | None:
    return next((log for log in reversed(logs_of(plane, cluster, vm)) if log.step or log.source == "console"), None)


def _key(vm: str, source: str) -> str:
    return f"{rows.LOGS}{vm}|{source}"
