"""Runs Grid Engine's own commands."""

import os
import tempfile
from collections.abc import Mapping

from nodetide.head.programs import run_program


class Commands:
    def output(self, *command: str) -> bytes:
        variables = {"SGE_SINGLE_LINE": "1", "LC_ALL": "C", "TZ": "UTC0"}
        return run_program(command, os.environ | variables, "Grid Engine", "sge_qmaster")

    def qconf(self, *arguments: str) -> str:
        return self.output("qconf", *arguments).decode(errors="replace").replace("\\\n", " ")

    def show(self, *arguments: str) -> dict[str, str]:
        """One object of the configuration."""
        rows = (line.split(maxsplit=1) for line in self.qconf(*arguments).splitlines())
        return {row[0]: row[1].strip() for row in rows if len(row) == 2}

    def add(self, option: str, fields: Mapping[str, str]) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write("".join(f"{key} {value}\n" for key, value in fields.items()))
            file.flush()
            self.qconf(option, file.name)
