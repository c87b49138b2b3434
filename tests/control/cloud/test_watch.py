"""What one look at Azure proves, and what looking may cost."""

import copy

import pytest

from nodetide.control.cloud.vm_spec import CLUSTER_TAG
from tests.support.world import World

NODE = "lab-cpu-1"


@pytest.mark.parametrize("launch", ["single", "bulk"])
def test_one_wrong_404_with_a_list_that_misses_the_vm_changes_nothing_and_is_forgotten(launch):
    world = World(launch=launch, idle_timeout="1d").start(NODE)
    (vm,) = world.vms()
    for _ in range(2):
        world.cloud.faults.hidden[vm.name] = float("inf")
        world.wait(130)
        assert (world.cloud.faults.hidden, world.states(), world.problems()) == ({}, {NODE: "ready"}, [])


def test_a_vm_that_was_deleted_because_its_neighbour_vanished_is_deleted_again_if_it_is_back():
    world = World()
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-[1-2]", all_or_nothing=True)
    world.wait(3)
    ready, vanishing = world.vms()
    world.enrol(ready)
    world.report(ready)
    as_it_was = copy.deepcopy(ready)
    del world.cloud.vms[vanishing.name]
    world.wait(130, step=5)
    assert (world.vms(), world.why(NODE).reason.code) == ([], "VmVanished")
    world.cloud.vms[ready.name] = as_it_was
    world.wait(130, step=5)
    assert world.vms() == []


def test_a_vm_that_azure_misses_once_just_as_its_drain_ends_is_still_deleted():
    world = World().start(NODE)
    (vm,) = world.vms()
    world.enqueue("node-health", healthy=NODE, delay=3600)
    world.down(NODE)
    world.wait(20)
    world.queues.messages["node-health"].clear()
    world.cloud.faults.hidden[vm.name] = world.runtime.now().timestamp() + 5
    world.reconcile()
    world.wait(130, step=5)
    assert (world.vms(), world.problems()) == ([], [])


def test_a_vm_that_has_lost_its_tags_raises_an_alarm_keeps_its_capacity_and_goes_once_they_are_back():
    world = World(limits={"max_cores": 4}).start(NODE)
    (vm,) = world.vms()
    del vm.tags[CLUSTER_TAG]
    world.wait(130, step=5)
    assert ("overdue", "VmNotOurs") in world.problems()
    world.down(NODE)
    world.post("scale-up", nodes="lab-cpu-2")
    world.wait(130, step=5)
    assert (world.vms(), world.why(NODE).reason.code) == ([vm], "VmNotOurs")
    vm.tags[CLUSTER_TAG] = "lab"
    world.wait(30)
    assert (world.states(), ("overdue", "VmNotOurs") in world.problems()) == ({"lab-cpu-2": "ready"}, False)


def test_the_watch_makes_no_call_before_the_time_that_azure_gave_and_logs_the_refusal(caplog):
    world = World(idle_timeout="1d").start(NODE)
    world.wait(60)
    world.cloud.faults.throttled_until["read"] = world.cloud.clock() + 100
    world.calls.clear()
    world.wait(95)
    assert [call for call in world.calls if call.startswith("cloud.")] == ["cloud.vms_in"]
    assert "Listing the VMs of nodes" in caplog.text


@pytest.mark.parametrize("launch", ["single", "bulk"])
def test_the_sweep_asks_to_delete_no_nic_of_a_vm_that_its_list_has_missed(launch):
    world = World(launch=launch, idle_timeout="1d").start("lab-cpu-[1-3]")
    missed = world.vms()[0].name
    world.interrupt("cloud.vms_in", lambda: world.cloud.faults.hidden.update({missed: float("inf")}))
    world.reconcile()
    assert ("cloud.parts_in" in world.calls, "cloud.delete_part" in world.calls) == (True, False)


def test_nor_one_of_a_late_vm_that_is_not_listed_yet():
    world = World()
    world.cloud.faults.mishaps["late-vm"], world.cloud.faults.lateness = 1, 475
    world.cloud.seconds.list_lag = 20
    world.post("scale-up", nodes=NODE)
    world.down(NODE)
    world.wait(600, step=5)
    assert ("cloud.delete" in world.calls, "cloud.delete_part" in world.calls) == (True, False)
