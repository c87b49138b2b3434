"""The local stack with a private Slurm and the head's service."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nodetide.local.private_slurm import PrivateSlurm
from nodetide.local.provision.on_demand import need_slurm
from nodetide.local.provision.slurm import USUAL_SUITE

NODETIDE = [sys.executable, "-m", "nodetide"]


@contextmanager
def slurm_folder() -> Iterator[PrivateSlurm]:
    """Enter this before the stack starts, so that its VMs find `slurmd`."""
    with tempfile.TemporaryDirectory() as folder:
        need_slurm(USUAL_SUITE)
        slurm = PrivateSlurm(Path(folder) / "slurm", USUAL_SUITE)
        os.environ.update(slurm.environment())
        try:
            slurm.prepare()
            yield slurm
        finally:
            slurm.stop()


@contextmanager
def serving(
    slurm: PrivateSlurm, cluster: str, adjust: Callable[[str], str] = str, options: Sequence[str] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    lines = subprocess.run(
        [*NODETIDE, "slurm", "conf", cluster, *options], capture_output=True, text=True, check=True
    ).stdout
    with subprocess.Popen([*NODETIDE, "head", "run", cluster], stderr=subprocess.DEVNULL) as service:
        try:
            slurm.start(adjust(lines))
            yield service
        finally:
            service.terminate()
            slurm.stop_controller()


def was_requeued(slurm: PrivateSlurm, job: str) -> bool:
    return slurm.run("squeue", "--noheader", f"--jobs={job}", "--Format=RestartCnt").strip() != "0"
