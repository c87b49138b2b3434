"""Gives the demo a scratch folder, and makes sure that nothing it started outlives it."""

import os
import shutil
import signal
import tempfile
from functools import partial
from pathlib import Path

from nodetide.local.demo import flows
from nodetide.local.demo.on_gridengine import with_gridengine
from nodetide.local.demo.on_symphony import with_symphony
from nodetide.local.demo.stage import Stage
from nodetide.local.processes import adopt_orphans, kill_descendants
from nodetide.local.provision.on_demand import need_packages, need_slurm
from nodetide.local.provision.programs import GRIDENGINE_PACKAGES
from nodetide.local.provision.steps import say
from nodetide.local.provision.tools import Tools
from nodetide.model.errors import OperationFailed

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo(scheduler: str, want_slurm: bool, suite: str | None = None) -> None:
    has_slurm = scheduler == "slurm" and want_slurm and _gets_slurm(suite)
    if scheduler == "gridengine" and os.geteuid() == 0:
        need_packages("Grid Engine", GRIDENGINE_PACKAGES, Tools.in_environment().gridengine)
    adopt_orphans()
    for ending in _ENDINGS:
        signal.signal(ending, _interrupt)
    folder = Path(tempfile.mkdtemp(prefix="nodetide-demo-"))
    os.environ.update(NODETIDE_HOME=str(folder / "home"), TMPDIR=str(folder))
    keep_logs = False
    try:
        main_flow = partial(flows.with_slurm, suite=suite) if has_slurm else flows.by_hand
        {"gridengine": with_gridengine, "symphony": with_symphony}.get(scheduler, main_flow)(Stage(folder))
    except OperationFailed as error:
        keep_logs = True
        raise OperationFailed(f"The demo failed. {error}\nIts logs are in {folder}.") from None
    finally:
        _ignore_endings()
        kill_descendants()
        if not keep_logs:
            shutil.rmtree(folder)


def _gets_slurm(suite: str | None) -> bool:
    try:
        need_slurm(suite)
    except OperationFailed as error:
        if suite or os.environ.get("CI"):
            raise
        say(f"going on without Slurm. {error}")
        return False
    return True


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    _ignore_endings()
    raise KeyboardInterrupt


def _ignore_endings() -> None:
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
