"""What every set-up step shares."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


class SetupError(Exception):
    """A step failed. The message says why and what to do."""


def say(message: str) -> None:
    # In one write, or the lines of steps that run side by side would run together.
    print(f"setup: {message}\n", end="", file=sys.stderr, flush=True)


def run(*command: str | Path, cwd: Path | None = None, environment: dict[str, str] | None = None) -> str:
    variables = os.environ | (environment or {})
    try:
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise SetupError(f"{command[0]} is not on PATH. Install it and try again.") from None
    if done.returncode:
        tail = "\n".join((done.stdout + done.stderr).splitlines()[-15:])
        raise SetupError(f"`{' '.join(map(str, command))}` failed:\n{tail}")
    return done.stdout


def when_changed(stamp: Path, inputs: list[Path], step: Callable[[], None]) -> None:
    """Run the step unless it last succeeded with these same input files."""
    digest = hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in inputs)).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        step()
        stamp.write_text(digest)
