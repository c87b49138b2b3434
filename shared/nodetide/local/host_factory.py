"""Calls a provider's scripts as HostFactory and LSF's resource connector do, for the demo and the tests."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple


class Called(NamedTuple):
    code: int
    answer: dict[str, Any]


class HostFactory:
    def __init__(self, folder: Path) -> None:
        self._scripts = folder / "scripts"

    def call(self, script: str, given: object) -> Called:
        """With an input file, an empty environment and another working folder. Bytes are written as they are."""
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            file.write(given if isinstance(given, bytes) else json.dumps(given).encode())
            file.flush()
            command = [str(self._scripts / f"{script}.sh"), "-f", file.name]
            # Both streams as one, so that any stray word spoils the JSON.
            done = subprocess.run(command, env={}, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return Called(done.returncode, json.loads(done.stdout))

    def request(self, template: str, count: object, **more: object) -> dict[str, Any]:
        return self.call("requestMachines", {"template": {"templateId": template, "machineCount": count}} | more).answer

    def status(self, request_id: str) -> dict[str, Any]:
        found: dict[str, Any] = self.call("getRequestStatus", {"requests": [{"requestId": request_id}]}).answer
        return dict(found["requests"][0])

    def return_machines(self, machines: list[dict[str, Any]]) -> dict[str, Any]:
        return self.call("requestReturnMachines", {"machines": _named(machines)}).answer

    def wanted_back(self, machines: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return list(self.call("getReturnRequests", {"machines": _named(machines)}).answer["requests"])


def _named(machines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: machine[key] for key in ("name", "machineId") if key in machine} for machine in machines]
