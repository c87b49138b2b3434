"""Writes the five scripts and the registration files, and says what the scheduler's configuration needs."""

import json
import sys
from pathlib import Path
from shlex import quote
from typing import Any

from nodetide.head.home import home, write_atomically
from nodetide.head.hostfactory.templates import Template
from nodetide.model.errors import BadInput
from nodetide.model.messages.events import read_json

SCRIPTS = ("getAvailableTemplates", "requestMachines", "getRequestStatus", "requestReturnMachines", "getReturnRequests")

_SCRIPT = """\
#!/bin/sh
# Written by `nodetide hostfactory install`.
export NODETIDE_HOME={home}
log={log}
(: >>"$log") 2>/dev/null || log=/dev/null
answer=$({python} -I -m nodetide.head.hostfactory {cluster} {scheduler} {script} "$@" 2>>"$log")
code=$?
# Python itself did not get far enough to answer.
[ -n "$answer" ] || answer={last_resort} code=1
printf '%s\\n' "$answer"
exit $code
"""


def log_path() -> Path:
    return home() / "hostfactory.log"


def install(cluster: str, scheduler: str, folder: Path, name: str, templates: list[Template]) -> list[Path]:
    """Returns the files that it wrote. Other providers' entries in a registration file stay."""
    conf, entries = folder / "conf", registration(scheduler, folder, name)
    documents = {conf / file: _with_entry(conf / file, key, entry, scheduler) for file, (key, entry) in entries.items()}
    documents[conf / f"{name}prov_config.json"] = {"cluster": cluster, "NODETIDE_HOME": str(home())}
    lasting = [{key: value for key, value in each.items() if key != "availableNumber"} for each in templates]
    documents[conf / f"{name}prov_templates.json"] = {"templates": lasting}
    files = {path: (json.dumps(document, indent=2) + "\n", 0o644) for path, document in documents.items()}
    last_resort = {"status": "complete_with_error", "message": f"nodetide could not be started. See {log_path()}."}
    for script in SCRIPTS:
        values = {"home": home(), "log": log_path(), "python": sys.executable, "last_resort": json.dumps(last_resort)}
        quoted = {key: quote(str(value)) for key, value in values.items()}
        text = _SCRIPT.format(cluster=cluster, scheduler=scheduler, script=script, **quoted)
        files[folder / "scripts" / f"{script}.sh"] = text, 0o755
    for path, (text, mode) in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text, mode)
    return list(files)


def registration(scheduler: str, folder: Path, name: str) -> dict[str, tuple[str, dict[str, object]]]:
    """For each of the scheduler's files, the list and the entry that belongs in it."""
    if scheduler == "lsf":
        # LSF adds conf and scripts to these by itself.
        paths = {"confPath": str(folder), "scriptPath": str(folder)}
        return {"hostProviders.json": ("providers", {"name": name, "type": f"{name}Prov", **paths})}
    places = {
        "confPath": f"{folder}/conf/",
        "workPath": f"${{HF_WORKDIR}}/providers/{name}/",
        "logPath": "${HF_LOGDIR}/",
    }
    plugin = {"name": name, "enabled": 1, "scriptPath": f"{folder}/scripts/"}
    return {
        "hostProviders.json": ("providers", {"name": name, "enabled": 1, "plugin": name, **places}),
        "hostProviderPlugins.json": ("providerplugins", plugin),
    }


def instructions(cluster: str, scheduler: str, folder: Path, name: str, templates: list[Template]) -> list[str]:
    places = {
        "hostProviders.json": "$LSF_ENVDIR/resource_connector" if scheduler == "lsf" else "$HF_CONFDIR/providers",
        "hostProviderPlugins.json": "$HF_CONFDIR/providerplugins",
    }
    steps = [
        f'Add this to "{key}" in {places[file]}/{file}:\n{json.dumps(entry, indent=2)}'
        for file, (key, entry) in registration(scheduler, folder, name).items()
    ]
    if scheduler == "lsf":
        pairs = (pair for template in templates for pair in template["attributes"].items())
        flags = " ".join(sorted({flag for flag, value in pairs if value == ["Boolean", "1"]}))
        steps += [
            f"In lsf.shared, add {flags} to the Resource section, as Boolean.",
            f'In lsf.conf, set LSB_RC_EXTERNAL_HOST_FLAG="{flags}".',
            f"In lsb.queues, give each queue that may use these hosts RC_HOSTS={flags}.",
            "In lsb.modules, enable schmod_demand. Then run `lsadmin reconfig` and `badmin mbdrestart`.",
        ]
    else:
        steps += [
            f'Add "{name}" to the requestor\'s "providers" in $HF_CONFDIR/requestors/hostRequestors.json.',
            "Then run `egosh service stop HostFactory` and `egosh service start HostFactory`.",
        ]
    return [*steps, f"Unless DNS knows the nodes, keep their names in /etc/hosts: `nodetide head unit {cluster}`."]


def _with_entry(path: Path, key: str, entry: dict[str, object], scheduler: str) -> dict[str, Any]:
    fresh: dict[str, Any] = {key: []} if scheduler == "lsf" else {"version": 2, key: []}
    try:
        document = read_json(path.read_bytes()) if path.exists() else fresh
    except BadInput as error:
        raise BadInput(f"{path} is there already, and nothing was written: {error}") from None
    listed = document.get(key) if isinstance(document, dict) else None
    if not (isinstance(listed, list) and all(isinstance(other, dict) for other in listed)):
        raise BadInput(f'{path} is there already and has no list of "{key}", so nothing was written.')
    return {**document, key: [*(other for other in listed if other.get("name") != entry["name"]), entry]}
