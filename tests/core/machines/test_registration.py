"""What the scheduler knows about a node, nodetide says."""

import pytest

from tests.support.world import World

NODE = "lab-cpu-1"
WAITING = {"starting": NODE, "addressed": NODE}


@pytest.fixture
def world():
    """Its one machine has passed its checks, and has started its daemon."""
    world = World(scheduler="slurm", max=2)
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.wait(3)
    (world.vm,) = world.vms()
    world.enrol(world.vm)
    world.snapshot(**WAITING)
    assert world.report(world.vm, has_daemon=True) == "proceed"
    world.wait(3)
    return world


def counted(world):
    return list(world.status().pools[0].nodes)


def test_a_node_is_ready_only_once_its_daemon_has_registered(world):
    assert (world.states(), counted(world), world.outcome()) == ({NODE: "booting"}, ["booting"], ("running", 0, None))
    assert world.report(world.vm, "started", detail="slurmd has not registered.") == "wait"
    world.snapshot(idle=NODE, addressed=NODE)
    world.wait(3)
    assert (world.states(), world.problems(), world.outcome()) == ({NODE: "ready"}, [], ("complete", 1, None))
    assert world.report(world.vm, "started") == "proceed"


def assert_given_up(world, orders, code, words):
    assert orders == [("lost", NODE)]
    world.snapshot(off=NODE)
    world.wait(5)
    story = world.why(NODE)
    assert (world.vms(), world.outcome(), story.reason.code) == ([], ("failed", 0, code), code)
    assert (words in story.reason.message, words in story.log.text) == (True, True)
    assert not [moment for moment in story.timeline if "ready" in moment.what]


def test_a_daemon_that_dies_costs_its_vm_at_once(world):
    world.report(world.vm, "failed", step="slurmd", detail="no /dev/nvidia0", output="no /dev/nvidia0")
    assert_given_up(world, world.snapshot(**WAITING), "NodeSetupFailed", "no /dev/nvidia0")


def test_a_daemon_that_never_registers_is_given_up_after_a_minute(world):
    world.report(world.vm, "started", step="slurmd", detail="Invalid credential", output="Invalid credential")
    world.wait(50)
    assert world.snapshot(**WAITING) == []
    world.wait(10)
    assert world.snapshot(ago=9, **WAITING) == []
    assert_given_up(world, world.snapshot(**WAITING), "DaemonNotRegistered", "Invalid credential")


def test_a_daemon_that_the_scheduler_refuses_is_given_up_with_its_reason(world):
    refused = [{"nodes": NODE, "state": "invalid", "reason": "Low RealMemory"}]
    assert world.snapshot(idle=NODE, addressed=NODE, out_of_service=refused) == [("close", NODE)]
    assert "Low RealMemory" in world.why(NODE).reason.message


def test_a_silent_head_costs_no_node(world):
    world.wait(1200, step=5)
    assert (world.states(), world.outcome()) == ({NODE: "ready"}, ("complete", 1, None))


@pytest.mark.parametrize(("state", "condition"), [("down", "unhealthy"), ("drain", "draining"), ("maint", "draining")])
def test_a_node_that_the_scheduler_has_out_of_service_is_not_idle(world, state, condition):
    world.snapshot(idle=NODE, addressed=NODE)
    world.wait(5)
    world.snapshot(idle=NODE, addressed=NODE, out_of_service=[{"nodes": NODE, "state": state, "reason": "ticket 7"}])
    world.wait(2)
    assert (counted(world), world.problems()) == ([condition], [("nodes", "NodeOutOfService")])
    assert world.nodes()[NODE].reason.message.endswith(f"({state.upper()}): ticket 7")
    world.snapshot(idle=NODE, addressed=NODE)
    world.wait(2)
    assert (counted(world), world.problems()) == (["idle"], [])


@pytest.mark.parametrize(("count", "code"), [(1, "NodesOutOfService"), (2, "PoolMaxReached")])
def test_up_blames_a_reservation_only_where_max_is_not_reached(world, count, code):
    reserved = [{"nodes": "lab-cpu-2", "state": "maint", "reason": "reservation upgrade"}]
    world.snapshot(off="lab-cpu-2", unavailable="lab-cpu-2", out_of_service=reserved)
    reason = world.up(count).reason
    assert (reason.code, "reservation upgrade" in reason.message) == (code, count == 1)


def test_a_silent_head_does_not_make_a_node_ready_whose_daemon_said_that_it_failed(world):
    world.report(world.vm, "started", step="slurmd", detail="Invalid credential", output="Invalid credential")
    world.wait(150)
    assert world.states() == {NODE: "booting"}
    assert_given_up(world, world.snapshot(**WAITING), "DaemonNotRegistered", "Invalid credential")
