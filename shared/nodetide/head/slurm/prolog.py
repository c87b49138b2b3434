"""The service's side of the prolog, which keeps a job from starting until the service lets it go. See prolog.bash."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from nodetide.head.home import head_folder, private_folder, write_atomically
from nodetide.head.slurm.commands import Job
from nodetide.head.slurm.nodes import SlurmNode
from nodetide.model.api.jobs import ExhaustedBudget

# Each costs the head a sleeping shell, and the controller two threads.
MOST_WAITING = 100
# For the shell's clock, which counts whole seconds, and for its last call to Slurm.
_MARGIN = 6
_NO_LIMIT = 10**6


class Prologs(Protocol):
    """Jobs are named by their SLURM_JOB_ID."""

    def waiting(self) -> set[str]:
        """Also tells them that the service is alive."""

    def let_go(self, jobs: Collection[str]) -> None: ...

    def publish(self, nodes: Mapping[str, SlurmNode], timeout: int | None) -> None:
        """Which nodes are worth waiting for, and after how many seconds Slurm would fail a prolog."""

    def mark_no_requeue(self, job: Job) -> None:
        """So that its prolog makes it --no-requeue again, if the service has not."""

    def unmark(self, job: str) -> None: ...


class PrologFiles:
    def __init__(self, cluster: str) -> None:
        folder = private_folder(head_folder(cluster) / "prolog")
        # No prolog waits without it, and the service writes it at its first look.
        self.time_limit = folder / "longest"
        self._pipes, self._claims, self._marks, self._cold = (
            private_folder(folder / name) for name in ("pipes", "jobs", "no-requeue", "cold")
        )
        self._ends: dict[str, int] = {}
        self._waiting: dict[str, str] = {}
        self._published: dict[Path, str] = {}

    def waiting(self) -> set[str]:
        self._waiting = {}
        for name in {str(number) for number in range(MOST_WAITING)} - self._ends.keys():
            self._renew(name)
        for name in self._ends.keys() & os.listdir(self._claims):
            try:
                os.write(self._ends[name], b"\n")
                self._waiting[name] = (self._claims / name).read_text().strip()
            except OSError:
                # Its prolog has ended, or was killed with its job.
                self._renew(name)
        return set(self._waiting.values())

    def let_go(self, jobs: Collection[str]) -> None:
        # An empty claim is still being written.
        for name in [name for name, job in self._waiting.items() if job and job in jobs]:
            del self._waiting[name]
            self._renew(name)

    def publish(self, nodes: Mapping[str, SlurmNode], timeout: int | None) -> None:
        cold: dict[str, set[int]] = defaultdict(set)
        for name, node in nodes.items():
            stem, _, number = name.rpartition("-")
            cold[stem].update(() if node.is_up else [int(number)])
        for stem, numbers in cold.items():
            states = "".join("01"[number in numbers] for number in range(max(numbers, default=0) + 1))
            self._keep(self._cold / f"{stem}-", states)
        self._keep(self.time_limit, str(timeout - _MARGIN if timeout else _NO_LIMIT))

    def publish_budgets(self, exhausted: Collection[ExhaustedBudget]) -> None:
        """Whose jobs are to wait for the service's word, even on nodes that are up."""
        owners = (
            f"account {e.account.lower()}" if e.account else f"user {e.user}" if e.user else "all" for e in exhausted
        )
        self._keep(self.time_limit.with_name("over-budget"), "\n".join(owners))

    def mark_no_requeue(self, job: Job) -> None:
        (self._marks / job.number).write_text(f"{job.id}\n")

    def unmark(self, job: str) -> None:
        (self._marks / job).unlink(missing_ok=True)

    def _renew(self, name: str) -> None:
        """Closing a pipe ends the prolog that reads it. The next one gets a new pipe."""
        pipe = self._pipes / name
        pipe.unlink(missing_ok=True)
        if name in self._ends:
            os.close(self._ends.pop(name))
        os.mkfifo(pipe, 0o600)
        # A pipe cannot be opened for writing alone while it has no reader.
        with open(pipe, "rb+", buffering=0):
            self._ends[name] = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        with suppress(FileNotFoundError):
            (self._claims / name).unlink()

    def _keep(self, path: Path, line: str) -> None:
        if self._published.get(path) != line:
            write_atomically(path, f"{line}\n")
            self._published[path] = line
