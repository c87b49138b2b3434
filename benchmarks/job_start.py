"""How soon a job starts on real Slurm, with the prolog and without, and what the prolog costs."""

import re
import statistics
import subprocess
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import psutil
from bench_stack import EXAMPLE, running_stack
from slurm_stack import serving, slurm_folder

from nodetide.head.client import Client
from nodetide.head.slurm.scripts import prolog_path
from nodetide.local.private_slurm import PrivateSlurm
from nodetide.local.stand_in.faults import Fault
from nodetide.model.config.cluster_checks import parse_cluster
from nodetide.model.config.cluster_file import ClusterFile

COLD_RUNS, TASKS = 7, 5000
WARM_TURNS, WARM_RUNS = 3, 10


def apply_pools() -> None:
    """A pool for each cold job, and one with a core for each of the array's tasks."""
    document = ClusterFile(EXAMPLE.name, EXAMPLE.read_bytes()).spec.model_dump(mode="json")
    pool = document["pools"]["cpu"] | {"max": 1, "idle_timeout": "1h"}
    pools = {f"p{run}": pool for run in range(COLD_RUNS)}
    pools["array"] = pool | {"sizes": ["Standard_D96s_v5"], "max": TASKS // 48 + 1}
    Client().apply(parse_cluster(document | {"name": "hpc", "scheduler": "slurm", "pools": pools}))


def run_job(slurm: PrivateSlurm, pool: str) -> tuple[str, float, float]:
    """Its id, when it was submitted, and when its script began."""
    submitted = time.time()
    job = slurm.run("sbatch", "--parsable", "-p", pool, "--wrap", "date +%s.%N").strip()
    output = slurm.folder / f"slurm-{job}.out"
    while not (output.exists() and output.read_text().endswith("\n")):
        time.sleep(0.05)
    return job, submitted, float(output.read_text())


def logged_at(log: Path, words: str) -> float:
    return datetime.fromisoformat(re.findall(rf"\[(\S+)\] .*{words}", log.read_text())[0]).timestamp()


def measure(has_prolog: bool) -> tuple[list[float], list[float]]:
    """Seconds to a job's start: from sbatch, and from its node's registration."""
    with slurm_folder() as slurm, running_stack(boot="process") as stack:
        apply_pools()
        log, from_sbatch, from_registration = slurm.folder / "timed.log", [], []
        options = ["--prolog" if has_prolog else "--no-prolog"]
        with serving(slurm, "hpc", lambda lines: f"{lines}SlurmctldLogFile={log}\nMaxArraySize={TASKS + 1}\n", options):
            time.sleep(5)
            for run in range(COLD_RUNS):
                _, submitted, began = run_job(slurm, f"p{run}")
                from_sbatch.append(began - submitted)
                from_registration.append(began - logged_at(log, f"Node hpc-p{run}-1 now responding"))
            if has_prolog:
                compare_warm(slurm, log)
                print(f"The prolog alone, for a job on a warm node: {script_time() * 1000:.1f} ms (target: 20 ms)")
                stack.inject(Fault(kind="broken-image", target="array"))
                watch_array(slurm)
    return from_sbatch, from_registration


def compare_warm(slurm: PrivateSlurm, log: Path) -> None:
    """The settings take turns on one controller, since the differences are smaller than those between runs."""
    conf, ours = slurm.folder / "slurm.conf", f"PrologSlurmctld={prolog_path()}"
    lines, times = conf.read_text(), defaultdict(list)
    settings = {"no prolog": "", "/bin/true": "PrologSlurmctld=/bin/true", "our prolog": ours}
    for name, setting in [*settings.items()] * WARM_TURNS:
        conf.write_text(lines.replace(ours, setting))
        slurm.run("scontrol", "reconfigure")
        time.sleep(3)
        for _ in range(WARM_RUNS):
            job, _, began = run_job(slurm, "p0")
            times[name].append(began - logged_at(log, f"(?:Allocate|Started) JobId={job} "))
    for name, seconds in times.items():
        print(f"Allocation to running on a warm node, with {name}: median {statistics.median(seconds) * 1000:.0f} ms")


def script_time() -> float:
    times = []
    for _ in range(50):
        began = time.perf_counter()
        subprocess.run([prolog_path()], env={"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "hpc-p0-1"}, check=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def watch_array(slurm: PrivateSlurm) -> None:
    def prologs() -> int:
        return sum(str(prolog_path()) in (each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))

    slurm.run("sbatch", "-p", "array", f"--array=1-{TASKS}", "--wrap", "true")
    began, most = time.monotonic(), 0
    while "PENDING" in slurm.run("squeue", "--noheader", "--partition=array", "--format=%T"):
        most = max(most, prologs())
        time.sleep(0.5)
    seconds = time.monotonic() - began
    time.sleep(5)
    print(
        f"An array of {TASKS} on cold nodes, allocated in {seconds:.0f} s: {prologs()} prologs wait, {most} at the most"
    )


def main() -> None:
    names = ("sbatch to running, cold (target: 8 s)", "registration to running (2 s)")
    for name, with_it, without in zip(names, measure(has_prolog=True), measure(has_prolog=False), strict=True):
        print(f"{name}: median {statistics.median(with_it):.3f} s, slowest {max(with_it):.3f} s")
        print(f"  without the prolog: median {statistics.median(without):.3f} s, slowest {max(without):.3f} s")


if __name__ == "__main__":
    main()
