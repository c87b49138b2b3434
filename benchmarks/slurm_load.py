"""Beside 2,000 nodes and 50,000 queued jobs: what the head service costs, and how long `why` takes for a job."""

import re
import time
from pathlib import Path

import psutil
from bench_stack import apply_cluster, running_stack
from busy_stack import until
from slurm_stack import seconds_of, serving, slurm_folder

from nodetide.head.client import Client
from nodetide.local.private_slurm import PrivateSlurm
from nodetide.local.provision.slurm import USUAL_SUITE
from nodetide.local.provision.tools import Tools

NODES, NODES_UP, QUEUED, SECONDS = 2000, 11, 50_000, 120
# Only the service makes these calls meanwhile.
OWN_CALLS = ("JOB_INFO", "NODE_INFO", "PARTITION_INFO", "BUILD_INFO")


def fill_the_queue(slurm: PrivateSlurm) -> str:
    """A change to some tasks of an array gives each of them a record of its own. Returns one of the last."""
    for _ in range(QUEUED // 1000):
        array = slurm.run("sbatch", "--parsable", "-p", "cpu", "--hold", "--array=0-1000", "--wrap", "true").strip()
        slurm.run("scontrol", "update", f"JobId={array}_[1-1000]", "Comment=queued")
        # Without the array's own record, squeue shows each task in a row of its own too.
        slurm.run("scancel", f"{array}_0")
    return f"{array}_500"


def sdiag(slurm: PrivateSlurm, *options: str) -> str:
    """The private Slurm has it, but not among its commands. So it runs in the place of `sinfo`, with its libraries."""
    unpacked = Tools.in_environment().slurm(USUAL_SUITE)
    loader = min([*unpacked.libraries.glob("ld-linux*")] or Path("/lib").glob("*/ld-linux*"))
    libraries, programs = unpacked.environment()["LD_LIBRARY_PATH"], unpacked.root / "usr/bin"
    command = f"{loader} --library-path {libraries} --preload libnss_wrapper.so {programs}/sdiag"
    script = (slurm.folder / "bin/sinfo").read_text().replace(f"{programs}/sinfo", command)
    return slurm.run("sh", "-c", script, "sh", *options)


def jobs_ended(report: str) -> int:
    return sum(map(int, re.findall(r"Jobs (?:completed|canceled): +(\d+)", report)))


def main() -> None:
    with slurm_folder() as slurm, running_stack(boot="process"):
        apply_cluster("hpc", "slurm", max=NODES)
        with serving(slurm, "hpc", lambda lines: f"{lines}\nMaxJobCount=100000\nMaxArraySize=10001\n") as service:
            sdiag(slurm)
            up = f"hpc-cpu-[1-{NODES_UP}]"
            slurm.run("scontrol", "update", f"NodeName={up}", "State=POWER_UP")
            until(lambda: [node.state for node in Client().nodes("hpc")] == ["ready"] * NODES_UP, patience=120)
            job = fill_the_queue(slurm)
            records = len(slurm.run("squeue", "--noheader", "--format=%A").splitlines())
            others = f"--exclude=hpc-cpu-[{NODES_UP + 1}-{NODES}]"
            slurm.run("sbatch", "-p", "cpu", others, "--array=1-10000", "--output=/dev/null", "--wrap", "sleep 1")
            time.sleep(15)
            sdiag(slurm, "--reset")
            process, began = psutil.Process(service.pid), time.monotonic()
            before = sum(process.cpu_times()[:4])
            time.sleep(SECONDS)
            used, took, report = sum(process.cpu_times()[:4]) - before, time.monotonic() - began, sdiag(slurm)
            status = Client().status("hpc", afresh=True)
            as_admin, as_user, a_node = (
                seconds_of("why", *each) for each in (("hpc", job), (job,), ("hpc", "hpc-cpu-1"))
            )
    calls = {
        name: (int(n), int(total))
        for name, n, total in re.findall(r"REQUEST_(\w+) .*count:(\d+).*total_time:(\d+)", report)
    }
    own = {name: calls.get(name, (0, 0)) for name in OWN_CALLS}
    print(f"Beside {NODES:,} nodes and {records:,} queued jobs, {jobs_ended(report) / took:.1f} ending a second")
    print(f"  its CPU, with its commands': {used / took:.1%} of a core (target: 10%)")
    print(f"  the controller's time for it: {sum(total for _, total in own.values()) / 1e6 / took:.1%} (target: 5%)")
    print(f"  a look every {took / own['NODE_INFO'][0]:.1f} s, and squeue {own['JOB_INFO'][0]} times in {took:.0f} s")
    print(f"  why CLUSTER JOB: {as_admin:.2f} s, why JOB: {as_user:.2f} s (target: 1). For a node: {a_node:.2f} s")
    if status.head_heard_at:
        print(f"  the app's last snapshot was {(status.now - status.head_heard_at).total_seconds():.0f} s old")


if __name__ == "__main__":
    main()
