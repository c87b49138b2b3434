"""Starting and ending processes, each by its own id."""

import ctypes
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_EXIT_SECONDS = 5


@dataclass(frozen=True)
class Pid:
    """The start time tells a process from a later one that was given the same id."""

    number: int
    started: float

    @classmethod
    def of(cls, number: int) -> "Pid":
        return cls(number, _seconds_after_boot(psutil.Process(number)))

    def process(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            found = psutil.Process(self.number)
            if abs(_seconds_after_boot(found) - self.started) < 0.1:
                if found.status() != psutil.STATUS_ZOMBIE:
                    return found
                _wait_for([found], _EXIT_SECONDS)
        return None


def start_detached(command: Sequence[str | Path], environment: Mapping[str, str], log: Path) -> Pid:
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=log.parent,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    return Pid.of(process.pid)


def stop(pid: Pid, patience: float = 15) -> None:
    """Ask it to end. Whatever is then left of it, or of what it started, is killed."""
    if process := pid.process():
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            process.terminate()
            _wait_for([process], patience)
            _kill(family)


def adopt_orphans() -> None:
    """Keep daemons that detach themselves among this process's descendants."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants() -> None:
    while living := list(filter(_is_alive, psutil.Process().children(recursive=True))):
        _kill(living)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    _wait_for(processes, _EXIT_SECONDS)


def _wait_for(processes: list[psutil.Process], patience: float) -> None:
    give_up_at = time.monotonic() + patience
    while any(map(_is_alive, processes)) and time.monotonic() < give_up_at:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    # Where nothing reaps orphans, as in many containers, an ended process stays listed.
    # It is listed so from the end of its first thread, and holds its ports until the end of its last.
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def _seconds_after_boot(process: psutil.Process) -> float:
    # Unlike the time of day, this does not change when the clock is set.
    return process.create_time() - psutil.boot_time()
