"""Cost by job, user and account. A regular node costs 1 a second, so that money reads as time."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.control.admin.clusters import delete_cluster
from nodetide.control.reports.costs import cost_report
from nodetide.control.reports.pruning import prune_history
from nodetide.head.jobs.shares import owner_name, usage_of
from nodetide.model.api.jobs import JobNews, JobUsage
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.records import rows
from tests.support import clusters
from tests.support.depth import examples
from tests.support.jobs import JobsHead
from tests.support.world import World

SIZES = [{"name": "Standard_D4s_v5", "price": 3600, "spot_price": 360}]
POOLS = {"cpu": clusters.pool(sizes=SIZES), "spot": clusters.pool(sizes=SIZES, priority="spot-first")}
ONE, TWO = "lab-cpu-1", "lab-cpu-2"


def started(folder, nodes="lab-cpu-[1-2]"):
    world = World(pools={name: pool | {"idle_timeout": "never"} for name, pool in POOLS.items()})
    head = JobsHead(world, folder)
    world.start(nodes)
    return head


@pytest.fixture
def head(tmp_path):
    return started(tmp_path)


def total_of(world):
    now = world.runtime.now()
    return cost_report(world.context, ["lab"], now - timedelta(days=31), now, "cluster").total_cost.total


def test_a_job_pays_for_its_share_and_the_rest_has_lines_of_its_own(head):
    head.run(1, {ONE: 0.25}, 400)
    head.run(2, {ONE: 0.5, TWO: 1}, 200, user="bob", account="physics")
    head.wait(600)
    costs = head.costs("job")
    assert costs == pytest.approx({"1": 100, "2": 300, "(unused)": 200, "(idle)": 600, "(booting)": 4}, abs=8)
    assert (costs["1"], costs["2"], costs["(unused)"]) == pytest.approx((100, 300, 200))
    assert [(line.job, line.user, line.account) for line in head.report("job").lines[1:3]] == [
        ("2", "bob", "physics"),
        (None, None, None),
    ]
    assert (head.costs("user")["bob"], head.costs("account")["ml"]) == pytest.approx((300, 100))
    assert head.report("account").total_cost.total == pytest.approx(total_of(head.world))


def test_jobs_that_hold_more_than_a_node_between_them_share_its_price(head):
    head.run(1, {ONE: 0.75}, 200)
    head.run(2, {ONE: 0.75}, 100)
    head.wait(240)
    assert [head.costs("job")[key] for key in ("1", "2", "(unused)")] == pytest.approx([125, 50, 25])


def test_a_job_pays_the_price_of_the_vm_that_it_ran_on_and_an_evicted_run_is_shown(tmp_path):
    head, node = started(tmp_path, "lab-spot-1"), "lab-spot-1"
    world = head.world
    head.run(1, {node: 1}, 120).was_interrupted = True
    head.wait(60)
    world.wait(59)
    (vm,) = world.vms()
    world.report(vm, "evicted")
    world.wait(61)
    world.apply(pools=POOLS | {"spot": POOLS["spot"] | {"priority": "regular", "idle_timeout": "never"}})
    world.start(node)
    head.run(1, {node: 1}, 100)
    head.run(2, {node: 1}, 10, after=100).was_interrupted = True
    head.wait(180)
    first, second = head.report("job").lines[:2]
    assert [(each.priority, each.cost.total) for each in first.sizes] == [("spot", 12), ("regular", 100)]
    assert (first.evicted.runs, first.evicted.cost.total, second.evicted) == (1, 12, None)


def test_spreading_gives_each_pools_overhead_to_those_who_used_it(tmp_path):
    head = started(tmp_path, "lab-cpu-1,lab-spot-1")
    head.run(1, {ONE: 1}, 100)
    head.run(2, {ONE: 1}, 300, account="physics", after=100)
    head.run(3, {"lab-spot-1": 0.5}, 10, account="chemistry")
    head.wait(600)
    costs = head.costs("account", spreads=True)
    assert costs == pytest.approx({"chemistry": 60, "ml": 150, "physics": 450}, rel=0.02)
    assert sum(costs.values()) == pytest.approx(total_of(head.world))


def test_a_report_that_comes_twice_or_overlaps_the_last_counts_once(head):
    start, run = head.now, head.run(1, {ONE: 1}, 50)
    head.world.wait(60)
    for until in (20, 20, 40, 20, 60, 60):
        (usage,) = usage_of([run], start, start + until, is_complete=True)
        head.send(JobNews(usage=usage))
    assert head.costs("job")["1"] == pytest.approx(50)


def test_reports_wait_out_an_outage_and_a_restart_and_then_find_vms_that_have_gone(head):
    head.run(1, {ONE: 1}, 100)
    head.world.wait(120, step=10)
    with head.world.outage("history"), pytest.raises(OperationFailed):
        head.look()
    head.world.down("lab-cpu-[1-2]")
    head.world.wait(300, step=10)
    assert not any(node.machines for node in head.world.records().whole_state().nodes.values())
    head.restart()
    head.wait(60)
    delete_cluster(head.world.context, "lab", force=False)
    head.world.wait(120, step=10)
    assert head.costs("job")["1"] == pytest.approx(100)
    assert "(unknown)" not in head.costs("job")


def test_time_of_which_the_service_missed_jobs_is_unknown_and_not_idle(head):
    head.wait(60 - head.now % 60, step=1)
    head.run(1, {ONE: 1}, 600)
    head.meter.memory.gaps.append((head.now + 60, head.now + 360))
    head.wait(600)
    assert [head.costs("job")[key] for key in ("1", "(unknown)")] == pytest.approx([600, 300])
    head.world.wait(1200, step=60)
    assert head.costs("job")["(unknown)"] == pytest.approx(300 + 2 * 1200)


def test_with_no_head_service_the_busy_time_is_unknown(head):
    head.world.post("node-health", busy=ONE)
    head.world.wait(600, step=60)
    assert head.costs("account") == pytest.approx({"(unknown)": 600, "(idle)": 608, "(booting)": 2}, abs=1)


def test_many_jobs_with_long_names_fill_further_rows_and_no_name_is_in_a_key(head):
    for job in range(1, 2501):
        head.run(job, {ONE: 0.0004}, 7200, account=owner_name(f'{job}/#?\n"' + "\U0001f600" * 99))
    head.wait(7200, step=600)
    keys = [key for key in head.world.history.partitions[rows.METERS] if key.startswith(rows.JOB_USAGE)]
    assert (len(keys) > 2, all(key.isascii() and "/" not in key for key in keys)) == (True, True)
    for by in ("job", "account"):
        paid = [line.total_cost.total for line in head.report(by).lines if line.use == "jobs"]
        assert paid == pytest.approx([2.88] * 2500, abs=0.01)
    head.world.stall(399 * 86400)
    prune_history(head.world.context)
    assert not [key for key in head.world.history.partitions[rows.METERS] if key.startswith(("job-", "owner-"))]


@pytest.mark.parametrize(("since", "until"), [(0, 0), (-3600, 1), (3600, 3601)])
def test_a_report_of_an_impossible_time_is_refused(head, since, until):
    with pytest.raises(BadInput):
        head.send(JobNews(usage=JobUsage(since=head.now + since, until=head.now + until, is_complete=True)))


def test_clusters_in_two_currencies_have_no_total(head):
    world = head.world
    world.apply(name="eu", sizes=SIZES, min=1, general={"currency": "eur"})
    world.wait(120, step=10)
    now = world.runtime.now()
    report = cost_report(world.context, ["eu", "lab"], now - timedelta(days=1), now, "cluster")
    assert [line.total_cost.currency for line in report.lines] == ["EUR", "USD"]
    assert report.total_cost.model_dump() == {"total": None, "at_least": None, "currency": None}


RUNS = st.tuples(
    st.sampled_from([ONE, TWO, "lab-cpu-3"]), st.floats(0.01, 1), st.integers(0, 3000), st.integers(0, 4000)
)


@settings(max_examples=examples(10))
@given(runs=st.lists(RUNS, max_size=12))
def test_every_split_adds_up_to_the_clusters_total(tmp_path_factory, runs):
    head = started(tmp_path_factory.mktemp("head"))
    for job, (node, share, seconds, after) in enumerate(runs):
        head.run(job % 5, {node: share}, seconds, user=f"u{job % 2}", account=f"a{job % 3}", after=after)
    head.wait(5400, step=600)
    for by, spreads in (("job", False), ("user", False), ("account", True)):
        costs = [line.total_cost.total for line in head.report(by, spreads).lines]
        assert (sum(costs), min(costs) >= 0) == (pytest.approx(total_of(head.world)), True)
