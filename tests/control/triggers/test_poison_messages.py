"""Messages that fail. Only one that can never succeed is given up."""

import pytest

from nodetide.control.admin.dead_letters import dead_letters, discard, replay
from nodetide.control.triggers import events, timers
from nodetide.control.triggers.events import handle_event
from nodetide.model.errors import NotFound, OperationFailed
from tests.support.world import World

TABLES = "store.", "history."


def causes(world):
    return [(letter.queue, letter.cluster, letter.cause) for letter in dead_letters(world.context)]


@pytest.mark.parametrize("seconds", [50, 6 * 3600])
def test_every_event_outlasts_an_outage_of_the_tables(seconds):
    world = World(idle_timeout="30s").start("lab-cpu-[1-3]")
    world.post("node-health", busy="lab-cpu-[2-3]")
    with world.outage(*TABLES):
        world.enqueue("node-health", busy="lab-cpu-1")
        world.enqueue("scale-down", nodes="lab-cpu-2", force=True)
        world.enqueue("failure", nodes="lab-cpu-3", reason="It hangs.", closed=True)
        world.enqueue("scale-up", nodes="lab-cpu-4", id="late")
        world.calls.clear()
        world.wait(seconds, step=max(seconds // 1000, 1))
        # These, and up to six on the `work` queue, each back off to one try a minute.
        assert world.calls.count("queues.send") < 10 * (30 + seconds / 60)
    world.wait(80)
    assert (world.why("late").state, world.nodes()["lab-cpu-1"].busy, causes(world)) == ("complete", True, [])
    assert world.nodes().keys() <= {"lab-cpu-1", "lab-cpu-4"}


def test_a_message_that_can_be_neither_kept_nor_sent_again_is_left_to_the_transport():
    world = World()
    with world.outage(*TABLES, "queues."), pytest.raises(OperationFailed):
        handle_event(world.context, *world.message("scale-up", nodes="lab-cpu-1"))


def test_what_the_transport_gave_up_on_is_delivered_after_all_and_protects_its_node_until_then():
    world = World(idle_timeout="5s").start("lab-cpu-[1-2]")
    world.queues.send("node-health-poison", world.message("node-health", busy="lab-cpu-1")[1].decode())
    world.wait(20)
    assert len(world.vms()) == 2
    world.wait(20)
    assert (world.states(), causes(world), world.problems()) == ({"lab-cpu-1": "ready"}, [], [])


def test_a_message_that_keeps_failing_is_listed_and_still_tried_until_it_succeeds(monkeypatch):
    def fail(*_):
        raise OperationFailed("Table storage failed: https://a/b?sig=hunter2")

    world = World(idle_timeout="1m").start("lab-cpu-[1-2]")
    with monkeypatch.context() as patch:
        patch.setattr(events, "_on_event", fail)
        world.enqueue("node-health", busy="lab-cpu-1")
        world.wait(3600, step=5)
        assert causes(world) == [("node-health", "lab", "OperationFailed: Table storage failed: https://a/b?sig=...")]
        assert list(world.states()) == ["lab-cpu-1"]
        assert world.problems() == [("overdue", "EventsPending"), ("dead-letters", "DeadLetters")]
    world.wait(660, step=5)
    assert (world.nodes()["lab-cpu-1"].busy, causes(world), world.problems()) == (True, [], [])


def test_trying_ends_when_the_event_is_too_old(monkeypatch):
    world = World()
    world.queues.send("scale-up-poison", world.message("scale-up", nodes="lab-cpu-1")[1].decode())
    world.runtime.time = world.runtime.time.replace(day=10)
    timers.collect_given_up(world.context)
    world.stall(2 * 86400)
    world.wait(120, step=5)
    (letter,) = dead_letters(world.context)
    assert ("7 days old" in letter.cause, letter.retry_at, world.vms()) == (True, None, [])


def test_a_refused_event_of_the_head_node_protects_the_nodes_that_it_calls_busy_and_a_forged_one_none():
    world = World(idle_timeout="30s").start("lab-cpu-[1-3]")
    world.post("node-health", busy="lab-cpu-1", ago=-600)
    world.key = "f" * 64
    world.post("node-health", busy="lab-cpu-2")
    world.wait(60)
    assert list(world.states()) == ["lab-cpu-1"]
    discard(world.context, [letter.id for letter in dead_letters(world.context)])
    world.wait(20)
    assert world.vms() == []


def test_a_replay_does_a_messages_work_once_its_cause_is_mended():
    world = World(max=1)
    world.post("node-health", busy="lab-cpu-2")
    world.apply(max=2)
    (letter,) = dead_letters(world.context)
    assert replay(world.context, [letter.id]).done == [letter.id]
    world.wait(1)
    assert (world.records().state(["lab-cpu-2"]).nodes["lab-cpu-2"].busy, causes(world)) == (True, [])


def test_a_message_that_is_still_invalid_stays_until_it_is_thrown_away():
    world = World()
    world.deliver(("scale-up", b"junk"))
    world.queues.send("failure-poison", "more junk")
    world.wait(200, step=5)
    letters = dead_letters(world.context)
    assert [(letter.queue, letter.retry_at) for letter in letters] == [("scale-up", None), ("failure", None)]
    assert "malformed" in replay(world.context, [letters[0].id]).refused[letters[0].id]
    with pytest.raises(NotFound, match="nothing was done"):
        discard(world.context, [letters[0].id, "other"])
    assert dead_letters(world.context) == letters
    discard(world.context, [letter.id for letter in letters])
    assert dead_letters(world.context) == []


def test_a_replay_that_is_refused_again_at_once_is_not_lost():
    world = World(max=1)
    message = world.message("scale-down", nodes="lab-cpu-2")
    world.deliver(message)
    world.apply(max=2)
    world.interrupt("history.commit", lambda: (world.apply(max=1), world.deliver(message)))
    replay(world.context, [dead_letters(world.context)[0].id])
    assert len(dead_letters(world.context)) == 1
