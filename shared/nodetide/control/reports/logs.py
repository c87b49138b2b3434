"""What a machine said about its set-up and its health. It lies in the history table, and so outlasts the VM."""

import re
from contextlib import suppress
from typing import Literal

from nodetide.control.cloud.vm_spec import enrolment_token
from nodetide.control.context import Context
from nodetide.control.ports import Conflict
from nodetide.model.reasons import fit_to_store
from nodetide.model.records import rows
from nodetide.model.records.logs import Log
from nodetide.model.records.nodes import Machine

KEPT_CHARACTERS = 12_000
# A serial console's blob is padded with NULs, and full of a terminal's colours.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00\r]")

Source = Literal["agent", "console"]


def log_of(context: Context, machine: Machine, source: Source, text: str, step: str | None = None) -> Log:
    text = fit_to_store(_NOISE.sub("", text).replace(enrolment_token(context, machine), "[hidden]"))[-KEPT_CHARACTERS:]
    return Log(node=machine.node, vm=machine.vm, time=context.runtime.now(), source=source, step=step, text=text)


def keep_log(context: Context, cluster: str, log: Log) -> None:
    """Takes the place of the machine's earlier one from that source."""
    key = _key(log.vm, log.source)
    earlier = context.history.read(cluster, [key]).get(key)
    with suppress(Conflict):
        context.history.commit(cluster, [rows.Row(key, log.model_dump_json(), etag=earlier.etag if earlier else None)])


def logs_of(context: Context, cluster: str, vm: str) -> list[Log]:
    found = rows.sound_records(context.history.scan(cluster, _key(vm, "")), Log)
    return sorted(found, key=lambda log: log.time)


def log_of_failure(context: Context, cluster: str, vm: str) -> Log | None:
    return next((log for log in reversed(logs_of(context, cluster, vm)) if log.step or log.source == "console"), None)


def _key(vm: str, source: str) -> str:
    return f"{rows.LOGS}{vm}|{source}"
