"""What must not grow with a cluster's size. These count calls, and time nothing."""

import gc
from collections import Counter
from functools import cache

import pytest

from nodetide.control.cloud import rate_limits, watch
from nodetide.control.cloud.watch import misses_a_vm
from nodetide.control.context import SharedPowerStates
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports import summary
from nodetide.control.reports.costs import cost_report
from nodetide.core.reports import problems
from nodetide.sim.compute.virtual_machines import Seconds
from tests.support.clusters import SUBSCRIPTION
from tests.support.depth import DEPTH
from tests.support.world import World

LARGE = 10_000 if DEPTH == "long" else 400


@cache
def running(count):
    world = World(max=count + 1, idle_timeout="1d")
    world.up(count)
    world.wait(70, step=5)
    assert world.outcome() == ("complete", count, None)
    return world


def test_a_quiet_minute_takes_the_same_messages_and_writes_whatever_the_size():
    def minute(world):
        world.calls.clear()
        world.wait(60, step=5)
        return Counter(call for call in world.calls if call.endswith((".commit", ".send")))

    assert minute(running(10)) == minute(running(600))


def test_a_reconcile_lets_go_of_its_rows_without_the_garbage_collector():
    def views():
        return sum(type(each) is ClusterRecords for each in gc.get_objects())

    world = World(launch="bulk").start("lab-cpu-1")
    gc.disable()
    try:
        before = views()
        world.reconcile()
        assert views() == before
    finally:
        gc.enable()


@cache
def on_slurm(count):
    """With a head that has seen every daemon."""
    world, nodes = World(scheduler="slurm", max=count + 1), f"lab-cpu-[1-{count}]"
    world.post("scale-up", nodes=nodes)
    world.wait(70, step=5)
    world.snapshot(idle=nodes, addressed=nodes)
    world.wait(60, step=5)
    return world


def rows_for_a_nodes_life(count):
    world, others, node = on_slurm(count), f"lab-cpu-[1-{count}]", f"lab-cpu-{count + 1}"

    def tell(phase):
        phases = {"idle": others} | {phase: f"{others},{node}" if phase == "idle" else node}
        world.snapshot(addressed=others if phase == "off" else f"{others},{node}", **phases)

    steps = {
        "resume": lambda: (world.post("scale-up", nodes=node), tell("starting")),
        "boot": lambda: (world.run_agents(), tell("idle")),
        "job starts": lambda: tell("busy"),
        "job ends": lambda: tell("idle"),
        "suspension": lambda: (world.post("scale-down", nodes=node, closed=True), tell("off")),
    }
    world.agents_run, counts = False, {}
    for name, step in steps.items():
        # Between the timer's ticks and the looks for vanished VMs, which have their own test.
        world.wait(61 - world.runtime.now().second)
        world.store.rows_read.clear()
        step()
        world.wait(8)
        counts[name] = world.store.rows_read.total()
        assert world.store.rows_read["node"] <= 12
    assert (len(world.vms()), world.outcome()) == (count, ("complete", 1, None))
    return counts


@pytest.mark.search
def test_an_event_reads_as_many_rows_in_a_large_cluster_as_in_a_small_one():
    small, large = rows_for_a_nodes_life(10), rows_for_a_nodes_life(LARGE)
    assert large == pytest.approx(small, rel=0.2)


def test_one_more_node_in_a_large_cluster_lists_no_vms():
    world = running(600)
    world.wait(61 - world.runtime.now().second)
    world.calls.clear()
    world.post("scale-up", nodes="lab-cpu-601")
    world.wait(4)
    assert ("cloud.vms_in" in world.calls, world.outcome()) == (False, ("complete", 1, None))


@pytest.mark.parametrize("launch", ["single", "bulk"])
def test_a_burst_reads_few_rows_for_each_node_however_long_its_vms_take(launch):
    world = World(max=300, launch=launch, idle_timeout="1d")
    world.cloud.seconds = Seconds(creation=150)
    world.post("scale-up", nodes="lab-cpu-[1-300]")
    world.wait(180, step=2)
    assert world.outcome() == ("complete", 300, None)
    assert world.store.rows_read.total() <= 30 * 300


def test_a_quiet_large_cluster_is_scanned_every_five_minutes_and_still_misses_a_vm_within_one(monkeypatch):
    monkeypatch.setattr(problems, "_SCANNED_IN_A_MINUTE", 2)
    monkeypatch.setattr(summary, "_MOST_COUNTED_AFRESH", 0)
    monkeypatch.setattr(watch, "_PAGES_FOR_ALL_CLUSTERS", 0)
    world = World(max=20, launch="bulk", idle_timeout="1d")
    world.up(20)
    world.wait(610, step=5)
    world.store.rows_read.clear()
    world.wait(600, step=5)
    assert (world.store.rows_read["node"], world.problems()) == (2 * 20, [])
    world.cloud.remove(world.nodes()["lab-cpu-2"].vm)
    world.cloud.vms[world.nodes()["lab-cpu-3"].vm].power = "stopped"
    world.wait(60)
    assert [world.why(f"lab-cpu-{number}").reason.code for number in (2, 3)] == ["VmVanished", "VmStopped"]


def test_jobs_between_two_scans_all_count_as_busy_time(monkeypatch):
    monkeypatch.setattr(problems, "_SCANNED_IN_A_MINUTE", 0.1)
    monkeypatch.setattr(summary, "_MOST_COUNTED_AFRESH", 0)
    world = World(idle_timeout="1d").start("lab-cpu-1")
    since = world.runtime.now()
    for state in ("busy", "idle") * 12:
        world.post("node-health", **{state: "lab-cpu-1"})
        world.wait(20, step=5)
    world.wait(300, step=5)
    report = cost_report(world.context, ["lab"], since, world.runtime.now(), "cluster")
    assert report.node_hours["busy"] * 3600 == pytest.approx(12 * 20, abs=1)


@pytest.mark.parametrize("second", [1, 23, 51])
@pytest.mark.parametrize("launch", ["single", "bulk"])
@pytest.mark.parametrize("is_another_booting", [False, True])
def test_a_vm_that_vanishes_is_missed_within_fifteen_seconds(second, launch, is_another_booting):
    world = World(launch=launch, idle_timeout="1d")
    world.up(4)
    world.wait(30)
    if is_another_booting:
        world.agents_run = False
        world.up(1)
    world.wait(30 + second)
    world.cloud.remove(world.nodes()["lab-cpu-2"].vm)
    world.wait(15)
    assert world.why("lab-cpu-2").reason.code == "VmVanished"


def test_a_single_call_need_not_wait_behind_a_burst():
    world = World(max=400, launch="single")
    world.post("scale-up", pool="cpu", count=400)
    assert rate_limits.affordable(world.context, "create", [SUBSCRIPTION] * 24, str) == []
    assert rate_limits.affordable(world.context, "create", [SUBSCRIPTION], str) == [SUBSCRIPTION]


def test_the_watch_makes_no_reconcile_while_no_vm_is_missing():
    world = running(600)
    assert not misses_a_vm(Executor(world.context, "lab"), pages=30)


def test_the_clusters_of_a_subscription_share_one_list_of_power_states():
    world = World(idle_timeout="1d").start("lab-cpu-1")
    world.agents_run = False
    # These come before `lab`, which so gets another's list.
    for name in ("alpha", "beta"):
        world.apply(name=name, min=1)
    world.wait(20)
    world.cloud.vms[world.nodes()["lab-cpu-1"].vm].power = "stopped"
    world.calls.clear()
    world.reconcile()
    assert (len(world.cloud.vms), world.calls.count("cloud.stopped_vms")) == (3, 1)
    assert world.why("lab-cpu-1").reason.code == "VmStopped"


def test_a_vm_that_runs_again_outlives_a_shared_list_that_calls_it_stopped():
    world = World(idle_timeout="1d").start("lab-cpu-1")
    (vm,) = world.vms()
    world.context.power_states[SUBSCRIPTION] = SharedPowerStates(world.runtime.now(), {vm.name})
    world.calls.clear()
    world.reconcile()
    assert ("cloud.stopped_vms" in world.calls, world.states()) == (False, {"lab-cpu-1": "ready"})
