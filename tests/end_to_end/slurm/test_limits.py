"""Real Slurm, with jobs that are too large for the cluster's limits or Azure's quota."""

import re
from datetime import datetime, timedelta

import pytest

from tests.support.clusters import pool
from tests.support.slurm_site import slurm_site
from tests.support.stack import eventually

POOLS = {
    "quota": pool(max=4, sizes=["Standard_F2s_v2"]),
    "first": pool(max=2, sizes=["Standard_E16s_v5"]),
    "second": pool(max=2, sizes=["Standard_D2s_v5"]),
    "large": pool(max=3, sizes=["Standard_D16s_v5"]),
}
WAITING = "until test -e {0}; do sleep 0.2; done"


def adjust(lines):
    lines = re.sub(r"SuspendTimeout=\d+", "SuspendTimeout=4", re.sub(r"SuspendTime=\d+", "SuspendTime=8", lines))
    return lines.replace("PartitionName=first ", "PartitionName=first PriorityTier=2 ")


@pytest.fixture(scope="module")
def site():
    with slurm_site(POOLS, adjust, limits={"max_cores": 30}) as running:
        yield running


def created(site, pool):
    return {call.path for call in site.stack.cloud.calls() if call.method == "PUT" and f"/lab-{pool}-" in call.path}


def test_a_job_that_the_quota_cannot_hold_starts_no_vm_blocks_nobody_and_runs_once_it_is_raised(site):
    site.stack.fault(kind="quota", target="Standard_F2s_v2", count=6)
    wide = site.submit("quota", "true", "--nodes=4", "--no-requeue", "--comment=mine")
    eventually(lambda: site.job(wide, "Reason") == "BeginTime" and "raise" in site.job(wide, "Comment"))
    assert site.job(wide, "Comment").startswith("mine nodetide: QuotaExceeded: 4 nodes need 8 vCPUs")
    assert created(site, "quota") == set()
    assert eventually(lambda: site.stack.json("status", "lab")["unmet"])[0]["jobs"] == wide
    assert site.stack.json("why", "lab", wide)["reason"]["code"] == "QuotaExceeded"

    small = site.submit("quota")
    eventually(lambda: site.job(small) == "COMPLETED")
    assert (len(created(site, "quota")), site.job(wide, "RestartCnt")) == (1, "1")

    site.stack.fault(kind="quota", target="Standard_F2s_v2", count=8)
    eventually(lambda: site.job(wide) == "COMPLETED")
    assert (site.job(wide, "Comment"), site.job(wide, "Requeue")) == ("mine", "0")


def test_a_job_that_names_two_partitions_runs_in_the_one_where_it_fits(site):
    job = site.submit("first,second", "true", "--nodes=2")
    eventually(lambda: site.job(job) == "COMPLETED")
    assert (site.job(job, "NodeList"), created(site, "first")) == ("lab-second-[1-2]", set())


def test_a_job_waits_for_max_cores_to_be_raised_and_then_for_another_job_to_end(site):
    other = site.submit("second", WAITING.format("finish"))
    eventually(lambda: site.job(other) == "RUNNING")
    wide = site.submit("large", "true", "--nodes=2", "--array=7") + "_7"
    eventually(lambda: "Raise limits.max_cores to 32 " in site.job(wide, "Comment"))

    site.stack.apply("lab", scheduler="slurm", pools=POOLS, limits={"max_cores": 32})
    eventually(lambda: "when other nodes have gone" in site.job(wide, "Comment"))
    assert created(site, "large") == set()

    (site.slurm.folder / "finish").touch()
    eventually(lambda: site.job(wide) == "COMPLETED")
    assert (len(created(site, "large")), site.job(wide, "RestartCnt")) == (2, "1")


def test_a_job_whose_user_asks_for_fewer_nodes_goes_on(site):
    job = site.submit("large", "true", "--nodes=3")
    eventually(lambda: site.job(job, "Reason") == "BeginTime" and "fewer nodes" in site.job(job, "Comment"))
    eventually(lambda: site.job(job, "StartTime") > (datetime.now().astimezone() + timedelta(minutes=5)).isoformat())
    site.slurm.run("scontrol", "update", f"JobId={job}", "NumNodes=1-1")
    eventually(lambda: site.job(job) == "COMPLETED")


def test_a_heterogeneous_job_waits_as_a_whole(site):
    parts = ["--no-requeue", "-p", "large", "--nodes=3", "--wrap", "true", ":", "--no-requeue", "-p", "second"]
    job = site.slurm.run("sbatch", "--parsable", *parts).strip()
    eventually(lambda: "Raise limits.max_cores to 50 " in site.job(job, "Comment"))
    eventually(lambda: site.job(job).split() == ["PENDING"] * 2)
    site.stack.apply("lab", scheduler="slurm", pools=POOLS, limits={"max_cores": 100})
    eventually(lambda: site.job(job).split() == ["COMPLETED"] * 2)
    assert "nodetide" not in site.job(job, "Comment")
