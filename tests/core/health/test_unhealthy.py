"""An unhealthy machine is drained and replaced, unless the cause is shared."""

import pytest

from tests.support.world import World

ALL = "lab-cpu-[1-6]"


def pool_of_six(**settings):
    world = World(idle_timeout="1d", **settings).start(ALL)
    world.first = {vm.tags["nodetide-node"]: vm for vm in world.vms()}
    return world


def say(world, status, *numbers):
    for number in numbers:
        world.report(world.first[f"lab-cpu-{number}"], status, step="health", detail="/home does not answer.")


def replaced(world):
    return [int(name[-1]) for name, vm in world.first.items() if vm.name not in world.cloud.vms]


def test_an_unhealthy_node_is_drained_at_once_and_replaced_when_its_job_ends():
    world = pool_of_six()
    world.post("node-health", busy="lab-cpu-2")
    say(world, "unhealthy", 2)
    node = world.nodes()["lab-cpu-2"]
    assert (node.state, node.reason.message) == ("draining", "A health check failed: /home does not answer.")
    world.wait(3600, step=30)
    say(world, "healthy", 2)
    assert (replaced(world), world.states()["lab-cpu-2"]) == ([], "draining")
    world.post("node-health", idle="lab-cpu-2")
    # Steps that long count as gaps, after which a deletion waits ten seconds.
    world.wait(20)
    assert (replaced(world), list(world.states().values())) == ([2], ["ready"] * 6)


def test_a_node_that_recovers_by_its_next_check_stays():
    world = pool_of_six()
    say(world, "unhealthy", 2)
    world.wait(60)
    say(world, "healthy", 2)
    world.wait(300, step=10)
    assert (replaced(world), world.nodes()["lab-cpu-2"].reason) == ([], None)


def test_a_node_that_was_released_meanwhile_gets_no_successor():
    world = pool_of_six()
    world.post("node-health", busy="lab-cpu-2")
    say(world, "unhealthy", 2)
    world.wait(120, step=10)
    world.down("lab-cpu-2")
    world.post("node-health", idle="lab-cpu-2")
    world.wait(120, step=10)
    assert world.vms("lab-cpu-2") == []


def test_when_a_shared_cause_strikes_over_a_minute_none_is_replaced_and_all_return():
    world = pool_of_six(min=6)
    for status in ("unhealthy", "healthy"):
        for number in range(1, 7):
            say(world, status, number)
            world.wait(10)
        if status == "unhealthy":
            (alarm,) = world.cluster().alarms
            assert (alarm.code, ALL in alarm.message, "/home does not" in alarm.message) == (
                "PoolUnhealthy",
                True,
                True,
            )
            assert world.up(1).reason.code == "PoolUnhealthy"
            world.wait(3600, step=30)
    world.wait(300, step=10)
    assert (len(world.tried), world.cluster().alarms, set(world.states().values())) == (6, [], {"ready"})


def test_a_node_that_stays_unhealthy_after_the_others_recover_is_replaced():
    world = pool_of_six()
    say(world, "unhealthy", 1, 2, 3, 4)
    world.wait(120, step=10)
    say(world, "healthy", 1, 2, 3)
    world.wait(120, step=10)
    assert (replaced(world), world.cluster().set_aside, len(world.vms())) == ([4], [], 6)


def test_a_cause_that_spreads_slowly_is_seen_too():
    world = pool_of_six()
    for number in range(1, 7):
        say(world, "unhealthy", number)
        world.wait(100, step=5)
    assert (replaced(world), len(world.cluster().alarms)) == ([1, 2], 1)


def test_an_admin_can_give_the_unhealthy_nodes_up():
    world = pool_of_six()
    say(world, "unhealthy", *range(1, 7))
    world.wait(5)
    world.down(ALL)
    world.wait(10)
    assert (world.vms(), world.cluster().alarms, world.up(1).state) == ([], [], "running")


@pytest.mark.parametrize("late_copy", [False, True])
def test_events_that_call_much_of_a_pool_unhealthy_delete_nothing_and_can_be_taken_back(late_copy):
    world = pool_of_six()
    message = world.message("node-health", unhealthy="lab-cpu-[1-5]", reason="NHC")
    world.deliver(message)
    say(world, "healthy", 1)
    world.wait(600, step=30)
    assert (replaced(world), list(world.states().values()).count("draining")) == ([], 5)
    world.post("node-health", healthy=ALL)
    if late_copy:
        world.deliver(message)
    world.wait(300, step=10)
    assert (replaced(world), set(world.states().values())) == ([], {"ready"})


def test_slurm_pauses_an_unhealthy_node_reopens_it_and_closes_it_only_when_it_is_given_up():
    world = pool_of_six(scheduler="slurm")

    def orders(**paused):
        replies = world.answers_to(idle=ALL, addressed=ALL, can_pause=True, **paused)
        return [(order.do, order.node, order.may_recover) for reply in replies for order in reply.orders]

    say(world, "unhealthy", 1, 2)
    assert world.snapshot(idle=ALL, addressed=ALL) == [], "a service that cannot pause would power them down"
    assert orders() == [("close", "lab-cpu-1", True), ("close", "lab-cpu-2", True)]
    say(world, "healthy", 1)
    assert orders(paused="lab-cpu-[1-2]") == [("reopen", "lab-cpu-1", False)]
    world.wait(120, step=10)
    assert (orders(paused="lab-cpu-2"), replaced(world)) == ([("close", "lab-cpu-2", False)], [])


def test_a_change_that_cures_a_shared_cause_replaces_the_unhealthy_nodes():
    world = pool_of_six(min=6, max=6, health={"checks": "false"})
    say(world, "unhealthy", *range(1, 7))
    world.wait(10)
    world.apply(idle_timeout="1d", min=6, max=6)
    world.wait(300, step=5)
    assert (len(replaced(world)), list(world.states().values()), world.cluster().alarms) == (6, ["ready"] * 6, [])


@pytest.mark.parametrize("agent_first", [False, True])
def test_a_node_that_both_its_agent_and_an_event_found_unhealthy_returns_only_when_both_say_so(agent_first):
    world = pool_of_six()
    world.post("node-health", unhealthy="lab-cpu-[1-5]")
    say(world, "unhealthy", 1)
    steps = [lambda: world.post("node-health", healthy="lab-cpu-1"), lambda: say(world, "healthy", 1)]
    for step, state in zip(steps[:: -1 if agent_first else 1], ("draining", "ready"), strict=True):
        step()
        assert world.states()["lab-cpu-1"] == state
