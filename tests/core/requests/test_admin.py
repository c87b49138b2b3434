"""Pause, reset, cancel, replace, and a new key."""

from datetime import timedelta

import pytest

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import Refused, rotate_key
from nodetide.control.admin.dead_letters import dead_letters
from nodetide.control.ports import Conflict
from nodetide.model.api.views import Replace
from nodetide.model.messages import signing
from nodetide.sim.compute.faults import Shortage
from tests.support.world import World

SLOTS = [{"name": "Standard_D4s_v5", "slots": 4}]


def pause(world):
    commands.pause(world.context, "lab", "admin-a", "Until Monday.")


@pytest.mark.parametrize("settings", [{}, {"sizes": SLOTS}])
def test_a_paused_cluster_starts_nothing_and_says_who_paused_it(settings):
    world = World(**settings)
    pause(world)
    world.apply(min=4, **settings)
    world.wait(120, step=5)
    reason = world.up(1).reason
    assert (world.tried, reason.code, "admin-a" in reason.message) == ([], "ClusterPaused", True)
    assert (world.problems(), reason.advice) == (
        [("paused", "ClusterPaused")],
        "End the pause with `nodetide cluster resume lab`.",
    )
    commands.resume(world.context, "lab")
    world.wait(10)
    assert (set(world.states().values()), world.problems()) == ({"ready"}, [])


def test_in_a_pause_jobs_go_on_idle_nodes_go_and_no_machine_is_given_up_for_a_new_one():
    world = World(idle_timeout="2m").start("lab-cpu-[1-2]")
    world.post("node-health", busy="lab-cpu-1")
    pause(world)
    world.apply(idle_timeout="2m", image="a:b:c:2")
    world.wait(60, step=5)
    assert len(world.vms()) == 2
    with pytest.raises(Refused, match="resume"):
        commands.replace(world.context, "lab", Replace(nodes={"lab-cpu-1"}))
    world.wait(120, step=5)
    assert (world.states(), len(world.tried)) == ({"lab-cpu-1": "ready"}, 2)


def test_a_pause_stops_machines_that_wait_for_a_throttle():
    world = World()
    world.cloud.faults.throttled_until["create"] = world.runtime.now().timestamp() + 30
    world.up(3)
    world.wait(5)
    pause(world)
    world.wait(60)
    assert (world.vms(), world.outcome()) == ([], ("failed", 0, "ClusterPaused"))


def test_slurm_is_told_to_hold_its_nodes_back_so_that_jobs_wait_and_do_not_fail():
    world = World(scheduler="slurm")
    pause(world)
    assert [(hold.pool, hold.reason.code) for hold in world.answers_to(off="lab-cpu-1")[0].holds] == [
        ("cpu", "ClusterPaused")
    ]
    commands.resume(world.context, "lab")
    assert [reply.holds for reply in world.answers_to(off="lab-cpu-1", held="lab-cpu-1")] == [[]]


def test_a_reset_closes_the_breaker():
    world = World(boot_timeout="1m")
    world.cloud.faults.broken_pools.add("cpu")
    world.up(3)
    world.wait(80, step=5)
    assert (world.problems()[0], world.status().pools[0].breaker_is_open) == (("breaker", "BootBreakerOpen"), True)
    world.cloud.faults.broken_pools.clear()
    commands.reset(world.context, "lab", "cpu")
    world.start("lab-cpu-[1-3]")
    assert world.status().set_aside == []


@pytest.mark.parametrize(("settings", "each"), [({}, 1), ({"sizes": SLOTS, "max": 40}, 4)])
def test_a_cancelled_request_keeps_its_ready_nodes_and_deletes_the_rest(settings, each):
    world = World(idle_timeout="1d", **settings)
    world.cloud.faults.mishaps["never-boots"] = 2
    request = world.up(3 * each)
    world.wait(10)
    commands.cancel(world.context, "lab", request.id)
    world.wait(30)
    assert (world.outcome(), len(world.vms()), len(world.tried)) == (("cancelled", each, "CancelledByAdmin"), 1, 3)
    assert (world.problems(), world.records().state().ledger.grants) == ([], [])


@pytest.mark.parametrize("scheduler", ["none", "slurm"])
def test_a_request_cancelled_at_once_starts_nothing(scheduler):
    world = World(scheduler=scheduler, max=200)
    assert commands.cancel(world.context, "lab", world.up(150).id).state == "cancelled"
    world.wait(5)
    assert (world.tried, world.records().state().ledger.grants) == ([], [])


def test_a_node_is_replaced_only_when_its_job_has_ended():
    world = World(idle_timeout="1d").start("lab-cpu-[1-2]")
    world.post("node-health", busy="lab-cpu-1")
    busy, idle = (node.vm for node in world.nodes().values())
    commands.replace(world.context, "lab", Replace(nodes={"lab-cpu-1", "lab-cpu-2"}))
    world.wait(30)
    assert [(node.state, node.vm in (busy, idle)) for node in world.nodes().values()] == [
        ("draining", True),
        ("ready", False),
    ]
    world.post("node-health", idle="lab-cpu-1")
    world.wait(30)
    assert (list(world.states().values()), {busy, idle} & world.cloud.vms.keys()) == (["ready"] * 2, set())


def test_the_old_key_counts_until_the_overlap_ends_and_a_head_can_read_replies_with_either():
    world = World(scheduler="slurm")
    world.replies()
    rotate_key(world.context, "lab", timedelta(minutes=10))
    keys = world.context.head_keys(world.records().cluster())
    assert (keys[0], keys[1] != keys[0]) == (world.key, True)
    world.post("node-health", snapshot=True, held="lab-cpu-1")
    replies = {signing.note_on(each.body, "key_number"): each.body for each in world.queues.receive("reply-lab", 9)}
    assert len({signing.verify(replies[number], "reply", key) for number, key in keys.items()}) == 1

    world.stall(600)
    world.post("scale-up", nodes="lab-cpu-1")
    world.key = keys[1]
    world.post("scale-up", nodes="lab-cpu-2")
    assert [*world.states()] == ["lab-cpu-2"]
    assert ["signature" in letter.cause for letter in dead_letters(world.context)] == [True]


def test_nothing_is_replaced_while_no_fresh_machine_could_start():
    world = World().start("lab-cpu-1")
    world.cloud.faults.shortages.append(Shortage("Standard_D4s_v5"))
    world.up(1)
    world.wait(10)
    with pytest.raises(Refused, match="no capacity"):
        commands.replace(world.context, "lab", Replace(nodes={"lab-cpu-1"}))


def test_cancelling_a_request_spares_a_node_that_a_later_one_wants_too():
    world = World()
    world.post("scale-up", id="a", nodes="lab-cpu-[1-2]")
    world.post("scale-up", id="b", nodes="lab-cpu-[2-3]")
    commands.cancel(world.context, "lab", "a")
    world.wait(15)
    assert ([*world.states()], world.outcome()) == (["lab-cpu-2", "lab-cpu-3"], ("complete", 2, None))


def test_a_rotation_whose_answer_was_lost_is_not_made_twice(monkeypatch):
    world = World()
    commit = world.store.commit

    def lose_the_answer(*arguments):
        monkeypatch.undo()
        commit(*arguments)
        raise Conflict

    monkeypatch.setattr(world.store, "commit", lose_the_answer)
    assert rotate_key(world.context, "lab", timedelta(hours=1)).key_number == world.records().cluster().key_number == 1
