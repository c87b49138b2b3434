"""The local stack with a private Slurm and the head's service."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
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


def seconds_of(*command: str) -> float:
    """The median of five runs of that command, from outside."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([*NODETIDE, *command], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def was_requeued(slurm: PrivateSlurm, job: str) -> bool:
    return slurm.run("squeue", "--noheader", f"--jobs={job}", "--Format=RestartCnt").strip() != "0"
