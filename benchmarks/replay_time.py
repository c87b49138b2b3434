"""`python replay_time.py [LOG]`: replays a job log, and the same ten times over. Without one, it draws 18,000 jobs."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench_stack import EXAMPLE

from nodetide.sim.replay.traces import Job, read_trace

TARGET_SECONDS, TARGET_RATIO = 30, 12
TIMEOUTS = "1m,2m,5m,10m,30m"


def drawn_jobs() -> list[Job]:
    draw = random.Random(0)
    submits = sorted(draw.uniform(0, 92 * 86400) for _ in range(18_000))
    return [Job(submit, draw.expovariate(1 / 700), 2 ** draw.randint(0, 7), -1) for submit in submits]


def seconds(folder: Path, jobs: list[Job], times: int, *options: str) -> float:
    span = jobs[-1].submit + 86400
    lines = (
        f"0 {job.submit + span * turn} -1 {job.run} {job.processors} -1 -1 -1 {job.limit}{' -1' * 9}\n"
        for turn in range(times)
        for job in jobs
    )
    (folder / "log").write_text("".join(lines))
    began = time.perf_counter()
    command = [sys.executable, "-m", "nodetide", "replay", "log", "--config", "cluster.yaml", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    jobs = read_trace(Path(sys.argv[1])) if sys.argv[1:] else drawn_jobs()
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "cluster.yaml").write_text(EXAMPLE.read_text().replace("max: 10", "max: 32"))
        once, tenfold = (seconds(Path(name), jobs, times) for times in (1, 10))
        together = seconds(Path(name), jobs, 1, "--idle-timeout", TIMEOUTS)
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        on_one_core = seconds(Path(name), jobs, 1, "--idle-timeout", TIMEOUTS)
    print(f"Replay of {len(jobs):,} jobs on 32 nodes of 4 cores (targets: {TARGET_SECONDS} s, {TARGET_RATIO} x)")
    print(f"  {once:.1f} s. Ten times as many: {tenfold:.1f} s, {tenfold / once:.1f} x")
    print(f"  Five timeouts: {together:.1f} s on {len(cores)} cores, {on_one_core / together:.2f} x as quick as on one")


if __name__ == "__main__":
    main()
