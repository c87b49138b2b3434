"""`local up --slurm`: one private controller for the stack's Slurm clusters, and a head service for each."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from nodetide.head.client import Client
from nodetide.head.home import home
from nodetide.head.link import Link
from nodetide.head.slurm.conf import partition_of
from nodetide.head.slurm.prolog import PrologFiles
from nodetide.head.state_file import StateFile
from nodetide.local.private_slurm import PrivateSlurm
from nodetide.local.processes import Pid, start_detached, stop
from nodetide.local.provision.on_demand import need_slurm
from nodetide.local.provision.tools import other_than_own
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import fold

_NODETIDE = [sys.executable, "-P", "-m", "nodetide"]
_START_SECONDS = 60
_KEPT_UP = "SuspendExcNodes="


class _Chosen(BaseModel):
    suite: str | None = None
    # By cluster, in the order in which they came.
    lines: dict[str, str] = {}
    services: dict[str, Pid] = {}


class LocalSlurm:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = StateFile(folder / "chosen.json", _Chosen)
        self._chosen = self._file.memory

    @property
    def is_on(self) -> bool:
        return self.folder.is_dir()

    @property
    def controller(self) -> PrivateSlurm:
        return PrivateSlurm(self.folder, self._chosen.suite)

    def turn_on(self, suite: str | None) -> None:
        """Without a suite, an earlier choice stays."""
        need_slurm(self._chosen.suite if suite is None else suite)
        wanted = self._chosen.suite if suite is None else other_than_own(suite)
        if wanted != self._chosen.suite and self.pids():
            raise OperationFailed("The stack is running with another Slurm. Run `nodetide local down` first.")
        if wanted != self._chosen.suite:
            # One release cannot read all of another's.
            shutil.rmtree(self.folder / "state", ignore_errors=True)
        self.folder.mkdir(exist_ok=True)
        self._chosen.suite = wanted
        self._file.save()

    def start(self) -> None:
        """As it last ran, so that VMs which boot find their controller."""
        need_slurm(self._chosen.suite)
        controller = self.controller
        controller.prepare()
        if lines := _joined(self._chosen.lines):
            controller.start(lines)
        else:
            controller.stop_controller()

    def follow_clusters(self) -> Iterator[str]:
        """Gives Slurm each cluster's present lines. Yields what the admin should know."""
        names = [cluster.name for cluster in Client().clusters() if cluster.scheduler == "slurm"]
        chosen = self._chosen
        for name in chosen.services.keys() - set(names):
            stop(chosen.services.pop(name))
        chosen.lines = {name: lines for name, lines in chosen.lines.items() if name in names}
        for name in names:
            yield from self._renew_lines(name)
        self._file.save()
        self.start()
        for name in chosen.lines if _joined(chosen.lines) else ():
            if f"head-{name}" not in self.pids():
                self._start_service(name)

    def stop(self) -> None:
        for service in self._chosen.services.values():
            stop(service)
        self.controller.stop()

    def pids(self) -> dict[str, Pid]:
        services = {f"head-{name}": pid for name, pid in self._chosen.services.items() if pid.process()}
        return self.controller.pids() | services

    def _start_service(self, name: str) -> None:
        """Returns once it has looked at Slurm, so that the very first job is spared Slurm's periodic check."""
        first_sign, log = PrologFiles(name).time_limit, self.folder / f"head-{name}.log"
        first_sign.unlink(missing_ok=True)
        service = self._chosen.services[name] = start_detached(
            [*_NODETIDE, "head", "run", name], self._variables(), log
        )
        self._file.save()
        give_up_at = time.monotonic() + _START_SECONDS
        while "NodeName=" in self._chosen.lines[name] and not first_sign.exists():
            if not service.process() or time.monotonic() > give_up_at:
                raise OperationFailed(f"The head service of {name} did not start. See {log}.")
            time.sleep(0.05)

    def _renew_lines(self, name: str) -> Iterator[str]:
        layout, known = Link(name).layout(), self._chosen.lines
        if layout.surplus and name in known:
            yield f"Slurm keeps its lines until {fold(layout.surplus)} have drained. Apply the file again then."
            return
        pools = [pool for pool, settings in layout.spec.pools.items() if settings.max]
        is_first = next(iter(known), name) == name
        command = [*_NODETIDE, "slurm", "conf", name, *(["--default-pool", pools[0]] if is_first and pools else [])]
        done = subprocess.run(command, env=self._variables(), capture_output=True, text=True)
        if done.returncode:
            raise OperationFailed(done.stderr.strip())
        lines, others = done.stdout, "".join(text for other, text in known.items() if other != name)
        for pool in pools:
            usual, own = (f"PartitionName={each} " for each in (partition_of(name, pool), f"{name}-{pool}"))
            if usual in others or own in known.get(name, ""):
                lines = lines.replace(usual, own)
                yield f"Pool {pool} of {name} is the partition {name}-{pool}, since another cluster had its name."
        known[name] = lines

    def _variables(self) -> dict[str, str]:
        """The hosts files of this machine, and a token with fewer rights, are not for these services."""
        theirs = self.controller.variables().items()
        return {name: value for name, value in theirs if not name.startswith("NODETIDE_")} | {
            "NODETIDE_HOME": str(home())
        }


def _joined(clusters: dict[str, str]) -> str:
    """Empty if they have no node. Slurm keeps only the last line for a key."""
    lines = list(dict.fromkeys(line for text in clusters.values() for line in text.splitlines()))
    if not any(line.startswith("NodeName=") for line in lines):
        return ""
    kept_up = ",".join(line.removeprefix(_KEPT_UP) for line in lines if line.startswith(_KEPT_UP))
    others = [line for line in lines if not line.startswith(_KEPT_UP)]
    return "\n".join([*others, *([_KEPT_UP + kept_up] if kept_up else []), ""])
