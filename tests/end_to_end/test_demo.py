import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.stack import NODETIDE, SLOW_POLLING, processes_of


@pytest.fixture
def scratch():
    # Short, because munge's socket lies in it.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def start_demo(scratch, *options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | SLOW_POLLING | {"TMPDIR": str(scratch)}
    return subprocess.Popen([NODETIDE, "demo", *options], env=environment, start_new_session=True, **pipes)


def assert_nothing_is_left(scratch):
    assert (processes_of(scratch), list(scratch.iterdir())) == ([], [])


def test_real_slurm_jobs_get_their_vms_and_release_them(scratch):
    demo = start_demo(scratch)
    results, progress = demo.communicate(timeout=400)
    assert demo.returncode == 0, progress
    assert all(f"Hello from lab-cpu-{number}" in results for number in (1, 2, 3))
    assert "VMs created: 3. Deleted: 3. Left: 0." in results
    assert all(state in progress for state in ("powering_up", "booting", "ready", "COMPLETED", "gone"))
    assert_nothing_is_left(scratch)


def test_without_slurm_the_demo_says_so_and_drives_the_same_flow(scratch):
    demo = start_demo(scratch, "--no-slurm")
    results, progress = demo.communicate(timeout=400)
    assert demo.returncode == 0, progress
    assert "`nodetide up` and `down` stand in" in results
    assert "VMs created: 3. Deleted: 3. Left: 0." in results
    assert_nothing_is_left(scratch)


@pytest.mark.parametrize(
    ("scheduler", "words"),
    [
        ("symphony", "52 of 50 ready"),
        pytest.param("gridengine", "JobNeverFits", marks=pytest.mark.skipif(os.geteuid() != 0, reason="needs root")),
    ],
)
def test_each_other_scheduler_has_its_flow(scratch, scheduler, words):
    demo = start_demo(scratch, "--scheduler", scheduler)
    results, progress = demo.communicate(timeout=400)
    assert (demo.returncode, words in results, "No VM is left." in results) == (0, True, True), progress
    assert_nothing_is_left(scratch)


@pytest.mark.parametrize("moment", ["nodetide local up", "The nodes are idle"])
def test_ctrl_c_leaves_no_process_behind(scratch, moment):
    demo = start_demo(scratch)
    assert any(moment in line for line in demo.stderr)
    for _ in range(2):
        os.killpg(demo.pid, signal.SIGINT)
    _, progress = demo.communicate(timeout=120)
    assert demo.returncode != 0
    assert "Traceback" not in progress
    assert_nothing_is_left(scratch)
