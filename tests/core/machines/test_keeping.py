"""`keep`, and the notice of an eviction."""

import pytest

from nodetide.control.admin.clusters import Refused
from tests.support.world import World

ALL = "lab-cpu-[1-10]"


def test_a_kept_machine_outlasts_idleness_events_and_a_stop_and_goes_when_its_time_is_up():
    world = World(idle_timeout="1m").start("lab-cpu-1")
    world.keep("lab-cpu-1", "10m")
    world.post("scale-down", nodes="lab-cpu-1")
    world.post("failure", nodes="lab-cpu-1", reason="odd", closed=True)
    world.post("scale-up", nodes="lab-cpu-1")
    world.cloud.stop(world.vms()[0].name)
    world.wait(590, step=10)
    assert (world.states(), world.outcome()) == ({"lab-cpu-1": "kept"}, ("failed", 0, "KeptForDebugging"))
    world.wait(20)
    assert world.vms() == []


def test_a_machine_that_is_kept_while_it_boots_outlasts_its_deadline_and_starts_no_daemon():
    world = World(boot_timeout="1m")
    world.post("scale-up", nodes="lab-cpu-1")
    world.keep("lab-cpu-1", "1h")
    world.wait(600, step=10)
    assert (len(world.vms()), world.daemons, world.outcome()[2]) == (1, set(), "KeptForDebugging")
    world.down("lab-cpu-1")
    world.wait(5)
    assert world.vms() == []


def test_the_end_of_keeping_waits_for_a_job_and_the_minimum_is_met_by_another_node():
    world = World(min=1)
    world.wait(10)
    world.post("node-health", busy="lab-cpu-1")
    world.keep("lab-cpu-1", "10s")
    world.wait(30)
    assert world.states() == {"lab-cpu-1": "draining", "lab-cpu-2": "ready"}


def test_a_kept_node_is_known_to_the_scheduler_too():
    world = World(scheduler="slurm").start("lab-cpu-1")
    world.keep("lab-cpu-1", "10m")
    assert world.snapshot(idle="lab-cpu-1", addressed="lab-cpu-1") == [("close", "lab-cpu-1")]
    world.post("scale-down", nodes="lab-cpu-1", closed=True)
    assert [hold.nodes for hold in world.answers_to(off=ALL)[0].holds] == [{"lab-cpu-1"}]

    # Slurm resumes it all the same, and hears at once that this will not work.
    world.post("scale-up", nodes="lab-cpu-1")
    assert world.snapshot(starting="lab-cpu-1") == [("lost", "lab-cpu-1")]
    assert len(world.vms()) == 1
    world.wait(620, step=10)
    assert (world.vms(), [reply.holds for reply in world.answers_to(off=ALL, held="lab-cpu-1")]) == ([], [[]])


def test_nothing_is_kept_if_one_of_the_nodes_has_no_vm():
    world = World().start("lab-cpu-1")
    with pytest.raises(Refused, match="lab-cpu-2: no VM"):
        world.keep("lab-cpu-[1-2]", "1h")
    assert world.states() == {"lab-cpu-1": "ready"}


def test_an_eviction_notice_reaches_the_scheduler_at_once_and_leaves_the_job_its_notice():
    world = World(scheduler="slurm", priority="spot").start("lab-cpu-1")
    view = {"busy": "lab-cpu-1", "addressed": "lab-cpu-1"}
    world.snapshot(**view)
    (vm,) = world.vms()
    vm.evict_at = world.cloud.clock() + 30
    world.report(vm, "evicted")
    assert [(order.do, order.reason.kind) for order in world.answers_to(**view)[0].orders] == [("lost", "evicted")]
    world.wait(45)
    assert ("cloud.delete" in world.calls, world.nodes(), world.why("lab-cpu-1").reason.code) == (
        False,
        {},
        "SpotEvicted",
    )
