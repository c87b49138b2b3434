"""What must not grow with a cluster's size. These count calls, and time nothing."""

import gc
from collections import Counter
from functools import cache, partial

import pytest

from nodetide.control.cloud import rate_limits
from nodetide.control.cloud.watch import misses_a_vm
from nodetide.control.context import SharedPowerStates
from nodetide.control.engine.executor import Executor
from nodetide.control.engine.store import ClusterRecords
from tests.support.clusters import SUBSCRIPTION
from tests.support.world import World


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


def test_one_more_node_in_a_large_cluster_reads_no_other_nodes_row_and_lists_no_vms(monkeypatch):
    world, keys = running(600), set()

    def noting(call, *arguments):
        found = call(*arguments)
        keys.update(getattr(row, "key", row) for row in found)
        return found

    for method in ("read", "scan"):
        monkeypatch.setattr(world.store, method, partial(noting, getattr(world.store, method)))
    world.calls.clear()
    world.post("scale-up", nodes="lab-cpu-601")
    world.wait(4)
    assert [key for key in keys if key.startswith("node|")] == ["node|lab-cpu|000601"]
    assert ("cloud.vms_in" in world.calls, world.outcome()) == (False, ("complete", 1, None))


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
