"""Debian's real Grid Engine. Each test has a pool of its own. A node has two slots and 3 GiB, and costs 1 a second."""

import json
import os

import pytest

from tests.support.cell_site import cell_site
from tests.support.clusters import pool
from tests.support.stack import eventually, eventually_equal, not_at_the_turn_of_a_month

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="a private cell needs root")


POOL = pool(sizes=[{"name": "Standard_F2s_v2", "spot_price": 3600}], max=4, priority="spot", idle_timeout="2s")
POOLS = {name: {**POOL} for name in ("packed", "wide", "evicted", "drained", "paid")}
POOLS["many"] = POOL | {"launch": "bulk"}


@pytest.fixture(scope="module")
def site():
    with cell_site(POOLS) as running:
        yield running


def see_out(site, name):
    eventually(lambda: site.exec_hosts(name) == [] and site.vms(name) == {})


def test_array_tasks_are_packed_by_memory_and_jobs_that_cannot_start_start_nothing(site):
    held = site.submit("packed", "-h")
    waiting = {
        held: "JobHeld",
        site.submit("packed", "-hold_jid", held): "JobHeld",
        site.submit("packed", "-a", "203701010000"): "JobHeld",
        site.submit("packed", "-l", "h_vmem=9G"): "JobNeverFits",
        site.submit("packed", "-pe", "mpi", "9"): "JobNeverFits",
        site.submit("packed", "-l", "h=elsewhere*"): "JobNeverFits",
        site.submit("packed", "-o", "/absent/folder/output"): "JobInError",
    }
    site.submit("packed", "-t", "1-5:2", "-l", "h_vmem=2G", script=site.until_told("array"))
    eventually(lambda: site.notes("array") == ["start"] * 3)
    site.tell("array")
    see_out(site, "packed")
    assert {job: site.stack.json("why", "lab", job)["reason"]["code"] for job in waiting} == waiting
    assert (site.created("packed"), site.notes("array").count("end")) == (3, 3), site.log()
    assert "lab-packed" not in site.cell.run("qconf", "-sq", "all.q").replace("@lab-packed", "")


def test_the_first_node_of_a_wide_job_does_not_idle_out_while_the_others_are_slow_to_come(site):
    first = site.submit("wide", script=site.until_told("first"))
    eventually(lambda: site.hosts_of(first))
    before = site.vms("wide")
    # A look while both jobs are there would rightly ask for one node more.
    site.stop_service()
    wide = site.submit("wide", "-pe", "mpi", "6", script=site.until_told("wide"))
    site.tell("first")
    eventually(lambda: not site.hosts_of(first))
    site.stack.run("local", "fault", "throttle", "--seconds", "15")
    site.start_service()
    eventually(lambda: len(set(site.hosts_of(wide))) == 3)
    assert (before.items() <= site.vms("wide").items(), site.created("wide")) == (True, 3)
    site.tell("wide")
    see_out(site, "wide")


def test_the_job_of_an_evicted_host_is_rescheduled_and_the_host_removed(site):
    job = site.submit("evicted", "-pe", "mpi", "4", script=site.until_told("evicted"))
    hosts = eventually(lambda: site.hosts_of(job))
    # The job's script runs on another host, so Grid Engine would never notice by itself.
    lost = site.vms("evicted")[hosts[-1]]
    site.stack.run("local", "fault", "evict", lost, "--notice", "3")
    eventually(lambda: site.notes("evicted") == ["start"] * 2)
    assert (lost in site.vms("evicted").values(), site.created("evicted")) == (False, 3)
    site.tell("evicted")
    see_out(site, "evicted")


def test_down_disables_the_queues_and_waits_for_the_job_across_a_restart_of_the_service(site):
    job = site.submit("drained", script=site.until_told("drained"))
    (node,) = eventually(lambda: site.hosts_of(job))
    pools = POOLS | {"drained": POOL | {"attributes": {"m_topology": "SCC"}}}
    site.stack.apply("lab", scheduler="gridengine", pools=pools, general={"daemon": "gridengine-exec"})
    eventually(lambda: "m_topology=SCC" in site.cell.run("qconf", "-se", node))
    site.stop_service()
    site.stack.run("down", "lab", node)
    site.start_service()
    eventually(lambda: site.queue_state(node) == "d")
    site.stop_service()
    site.start_service()
    other = site.submit("drained", script=site.until_told("other"))
    assert eventually(lambda: site.hosts_of(other)) != [node]
    assert (site.stack.states("lab")[node], site.hosts_of(job)) == ("draining", [node])
    site.tell("drained")
    site.tell("other")
    see_out(site, "drained")
    assert site.notes("drained") == ["start", "end"]


def test_instances_of_a_scale_set_join_the_cell_under_their_nodes_names(site):
    job = site.submit("many", "-pe", "mpi", "4", script=site.until_told("many"))
    assert set(eventually(lambda: site.hosts_of(job))) == {"lab-many-1", "lab-many-2"}
    eventually(lambda: site.notes("many") == ["start"])
    site.tell("many")
    eventually(lambda: site.exec_hosts("many") == [] and site.stack.json("nodes", "lab") == [])


def test_doctor_names_a_queue_that_the_cell_lacks(site):
    def findings():
        done = site.stack.run("doctor", "lab", "--json", expect=None)
        return {each["check"]: each["code"] or each["status"] for each in json.loads(done.stdout)["findings"]}

    assert {findings()[check] for check in ("scheduler", "service", "round trip")} == {"ok"}
    site.stack.apply("lab", scheduler="gridengine", queue="none.q")
    assert findings()["scheduler"] == "PoolUnusable"


def test_jobs_pay_for_their_shares_and_a_used_up_budget_keeps_its_own_waiting(site):
    def apply(amount, *more):
        budgets = [{"account": "ml", "amount": amount, "per": "month"}, *more]
        general = {"daemon": "gridengine-exec", "budgets": budgets}
        site.stack.apply("lab", scheduler="gridengine", pools=POOLS, general=general)

    def lines():
        return {line["job"]: line for line in site.stack.json("cost", "lab", "--by", "job")["lines"]}

    def seconds_of(job):
        rows = (row.split(":") for row in (site.cell.folder / "default/common/accounting").read_text().splitlines())
        return sum(int(row[10]) - int(row[9]) for row in rows if row[5:6] == [job])

    not_at_the_turn_of_a_month()
    apply(0.4)
    shares = {
        site.submit("paid", "-A", "ml", "-t", "1-2", script="sleep 1"): 0.5,
        site.submit("paid", "-A", "physics", "-pe", "mpi", "3", script="sleep 6"): 1.5,
    }
    shares[site.submit("paid", "-hold_jid", ",".join(shares), "-l", "h_vmem=2304M", script="sleep 1")] = 0.75
    held = site.submit("paid", "-A", "ml", "-h")
    eventually(lambda: site.vms("paid"))
    eventually(lambda: not {row.split()[0] for row in site.cell.run("qstat").splitlines()} & shares.keys())
    see_out(site, "paid")
    eventually(lambda: site.stack.json("status", "lab")["budgets"][0]["exhausted"], pause=2)
    created, waiting = site.created("paid"), site.submit("paid", "-A", "ml", "-t", "1-2", script="echo ran >>paid")
    eventually(lambda: site.stack.run("why", "lab", waiting, expect=None).stdout.count("BudgetExhausted"))
    expected = {job: share * seconds_of(job) for job, share in shares.items()}
    eventually_equal(
        lambda: {job: lines().get(job, {}).get("total_cost", {}).get("total") for job in shares},
        pytest.approx(expected),
    )
    assert [lines()[job]["account"] for job in shares] == ["ml", "physics", "(none)"]
    assert (site.created("paid"), site.notes("paid")) == (created, [])

    running = site.submit("paid", script=site.until_told("spender"))
    apply(1000)
    eventually(lambda: site.notes("paid") == ["ran"] * 2 and site.hosts_of(running))

    # Beside that job, a slot is free.
    apply(1000, {"user": "root", "amount": 0, "per": "day"})
    eventually(lambda: "users root" in site.cell.run("qconf", "-srqs", check=False))
    late = site.submit("paid", script="echo ran >>paid")
    eventually(lambda: "user root" in site.stack.run("why", "lab", late, expect=None).stdout)
    assert (len(site.notes("paid")), bool(site.hosts_of(running))) == (2, True)
    apply(1000)
    eventually(lambda: len(site.notes("paid")) == 3)
    site.tell("spender")
    assert "hqw" in next(row for row in site.cell.run("qstat").splitlines() if row.split()[0] == held)
