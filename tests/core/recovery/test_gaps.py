"""While an event may be waiting, or just after an outage, silence is no evidence that a node is idle."""

import json
from datetime import timedelta

import pytest

from nodetide.control.admin import commands
from nodetide.model.api.views import Replace
from nodetide.model.messages import signing
from tests.support.world import World

NODE = "lab-cpu-1"
WAYS_TO_GO = {
    "idle_timeout": lambda world: world.wait(25),
    "scale-down": lambda world: world.post("scale-down", nodes=NODE),
    "closed": lambda world: world.post("scale-down", nodes=NODE, closed=True, ago=1),
    "failure": lambda world: world.post("failure", nodes=NODE, reason="It hangs."),
    "unhealthy": lambda world: world.post("node-health", unhealthy=NODE),
    "down": lambda world: world.down(NODE),
    "replace": lambda world: commands.replace(world.context, "lab", Replace(nodes={NODE})),
    "new image": lambda world: world.apply(image="a:b:c:2"),
    "lower max": lambda world: world.apply(max=0),
}


@pytest.mark.parametrize("way", WAYS_TO_GO)
def test_nothing_but_force_deletes_a_node_whose_busy_report_is_still_in_the_queue(way):
    world = World(idle_timeout="20s").start(NODE)
    (vm,) = world.vms()
    world.enqueue("node-health", busy=NODE, delay=60)
    WAYS_TO_GO[way](world)
    world.wait(120)
    assert (vm in world.vms(), vm.provisioning, world.nodes()[NODE].busy) == (True, "Succeeded", True)
    world.post("node-health", idle=NODE)
    world.wait(30)
    assert vm not in world.vms()


@pytest.mark.parametrize("ahead", [0, 500])
def test_forty_busy_reports_that_waited_while_the_app_was_dead_are_all_heeded(ahead):
    world = World(max=41, idle_timeout="30s").start("lab-cpu-[1-41]")
    for _ in range(ahead):
        world.enqueue("node-health", healthy=NODE)
    for number in range(1, 41):
        world.enqueue("node-health", busy=f"lab-cpu-{number}")
    world.stall(40)
    world.wait(60)
    assert (len(world.vms()), world.vms("lab-cpu-41")) == (40, [])


def test_a_node_that_is_held_says_so_and_goes_once_the_queue_is_empty():
    world = World(idle_timeout="20s").start(NODE)
    world.enqueue("node-health", healthy=NODE, delay=1000)
    world.wait(990, step=5)
    assert world.why(NODE).timeline[-1].what == f"{NODE}: due to go, once no event can be waiting"
    assert (world.states(), world.problems()) == ({NODE: "ready"}, [("overdue", "EventsPending")])
    world.wait(30)
    assert (world.vms(), world.problems()) == ([], [])


@pytest.mark.parametrize("away", [("queues.is_empty",), ("store.", "history.", "queues.")])
def test_after_an_outage_a_head_node_has_time_to_empty_its_outbox(away):
    world = World(idle_timeout="30s").start("lab-cpu-[1-2]")
    with world.outage(*away):
        world.wait(40)
    world.reconcile()
    world.wait(3)
    world.post("node-health", busy=NODE, ago=40)
    world.wait(30)
    assert world.states() == {NODE: "ready"}


@pytest.mark.parametrize("steps", [[50], [60], [120], [180, 60, 60]], ids=str)
def test_an_app_that_is_always_late_still_deletes_idle_nodes(steps):
    world = World(idle_timeout="30s").start(NODE)
    for step in steps * 6:
        world.wait(step, step=step)
    assert world.vms() == []


def test_a_busy_report_that_is_being_handled_counts_however_long_its_node_has_been_due():
    world = World(idle_timeout="30s").start(NODE)
    world.enqueue("node-health", healthy=NODE, delay=1500)
    world.wait(1400, step=10)
    world.enqueue("node-health", busy=NODE)
    (delivery,) = world.queues.receive("node-health", 1)
    # As long as Storage queues hide the message of a host that has died.
    delivery.abandon(600)
    world.wait(700, step=10)
    assert (world.states(), world.nodes()[NODE].busy) == ({NODE: "ready"}, True)


def after_a_short_gap(**settings):
    world = World(**settings)
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.wait(5)
    world.stall(25)
    world.reconcile()
    assert world.records().state().ledger.back_at == world.runtime.now()
    return world


def test_an_outage_soon_after_a_short_gap_restarts_the_boot_timeout():
    world = after_a_short_gap(boot_timeout="2m")
    world.wait(5)
    world.stall(120)
    world.reconcile()
    world.agents_run = True
    world.wait(10)
    assert (world.states(), world.why(NODE).reason) == ({NODE: "ready"}, None)


def test_an_outage_soon_after_a_short_gap_leaves_a_head_node_time_to_empty_its_outbox():
    world = after_a_short_gap(idle_timeout="100s")
    world.agents_run = True
    world.wait(5)
    world.stall(120)
    world.reconcile()
    world.wait(3)
    world.post("node-health", busy=NODE, ago=100)
    world.wait(30)
    assert world.states() == {NODE: "ready"}


@pytest.mark.parametrize("busy", [NODE, [NODE]])
def test_a_dead_letter_protects_the_nodes_that_it_calls_busy_however_it_lists_them(busy):
    world = World(idle_timeout="30s").start("lab-cpu-[1-2]")
    too_far_ahead = (world.runtime.now() + timedelta(hours=1)).isoformat()
    event = {"specversion": "1.0", "id": "1", "source": "/clusters/lab", "type": "nodetide.node-health"}
    payload = json.dumps(event | {"time": too_far_ahead, "data": {"busy": busy}}).encode()
    world.queues.send("node-health", signing.sign(payload, "event", "lab", world.key))
    world.wait(90)
    assert world.states() == {NODE: "ready"}


@pytest.mark.parametrize("scheduler", ["none", "slurm"])
def test_a_machine_that_could_not_report_during_an_outage_gets_its_boot_timeout_anew(scheduler):
    world = World(scheduler=scheduler, boot_timeout="1m")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    world.wait(5)
    world.stall(200)
    first, _ = world.vms()
    world.enrol(first)
    assert world.bootstrap_config(first)["seconds_left"] == 60
    world.wait(50)
    assert world.report(first) == "proceed"
    world.wait(25)
    assert (world.states(), world.why("lab-cpu-2").reason.code) == ({NODE: "ready"}, "BootTimeout")


def test_a_booting_node_that_is_called_busy_drains_on_down_with_an_alarm_and_never_returns_to_service():
    world = World()
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.post("node-health", busy=NODE)
    world.down(NODE)
    world.post("scale-up", nodes=NODE)
    world.wait(5)
    assert (world.states(), world.problems()[0]) == ({NODE: "draining"}, ("overdue", "BusyButNeverReady"))
    world.down(NODE, force=True)
    world.wait(5)
    assert world.vms() == []


def test_a_vm_that_is_stopped_goes_though_it_is_busy_and_never_reported_ready():
    world = World()
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.post("node-health", busy=NODE)
    world.down(NODE)
    world.wait(10)
    world.vms()[0].power = "deallocated"
    world.wait(130, step=5)
    assert (world.vms(), world.why(NODE).reason.code) == ([], "VmStopped")
