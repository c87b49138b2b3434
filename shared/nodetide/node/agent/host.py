"""The machine that the agent runs on: its files, its commands, and what was already done to it."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from .transcript import Transcript

# Far more than is kept, so that a secret at the start of the kept part is still whole when it is looked for.
_READ_BYTES = 256 * 1024
# The mark of a machine that has been in service.
HAS_SERVED = "served"

Found = TypeVar("Found")


class Failed(Exception):
    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


class Done(NamedTuple):
    code: int
    output: str


class Host:
    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        self.transcript = Transcript()
        # No command outlasts this, so that a failure can still be reported before the boot deadline.
        self.deadline = float("inf")
        self._stuck: dict[tuple[str, ...], subprocess.Popen[bytes]] = {}

    def path(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def mark(self, name: str, until_reboot: bool = False) -> Path:
        folder = self.path("/run/nodetide") if until_reboot else self.folder / "done"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder / name

    def run(self, *command: str, timeout: float = 60) -> str:
        done = self.attempt(command, timeout)
        if done.code:
            raise Failed(f"`{shlex.join(command)}` {ending(done.code)}", done.output)
        return done.output

    def attempt(self, command: Sequence[str], timeout: float = 60, log: Path | None = None, name: str = "") -> Done:
        """Raises only if the command does not end. One that hangs on a dead mount may never end, even when killed."""
        key, name = tuple(command), name or f"`{shlex.join(command)}`"
        if key in self._stuck and self._stuck[key].poll() is None:
            raise Failed(f"{name} still hangs from last time")
        timeout = max(min(timeout, self.deadline - time.monotonic()), 1)
        # A file, since a pipe would stay open for as long as any daemon that the command starts.
        descriptor = os.open(log, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600) if log else os.memfd_create("output")
        try:
            # Through the shell, because starting a program that lies on a dead mount would hang us too.
            process = subprocess.Popen(
                ["/bin/sh", "-c", 'exec "$@"', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=descriptor,
                stderr=descriptor,
                cwd=self.root,
                start_new_session=True,
            )
            try:
                return Done(process.wait(timeout), _end_of(descriptor))
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                self._stuck[key] = process
                raise Failed(f"{name} did not end within {timeout:.0f} s", _end_of(descriptor)) from None
        finally:
            os.close(descriptor)

    def wait_for(self, find: Callable[[], Found | None], seconds: float) -> Found | None:
        give_up_at = min(time.monotonic() + seconds, self.deadline)
        while not (found := find()) and time.monotonic() < give_up_at:
            time.sleep(0.25)
        return found

    def start_unit(self, unit: str) -> None:
        started = self.attempt(["systemctl", "restart", unit], 120)
        if started.code or not self.is_active(unit):
            raise Failed(f"{unit} did not start", started.output + self.last_lines_of(unit))

    def last_lines_of(self, unit: str) -> str:
        """From the journal, and from a log of its own: slurmd with one sends only its fatal errors to the journal."""
        said = self.attempt(["systemctl", "status", "--no-pager", "--full", unit]).output
        logs = [str(log) for within in ("", "*/") for log in self.path("/var/log").glob(f"{within}{unit}*.log")]
        return said + (self.attempt(["tail", "-n", "10", *logs]).output if logs else "")

    def is_active(self, unit: str) -> bool:
        return self.attempt(["systemctl", "is-active", unit]).code == 0


def ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"


def _end_of(descriptor: int) -> str:
    start = max(os.fstat(descriptor).st_size - _READ_BYTES, 0)
    return os.pread(descriptor, _READ_BYTES, start).decode(errors="replace")
