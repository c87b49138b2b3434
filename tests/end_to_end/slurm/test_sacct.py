"""The hours of `cost --by job` beside those of a real slurmdbd. A node has 4 CPUs, and costs 1 a second."""

import platform
import time
from collections import Counter

import pytest

from tests.support.accounting import accounting
from tests.support.clusters import pool
from tests.support.slurm_site import slurm_site
from tests.support.stack import eventually, eventually_equal

pytestmark = pytest.mark.long

POOLS = {"cpu": pool(sizes=[{"name": "Standard_D4s_v5", "price": 3600}], max=3, idle_timeout="1h")}
MIN_JOB_AGE = 30


@pytest.fixture(scope="module")
def site():
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    adjust = f"MinJobAge={MIN_JOB_AGE}\n{{}}".format
    with slurm_site(POOLS, adjust, suite=suite) as running, accounting(running.slurm) as running.sacct:
        yield running


def by_sacct(site):
    seconds = Counter()
    for row in site.sacct("-aXDPn", "-S", "now-1hour", "-o", "JobID,ElapsedRaw,AllocCPUS").splitlines():
        job, elapsed, cpus = row.split("|")
        seconds[job.partition("_")[0].partition("+")[0]] += int(elapsed) * int(cpus) / 4
    return seconds


def by_nodetide(site):
    lines = site.stack.json("cost", "lab", "--by", "job")["lines"]
    return {line["job"] or line["use"]: line["total_node_hours"] * 3600 for line in lines}


def see_out(site):
    eventually(lambda: site.slurm.run("squeue", "--noheader") == "", patience=180)


def test_every_kind_of_job_has_the_hours_that_sacct_has(site):
    site.submit("cpu", "sleep 8", "--nodes=3", "--ntasks=7")
    site.submit("cpu", "sleep $((SLURM_ARRAY_TASK_ID % 3))", "--array=1-40")
    requeued = site.submit("cpu", 'test "$SLURM_RESTART_COUNT" || sleep 600; sleep 3', "-c2")
    array = site.submit(
        "cpu", 'test "$SLURM_RESTART_COUNT$SLURM_ARRAY_TASK_ID" != 1 || sleep 600; sleep 2', "--array=1-3%1"
    )
    cancelled = site.submit("cpu", "sleep 600", "-c3")
    eventually(lambda: {site.job(job) for job in (requeued, f"{array}_1", cancelled)} == {"RUNNING"}, patience=180)
    time.sleep(5)
    site.slurm.run("scontrol", "requeue", f"{requeued},{array}_1")
    site.slurm.run("scancel", cancelled)
    for job in (requeued, f"{array}_1"):
        site.release(job)
    site.in_a_terminal("srun", "-p", "cpu", "-n2", "sleep", "2")
    site.slurm.run("sbatch", "-p", "cpu", "--wrap", "sleep 3", ":", "-p", "cpu", "-c2")
    see_out(site)
    eventually(lambda: by_nodetide(site).keys() - by_sacct(site).keys() == {"booting", "idle", "unused"})

    site.kill_service()
    unseen = site.submit("cpu", "sleep 3")
    eventually(lambda: site.job(unseen) == "COMPLETED")
    site.start_service()
    # A requeued run ends for us when it has left its nodes, which may be in the next second.
    theirs = by_sacct(site)
    eventually_equal(
        lambda: {job: hours for job, hours in by_nodetide(site).items() if job.isdecimal()},
        pytest.approx(theirs, abs=0.6),
    )
    assert len(theirs) == 8


def test_a_job_that_slurm_forgot_while_the_service_was_down_is_unknown(site):
    site.kill_service()
    forgotten = site.submit("cpu", "sleep 5", "--exclusive")
    eventually(lambda: forgotten not in site.slurm.run("squeue", "-h", "--states=all", "-o%i").split(), patience=180)
    site.start_service()
    ours = eventually(lambda: (found := by_nodetide(site)).get("unknown") and found)
    assert (forgotten in ours, ours["unknown"] >= by_sacct(site)[forgotten] >= 5) == (False, True)
