"""Real Slurm: why a job waits, what it cost, and budgets. A regular node costs 1 a second."""

import csv
import json
import os
import re
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from nodetide.local.provision.slurm import NEWEST_SUITE, OLDEST_SUITE, USUAL_SUITE
from tests.support.clusters import pool
from tests.support.slurm_site import slurm_site
from tests.support.stack import NODETIDE, eventually, eventually_equal, not_at_the_turn_of_a_month


def priced(size="Standard_D4s_v5", **settings):
    return pool(sizes=[{"name": size, "price": 3600, "spot_price": 360}], idle_timeout="1h", **settings)


POOLS = {
    "cpu": priced(max=3),
    "gpu": priced("Standard_NC48ads_A100_v4", max=1, priority="spot"),
    "scarce": priced("Standard_D8s_v5", max=1, capacity_timeout="1h"),
}
WAITING = "until test -e {0}; do sleep 0.2; done"
FORGED = "=1+1|\n999|running|<b>x</b>\x1b[2J"
OTHER_RELEASES = [pytest.param(suite, marks=pytest.mark.long) for suite in (OLDEST_SUITE, NEWEST_SUITE)]


@pytest.fixture(scope="module", params=[USUAL_SUITE, *OTHER_RELEASES])
def site(request):
    with slurm_site(POOLS, installed=True, suite=request.param) as running:
        yield running
        assert "Traceback" not in (running.stack.folder / "lab-service.log").read_text()


def as_a_user(site, job):
    """With no profile."""
    environment = site.slurm.variables() | {"NODETIDE_HOME": str(site.slurm.folder / "absent")}
    done = subprocess.run([NODETIDE, "why", job, "--json"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def cause(site, job, code):
    """As an admin, once it has that code."""

    def ask():
        return site.stack.api("GET", "/clusters/lab/why", params={"subject": job}).json().get("reason") or {}

    eventually(lambda: ask().get("code") == code)
    return ask()["message"]


def lines(site):
    return {e["job"] or e["use"]: e for e in site.stack.api("GET", "/clusters/lab/cost?by=job").json()["lines"]}


def seconds_of(site, job):
    start, end = (datetime.fromisoformat(site.job(job, column)) for column in ("StartTime", "EndTime"))
    return (end - start).total_seconds()


def test_each_job_pays_for_its_largest_share_at_the_price_of_its_vm(site):
    shares = {
        site.submit("cpu", "sleep 2", "--nodes=2", "--ntasks=5", "--mem=1", f"--job-name={FORGED}"): 1.25,
        site.submit("gpu", "sleep 2", "--gres=gpu:1", "-c2", "--mem=1", f"--account={FORGED}"): 0.05,
    }
    eventually(lambda: all(site.job(job) == "COMPLETED" for job in shares))
    shares[site.submit("cpu", "sleep 1", "--mem=11520", f"--comment={FORGED}", "--nodelist=lab-cpu-1")] = 0.75
    array = site.submit("cpu", "sleep 1", "--array=1-3", "--mem=1", "--nodelist=lab-cpu-2")
    instant = site.submit("gpu", "true", "--exclusive")
    eventually(lambda: site.slurm.run("squeue", "--noheader") == "")
    expected = {job: share * seconds_of(site, job) for job, share in shares.items()}
    expected |= {array: sum(seconds_of(site, f"{array}_{task}") for task in (1, 2, 3)) / 4}
    expected[instant] = seconds_of(site, instant) / 10
    eventually_equal(
        lambda: {job: e["total_cost"]["total"] for job, e in lines(site).items() if e["job"]},
        pytest.approx(expected, abs=0.01),
    )
    assert lines(site).keys() == {*expected, "booting", "idle", "unused"}

    rows = list(csv.DictReader(site.stack.run("cost", "--by", "account", "--csv").stdout.splitlines()))
    assert [(row["account"][:5], row["currency"]) for row in rows[:3]] == [
        ("(none", "USD"),
        ("'=1+1", "USD"),
        ("", "USD"),
    ]
    assert "\x1b" not in site.stack.run("cost", "lab", "--by", "job", "--spread").stdout


def test_a_user_and_an_admin_learn_why_a_job_waits(site):
    site.stack.fault(kind="no-capacity", target="Standard_D8s_v5")
    first = site.submit("scarce")
    eventually(lambda: "tried again at" in site.job(first, "Comment"))
    late = site.submit("scarce", "true", "--array=1-9:2", "--comment=mine")
    eventually(lambda: site.job(late, "Comment").startswith("mine nodetide: AllocationFailed: No further node of pool"))
    told = as_a_user(site, f"{late}_3")["reason"]
    assert re.search(r"pool scarce starts until it is tried again at [\d:]{8} UTC.*Standard_D8s_v5", told["message"])
    assert cause(site, f"{late}_3", "AllocationFailed") == told["message"]
    assert site.stack.api("GET", "/clusters/lab/why", params={"subject": f"{late}_4"}).status_code == 404

    site.stack.fault(kind="never-boots", count=1)
    booting, held = site.submit("cpu", "true", "--nodelist=lab-cpu-3"), site.submit("cpu", "true", "--hold")
    assert re.fullmatch(
        r"lab-cpu-3 is booting. In pool cpu that usually takes \d+s.", cause(site, booting, "NodesBooting")
    )
    assert as_a_user(site, booting)["reason"]["message"] == cause(site, booting, "NodesBooting")
    assert (cause(site, held, "JobHeldUser")[:21], as_a_user(site, held)["state"]) == (
        "The cause is Slurm's.",
        "waiting",
    )
    waiting = site.stack.api("GET", "/clusters/lab/waiting-jobs").json()
    assert (waiting[0]["count"], waiting[0]["reason"]["code"]) == (6, "AllocationFailed")

    site.slurm.run("scancel", first, booting, held)
    site.slurm.run("scontrol", "hold", late)
    eventually(lambda: site.job(late, "Comment") == "mine")
    site.slurm.run("scancel", late)
    site.stack.fault(kind="clear")
    site.stack.run("down", "lab", "lab-cpu-3", "--force")


def test_a_run_that_an_eviction_ends_is_shown_and_the_next_is_counted_too(site):
    job = site.submit("gpu", WAITING.format("evicted"), "--exclusive")
    eventually(lambda: job in lines(site))
    first_start = site.job(job, "StartTime")
    site.stack.fault(kind="evict", target=site.vms("lab-gpu-1")[0]["name"], seconds=3)
    eventually(lambda: site.job(job, "RestartCnt") == "1" and site.job(job) != "COMPLETING")
    lost = (datetime.fromisoformat(site.job(job, "SubmitTime")) - datetime.fromisoformat(first_start)).total_seconds()
    (site.slurm.folder / "evicted").touch()
    evicted = eventually(lambda: lines(site)[job]["evicted"])
    # The VM is on record as gone a moment before Slurm hears of it.
    assert (evicted["runs"], evicted["cost"]["total"]) == (1, pytest.approx(lost / 10, abs=0.5))
    site.slurm.run("scancel", job)


def test_a_used_up_budget_keeps_its_jobs_waiting_with_no_vm_and_ends_none(site):
    def apply(amount):
        budgets = [{"account": "ml", "amount": amount, "per": "month"}]
        site.stack.apply("lab", scheduler="slurm", pools=POOLS, general={"budgets": budgets})

    def submit(*options, partition="cpu"):
        return site.submit(partition, "true", "--account=ml", *options)

    def states(jobs):
        return {state for job in jobs for state in site.job(job).split()}

    not_at_the_turn_of_a_month()
    apply(1)
    running = site.submit("cpu", WAITING.format("spent"), "--account=ml", "--exclusive", "--nodelist=lab-cpu-1")
    queued, held, later = submit("--nodelist=lab-cpu-1"), submit("--hold"), submit("--begin=now+200")
    own_time = site.job(later, "EligibleTime")
    eventually(lambda: "BudgetExhausted" in site.job(queued, "Comment"))
    vms = site.stack.vms("lab")
    site.stack.run("cluster", "reset", "lab", "scarce")
    eventually(lambda: "down" not in site.flags("lab-scarce-1"))
    warm = submit("--nodelist=lab-cpu-2", "--comment=mine", "--no-requeue")
    cold, array = submit("--no-requeue", partition="scarce"), submit("--array=1-7:2")
    stopped = [queued, warm, cold, array]
    eventually(
        lambda: states(stopped) == {"PENDING"} and all("BudgetExh" in site.job(job, "Comment") for job in stopped)
    )
    assert "BudgetExhausted" in site.in_a_terminal("srun", "-Aml", "--nodelist=lab-cpu-2", "touch", "/dev/null").stderr
    other = site.submit("cpu", "true", "--account=physics", "--nodelist=lab-cpu-2")
    eventually(lambda: site.job(other) == "COMPLETED")
    assert "account ml, 1.00 USD a month, is used up" in cause(site, f"{array}_5", "BudgetExhausted")
    assert as_a_user(site, warm)["reason"]["code"] == "BudgetExhausted"
    assert (site.job(running), site.job(warm, "Requeue"), site.stack.json("budgets", "lab")[0]["exhausted"]) == (
        "RUNNING",
        "0",
        True,
    )
    assert [vm for vm in site.stack.vms("lab") if vm not in vms and "gpu" not in vm["name"]] == []

    site.kill_service()
    site.start_service()
    (site.slurm.folder / "spent").touch()
    apply(1_000_000)
    eventually(lambda: states([running, queued, warm, array]) == {"COMPLETED"})
    assert "nodetide" not in site.job(cold, "Comment")
    assert (site.job(warm, "Comment"), site.job(held, "Reason")) == ("mine", "JobHeldUser")
    assert site.job(later, "EligibleTime") == own_time
    site.slurm.run("scancel", held, later, cold)


@pytest.mark.long
@pytest.mark.parametrize("suite", [OLDEST_SUITE, USUAL_SUITE])
@pytest.mark.parametrize("prolog", [True, False])
def test_with_or_without_the_prolog_no_kind_of_job_gets_a_vm_or_stalls_the_controller(suite, prolog):
    def adjust(lines):
        return lines if prolog else re.sub("PrologSlurmctld=.*", "", lines)

    budgets = [{"account": "ml", "amount": 0, "per": "month"}]
    with slurm_site({"cpu": priced(max=30)}, adjust, suite=suite, budgets=budgets) as site:
        eventually(lambda: "ml" in (site.stack.home / "heads/lab/prolog/over-budget").read_text())
        parts = ["-Aml", "-pcpu", "--exclusive", "--wrap", "true", ":", "-Aml", "-pcpu", "-N2", "--exclusive"]
        for _ in range(3):
            site.submit("cpu", "true", "-Aml", "--array=1-6", "-c2")
            site.slurm.run("sbatch", *parts)
            time.sleep(2)
        time.sleep(25)
        states = set(site.slurm.run("squeue", "--noheader", "--format=%T %.25k").splitlines())
        assert (states, site.stack.cloud.vms()) == ({"PENDING nodetide: BudgetExhausted"}, [])
        assert "Unable to resolve" not in site.log()


@pytest.mark.long
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user.")
@pytest.mark.parametrize("private", ["jobs", "jobs,nodes"])
def test_a_user_learns_why_their_own_job_waits_and_nothing_of_the_jobs_that_slurm_hides(private):
    def as_nobody(*command):
        environment = site.slurm.variables() | {"HOME": "/nonexistent", "NODETIDE_HOME": "/nonexistent"}
        return subprocess.run(command, env=environment, user="nobody", cwd="/", capture_output=True, text=True)

    budgets = [{"account": "secret", "amount": 0, "per": "month"}]
    with slurm_site(POOLS, lambda lines: f"{lines}\nPrivateData={private}\n", budgets=budgets) as site:
        conf = site.slurm.folder / "slurm.conf"
        for path in (conf, conf.parent.parent, Path(re.search("PluginDir=(.*)", conf.read_text())[1]).parent):
            path.chmod(0o755)
        site.stack.fault(kind="no-capacity", target="Standard_D8s_v5")
        eventually(lambda: "secret" in (site.stack.home / "heads/lab/prolog/over-budget").read_text())
        hidden = [site.submit("scarce", "true", "--job-name=secret"), site.submit("cpu", "true", "--account=secret")]
        eventually(lambda: "tried again at" in site.job(hidden[0], "Comment"))
        eventually(lambda: "BudgetExhausted" in site.job(hidden[1], "Comment"))
        own = as_nobody("sbatch", "--parsable", "-pscarce", "--wrap", "true").stdout.strip()
        eventually(lambda: "AllocationFailed" in as_nobody("squeue", "--format=%k").stdout)
        assert "AllocationFailed" in as_nobody(NODETIDE, "why", own).stdout
        for job in (*hidden, "999"):
            refused = as_nobody(NODETIDE, "why", job)
            assert (refused.stdout, f"Slurm shows you no job {job}." in refused.stderr) == ("", True)
        assert "secret" not in as_nobody("scontrol", "show", "nodes").stdout
