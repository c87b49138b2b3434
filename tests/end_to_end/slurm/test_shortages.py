"""Real Slurm, while Azure has no capacity and evicts VMs."""

import re

import pytest

from tests.support.clusters import pool
from tests.support.slurm_site import OFF, UP, slurm_site
from tests.support.stack import eventually

POOLS = {
    "short": pool(max=3, sizes=["Standard_F2s_v2", "Standard_F4s_v2"], capacity_timeout="20s"),
    "spare": pool(max=1),
    "pair": pool(max=2, sizes=["Standard_F8s_v2"]),
    "spot": pool(max=1, min=1, priority="spot"),
    "debug": pool(max=1),
}


def adjust(lines):
    return re.sub(r"(PartitionName=(short|debug|spot) .*SuspendTimeout=)\d+", r"\g<1>4", lines).replace(
        "PartitionName=short ", "PartitionName=short PriorityTier=2 "
    )


@pytest.fixture(scope="module")
def site():
    with slurm_site(POOLS, adjust) as running:
        yield running


def test_with_no_offering_left_the_job_moves_to_another_partition_and_the_nodes_return_by_themselves(site):
    for size in POOLS["short"]["sizes"]:
        site.stack.run("local", "fault", "no-capacity", "--size", size)
    job = site.submit("short,spare", "true", "--comment=mine|1")
    eventually(lambda: site.job(job, "NodeList") == "lab-spare-1")
    assert site.job(job, "Comment").startswith("mine|1 nodetide: AllocationFailed: ")
    # Had it been given the pool's other nodes first, it would have been requeued again.
    assert site.job(job, "RestartCnt") == "1"
    names = [f"lab-short-{number}" for number in (1, 2, 3)]
    assert all("AllocationFailed" in site.show(name, "Reason") for name in names)
    assert all("down" in site.flags(name) for name in names[1:])
    assert len(site.stack.json("why", "lab", "lab-short-1")["tried"]) == 2

    eventually(lambda: [site.flags(name) for name in names] == [OFF] * 3)
    assert site.show("lab-short-2", "Reason") in ("none", "nodetide: back in service")
    assert site.vms("lab-short-1") == []
    eventually(lambda: site.job(job) == "COMPLETED")


def test_a_multi_node_job_gets_all_its_nodes_or_none(site):
    site.stack.run("local", "fault", "no-capacity", "--size", "Standard_F8s_v2", "--after", "1")
    job = site.submit("pair", "true", "--nodes=2")
    eventually(lambda: "AllocationFailed" in site.job(job, "Comment"))
    eventually(lambda: site.job(job) == "PENDING")
    eventually(lambda: site.vms("lab-pair-1") + site.vms("lab-pair-2") == [])
    assert site.stack.json("requests", "lab")[-1]["state"] == "failed"
    # Each such name would block the controller for ten seconds.
    assert 'resolve "lab-pair' not in (site.slurm.folder / "slurmctld.log").read_text()
    site.slurm.run("scancel", job)


def test_an_eviction_notice_requeues_the_job_and_the_minimum_is_restored(site):
    eventually(lambda: site.flags("lab-spot-1") == UP)
    job = site.submit("spot", "sleep 600")
    eventually(lambda: site.job(job) == "RUNNING")
    (old,) = site.vms("lab-spot-1")
    site.stack.run("local", "fault", "evict", old["name"], "--notice", "8")
    eventually(lambda: "gave notice" in site.job(job, "Comment"))
    eventually(lambda: site.job(job, "RestartCnt") == "1")
    site.slurm.run("scancel", job)
    eventually(lambda: [vm["name"] != old["name"] for vm in site.vms("lab-spot-1")] == [True])


def test_a_kept_node_is_held_in_slurm_too_and_returns(site):
    site.stack.run("up", "lab", "debug", "--wait")
    kept = site.vms("lab-debug-1")
    site.stack.run("keep", "lab", "lab-debug-1", "--for", "1h")
    eventually(lambda: site.flags("lab-debug-1") == {"down", "cloud", "powered_down"})
    assert ("KeptForDebugging" in site.show("lab-debug-1", "Reason"), site.vms("lab-debug-1")) == (True, kept)
    site.stack.run("down", "lab", "lab-debug-1", "--wait")
    eventually(lambda: site.flags("lab-debug-1") == OFF)
