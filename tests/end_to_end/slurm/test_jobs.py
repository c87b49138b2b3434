"""Real Slurm: a job starts when its nodes are up, and is not lost before that."""

import re
import subprocess

import psutil
import pytest

from nodetide.head.slurm.addresses import NOWHERE
from tests.support.clusters import pool
from tests.support.slurm_site import slurm_site
from tests.support.stack import eventually

POOLS = {
    "cold": pool(max=2),
    "hung": pool(max=1),
    "restart": pool(max=1),
    "short": pool(max=1, sizes=["Standard_F2s_v2"], capacity_timeout="10s"),
    "shell": pool(max=2, sizes=["Standard_F4s_v2"], capacity_timeout="0s"),
    "part": pool(max=1, sizes=["Standard_D2s_v5"], capacity_timeout="3s"),
    "slow": pool(max=1),
    "broken": pool(max=1),
    "spot": pool(max=1, priority="spot"),
}


def adjust(lines):
    """Slurm gives up on `slow` long before nodetide would."""
    lines = re.sub(r"(PartitionName=slow .*ResumeTimeout=)\d+", r"\g<1>15", lines)
    return re.sub(r"SuspendTimeout=\d+", "SuspendTimeout=4", lines)


@pytest.fixture(scope="module")
def site():
    with slurm_site(POOLS, adjust) as running:
        yield running


def prologs_of(site, job):
    found = psutil.process_iter(["cmdline", "environ", "status"])
    return [
        each
        for each in found
        if str(site.stack.home / "hooks/slurm-prolog") in (each.info["cmdline"] or [])
        and (each.info["environ"] or {}).get("SLURM_JOB_ID") == job
    ]


def submit_once_only(site, partition, *options):
    """The job writes down whether Slurm may requeue it, each time that it runs."""
    script = "squeue --noheader --jobs=$SLURM_JOB_ID --Format=Requeue: >>runs-$SLURM_JOB_ID"
    return site.submit(partition, script, "--no-requeue", *options)


def runs_of(site, job):
    eventually(lambda: site.job(job) not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING"))
    assert site.job(job) == "COMPLETED"
    return (site.slurm.folder / f"runs-{job}").read_text().split()


def test_a_job_on_cold_nodes_is_started_by_its_prolog_and_not_by_the_periodic_check(site):
    job = submit_once_only(site, "cold", "--nodes=2")
    assert runs_of(site, job) == ["0"]
    assert f"prolog_running_decr: Configuration for JobId={job} is complete" in site.log()


@pytest.mark.parametrize("ending", ["cancelled", "requeued", "service killed"])
def test_the_prolog_ends_with_its_job_or_the_service(site, ending):
    site.stack.fault(kind="broken-image", target="hung")
    job = site.submit("hung", "true", *["--no-requeue"] * (ending == "service killed"))
    eventually(lambda: prologs_of(site, job) and "powering_up" in site.flags("lab-hung-1"))
    if ending == "service killed":
        eventually(lambda: site.job(job, "Requeue") == "1")
        site.kill_service()
    else:
        site.slurm.run(*(["scancel"] if ending == "cancelled" else ["scontrol", "requeuehold"]), job)
    eventually(lambda: not prologs_of(site, job))
    if ending == "service killed":
        assert (site.job(job), site.job(job, "Requeue")) == ("CONFIGURING", "0")
        site.start_service()
    site.slurm.run("scancel", job)


def test_a_job_in_the_prolog_outlasts_a_reconfiguration_of_the_controller(site):
    site.stack.fault(kind="throttle", seconds=8)
    job = submit_once_only(site, "restart")
    eventually(lambda: site.job(job, "Requeue") == "1")
    # Debian's controller would hang for ten seconds on each booting node that has no address yet.
    site.update("lab-hung-1,lab-restart-1", f"NodeAddr={NOWHERE},{NOWHERE}")
    site.slurm.run("scontrol", "reconfigure")
    assert (runs_of(site, job), site.job(job, "RestartCnt")) == (["0"], "0")


def test_a_no_requeue_job_outlasts_a_shortage_and_a_restart_of_the_service(site):
    site.stack.fault(kind="no-capacity", target="Standard_F2s_v2")
    job = submit_once_only(site, "short")
    eventually(lambda: "AllocationFailed" in site.job(job, "Comment") and site.job(job) != "CONFIGURING")
    site.kill_service()
    site.stack.fault(kind="clear")
    site.start_service()
    assert runs_of(site, job) == ["0"]


def test_a_heterogeneous_no_requeue_job_outlasts_a_shortage_although_one_part_is_on_a_running_node(site):
    warming = site.submit("cold")
    eventually(lambda: site.job(warming) == "COMPLETED")
    site.stack.fault(kind="no-capacity", target="Standard_D2s_v5")
    script = "squeue --noheader --jobs=$SLURM_JOB_ID --Format=Requeue: >>runs-$SLURM_JOB_ID"
    warm = ["--no-requeue", "-p", "cold", f"--nodelist={site.job(warming, 'NodeList')}", "--comment=mine"]
    job = site.slurm.run("sbatch", "--parsable", *warm, "--wrap", script, ":", "--no-requeue", "-p", "part").strip()
    eventually(lambda: site.job(job, "RestartCnt").split() != ["0", "0"])
    site.stack.fault(kind="clear")
    eventually(lambda: site.job(job).split() == ["COMPLETED"] * 2)
    assert (site.slurm.folder / f"runs-{job}").read_text().split() == ["0", "0"]
    comments = site.job(job, "Comment").splitlines()
    assert [line.partition("AllocationFailed")[0] for line in comments] == ["mine nodetide: "] * 2


def test_a_no_requeue_job_outlasts_resume_timeout(site):
    site.stack.fault(kind="never-boots", count=1)
    job = submit_once_only(site, "slow")
    eventually(lambda: site.job(job) in ("PENDING", "NODE_FAIL") and site.job(job, "RestartCnt") == "1")
    site.release(job)
    assert runs_of(site, job) == ["0"]


def test_a_no_requeue_job_outlasts_a_resume_hook_that_fails(site):
    with site.resume_hook_broken():
        job = submit_once_only(site, "broken")
        eventually(lambda: "No module named uninstalled" in site.show("lab-broken-1", "Reason"))
    # The hook leaves the job on its node, unless the service was quicker and has let Slurm requeue it.
    if eventually(lambda: (state := site.job(job)) not in ("CONFIGURING", "COMPLETING") and state) == "PENDING":
        site.release(job)
    assert runs_of(site, job) == ["0"]


def test_a_no_requeue_job_that_has_started_is_not_run_again(site):
    job = site.submit("spot", "touch started; sleep 600", "--no-requeue")
    eventually((site.slurm.folder / "started").exists)
    site.stack.fault(kind="evict", target=site.vms("lab-spot-1")[0]["name"], seconds=8)
    eventually(lambda: site.job(job) == "NODE_FAIL")
    assert site.job(job, "RestartCnt") == "0"


@pytest.mark.parametrize("command", ["srun", "salloc"])
def test_the_user_of_srun_or_salloc_sees_the_cause(site, command):
    site.stack.fault(kind="no-capacity", target="Standard_F4s_v2")
    done = site.in_a_terminal(command, "--partition=shell", "true")
    assert done.returncode != 0
    assert "nodetide: AllocationFailed: " in done.stderr


def test_an_srun_that_is_queued_while_its_pool_is_held_is_told_why(site):
    site.stack.run("cluster", "pause", "lab", "--note", "New image at noon.")
    try:
        eventually(lambda: "down" in site.flags("lab-shell-1") & site.flags("lab-shell-2"))
        command = ["timeout", "60", "srun", "--partition=shell", "true"]
        with subprocess.Popen(command, env=site.slurm.variables(), stderr=subprocess.PIPE, text=True) as srun:
            assert any("New image at noon." in line for line in srun.stderr)
            srun.terminate()
    finally:
        site.stack.run("cluster", "resume", "lab")
