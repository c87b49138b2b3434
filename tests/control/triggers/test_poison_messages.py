"""Messages that keep failing."""

import json

import pytest

from nodetide.control.admin.dead_letters import dead_letters, discard, replay
from nodetide.control.triggers import timers
from nodetide.control.triggers.events import handle_event
from nodetide.control.triggers.poison_messages import LAST_DELIVERY
from nodetide.control.triggers.work import handle_work
from nodetide.model.errors import NotFound, OperationFailed
from tests.support.clusters import PROJECT
from tests.support.world import World


def table_fails():
    raise OperationFailed("Table storage failed: https://a/b?sig=hunter2")


def deliver_waiting(world):
    for delivery in world.queues.receive("scale-up", 32):
        world.deliver(("scale-up", delivery.body))
        delivery.complete()


def test_the_last_delivery_is_the_hosts():
    assert json.loads((PROJECT / "host.json").read_text())["extensions"]["queues"]["maxDequeueCount"] == LAST_DELIVERY


def test_a_message_is_retried_then_listed_with_its_cause_and_a_replay_does_its_work():
    world = World()
    message = world.message("scale-up", nodes="lab-cpu-1")
    world.interrupt("store.", table_fails)
    with pytest.raises(OperationFailed):
        handle_event(world.context, *message, LAST_DELIVERY - 1)
    assert dead_letters(world.context) == []

    world.interrupt("store.", table_fails)
    handle_event(world.context, *message, LAST_DELIVERY)
    (letter,) = dead_letters(world.context)
    assert (letter.cluster, letter.cause.endswith("Table storage failed: https://a/b?sig=...")) == ("lab", True)

    assert replay(world.context, [letter.id]).done == [letter.id]
    deliver_waiting(world)
    assert (len(world.vms()), dead_letters(world.context)) == (1, [])


def test_a_reconcile_that_keeps_failing_is_listed_once():
    world = World()
    for _ in range(2):
        world.interrupt("store.", table_fails)
        handle_work(world.context, b'{"cluster": "lab"}', LAST_DELIVERY)
    assert [(letter.queue, letter.cluster) for letter in dead_letters(world.context)] == [("work", "lab")]


def test_what_the_transport_gave_up_on_is_collected():
    world = World()
    world.queues.send("scale-up-poison", world.message("scale-up", nodes="lab-cpu-1")[1].decode())
    timers.reap_requests(world.context)
    (letter,) = dead_letters(world.context)
    assert (letter.queue, letter.cluster, world.queues.messages["scale-up-poison"]) == ("scale-up", "lab", [])


def test_a_message_that_is_still_invalid_stays_until_it_is_thrown_away():
    world = World()
    world.deliver(("scale-up", b"junk"))
    (letter,) = dead_letters(world.context)
    assert "malformed" in replay(world.context, [letter.id]).refused[letter.id]
    with pytest.raises(NotFound, match="nothing was done"):
        discard(world.context, [letter.id, "other"])
    assert dead_letters(world.context) == [letter]
    discard(world.context, [letter.id])
    assert dead_letters(world.context) == []


def test_a_replay_that_fails_again_at_once_is_not_lost():
    world = World()
    message = world.message("scale-up", nodes="lab-cpu-1")

    def fail():
        world.interrupt("store.", table_fails)
        handle_event(world.context, *message, LAST_DELIVERY)

    fail()
    world.interrupt("history.commit", fail)
    replay(world.context, [dead_letters(world.context)[0].id])
    assert len(dead_letters(world.context)) == 1
