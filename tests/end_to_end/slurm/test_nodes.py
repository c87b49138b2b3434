"""Real Slurm. Each test has its own pool, and so its own partition."""

import re

import psutil
import pytest

from nodetide.local.ports import free_ports
from tests.support.clusters import pool
from tests.support.slurm_site import OFF, UP, slurm_site
from tests.support.stack import eventually, processes_of

POOLS = {
    "kept": pool(max=2, min=1),
    "steered": pool(max=1),
    "slow": pool(max=1),
    "marked": pool(max=2),
    "forced": pool(max=1),
    "broken": pool(max=1),
    "many": pool(max=2, launch="bulk"),
}


def adjust(lines):
    """Shorter waits. Slurm gives up on `slow` long before nodetide would, and `kept` idles out at once."""
    lines = re.sub(r"(PartitionName=slow .*ResumeTimeout=)\d+", r"\g<1>20", lines)
    lines = re.sub(r"(PartitionName=kept .*SuspendTime=)\d+", r"\g<1>5", lines)
    lines = re.sub(r"(PartitionName=(kept|marked|forced|steered|slow) .*SuspendTimeout=)\d+", r"\g<1>4", lines)
    return lines + f"NodeName=static-1 NodeAddr=127.0.0.1 Port={free_ports(1)[0]}\nPartitionName=own Nodes=static-1\n"


@pytest.fixture(scope="module")
def site():
    with slurm_site(POOLS, adjust) as running:
        yield running


def test_after_slurm_gives_up_the_machine_is_deleted_and_the_node_runs_the_job(site):
    eventually(lambda: site.flags("lab-kept-1") == UP)
    site.stack.run("local", "fault", "never-boots")
    job = site.submit("slow")
    (slow,) = eventually(lambda: site.vms("lab-slow-1"))

    # The node has this reason only until Slurm has powered it down, which a look can miss.
    eventually(lambda: re.search("node lab-slow-1 reason set to: .*gave up", site.log()))
    eventually(lambda: site.vms("lab-slow-1") == [])
    eventually(lambda: site.flags("lab-slow-1") == OFF)

    site.release(job)
    eventually(lambda: site.job(job) == "COMPLETED")
    assert [vm["name"] != slow["name"] for vm in site.vms("lab-slow-1")] == [True]


def test_up_and_down_go_through_slurm_and_down_waits_for_the_job(site):
    site.stack.run("up", "lab", "steered", "--wait")
    eventually(lambda: site.flags("lab-steered-1") == UP)
    (vm,) = site.vms("lab-steered-1")
    assert site.show("lab-steered-1", "NodeAddr") == vm["address"]

    job = site.submit("steered", "srun sh -c 'touch started; until test -e finish; do sleep 0.2; done'")
    eventually((site.slurm.folder / "started").exists)
    listening = [
        c for p in processes_of(site.stack.folder) for c in connections_of(p) if c.status == psutil.CONN_LISTEN
    ]
    assert {connection.laddr.ip.split(".")[0] for connection in listening} == {"127"}
    site.stack.run("down", "lab", "lab-steered-1")
    eventually(lambda: {"drain", "power_down"} <= site.flags("lab-steered-1"))
    assert (site.job(job), site.stack.states("lab")["lab-steered-1"]) == ("RUNNING", "draining")

    (site.slurm.folder / "finish").touch()
    eventually(lambda: site.vms("lab-steered-1") == [])
    eventually(lambda: site.flags("lab-steered-1") == OFF)
    eventually(lambda: site.show("lab-steered-1", "NodeAddr") == "lab-steered-1")
    assert site.job(job) == "COMPLETED"


def connections_of(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_force_requeues_the_job_and_the_node_returns(site):
    site.stack.run("up", "lab", "forced", "--wait")
    eventually(lambda: site.flags("lab-forced-1") == UP)
    job = site.submit("forced", "sleep 600")
    eventually(lambda: site.job(job) == "RUNNING")
    site.stack.run("down", "lab", "lab-forced-1", "--force", "--wait")
    eventually(lambda: site.job(job) == "PENDING")
    site.slurm.run("scancel", job)
    eventually(lambda: site.flags("lab-forced-1") == OFF)


def test_an_admins_drain_outlasts_a_suspension_and_slurms_own_does_not(site):
    site.stack.run("up", "lab", "marked", "--count", "2", "--wait")
    eventually(lambda: site.flags("lab-marked-1") == site.flags("lab-marked-2") == UP)
    site.update("lab-marked-1", "State=DRAIN", "Reason=Low on luck; see ticket 7")
    site.update("lab-marked-2", "State=DRAIN", "Reason=Low RealMemory")
    eventually(lambda: "ticket 7" in (site.stack.home / "heads/lab/slurm.json").read_text())

    site.update("lab-marked-[1-2]", "State=POWER_DOWN")
    eventually(lambda: (site.flags("lab-marked-1"), site.flags("lab-marked-2")) == (OFF | {"drain"}, OFF))
    assert site.show("lab-marked-1", "Reason") == "Low on luck; see ticket 7"

    eventually(lambda: '"drained_off":"lab-marked-1"' in (site.stack.home / "heads/lab/slurm.json").read_text())
    site.update("lab-marked-1", "State=RESUME")
    eventually(lambda: "ticket 7" not in (site.stack.home / "heads/lab/slurm.json").read_text())
    assert "drain" not in site.flags("lab-marked-1")


def test_the_minimum_and_the_sites_own_nodes_are_never_suspended(site):
    eventually(lambda: site.flags("lab-kept-1") == UP)
    kept = site.vms("lab-kept-1")
    site.stack.run("up", "lab", "kept", "--wait")
    eventually(lambda: site.flags("lab-kept-2") == OFF)
    assert (site.flags("lab-kept-1"), site.vms("lab-kept-1")) == (UP, kept)
    assert "static" not in (site.stack.home / "hooks.log").read_text()
    assert not site.flags("static-1") & {"powered_down", "powering_down"}


def test_a_hook_whose_python_cannot_start_leaves_a_log_line_and_a_reason(site):
    with site.resume_hook_broken():
        job = site.submit("broken")
        eventually(lambda: "No module named uninstalled" in site.show("lab-broken-1", "Reason"))
    assert "resume failed: lab-broken-1" in (site.stack.home / "hooks.log").read_text()
    eventually(lambda: site.job(job) == "PENDING")
    site.slurm.run("scancel", job)


def test_instances_of_a_scale_set_run_a_job_under_their_nodes_names(site):
    job = site.submit("many", "srun printenv SLURMD_NODENAME", "-N", "2", "-o", "names")
    eventually(lambda: site.job(job) == "COMPLETED")
    assert sorted((site.slurm.folder / "names").read_text().split()) == ["lab-many-1", "lab-many-2"]
    assert ["_" in node["vm"] for node in site.stack.json("nodes", "lab") if node["pool"] == "many"] == [True] * 2


def test_a_second_service_is_refused(site):
    assert "already running" in site.stack.run("head", "run", "lab", expect=1).stderr
