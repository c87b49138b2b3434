"""Clocks that are fast or step, and events that come twice."""

from datetime import timedelta
from itertools import permutations

import pytest

from nodetide.control.schedulers import lending
from nodetide.control.triggers.events import handle_event
from nodetide.model.messages import events
from nodetide.sim.harness import signed
from tests.support.world import World

NODE = "lab-cpu-1"


def queued(world, clock_ahead, **health):
    """A report that a head node stamps and sends by that clock. Returns what delivers it."""
    world.stall(2)
    now = world.runtime.now()
    time = now + timedelta(seconds=clock_ahead)
    event = events.complete_event({"type": "nodetide.node-health", "data": health}, "lab", time)
    body = signed(event, world.key, sent=time.timestamp()).encode()
    return lambda: handle_event(world.context, event.queue, body, now)


@pytest.mark.parametrize(
    ("kind", "data"), [("scale-down", {"force": True}), ("scale-down", {}), ("failure", {"reason": "It hangs."})]
)
def test_a_release_from_a_fast_clock_that_comes_twice_spares_the_next_machine(kind, data):
    world = World().start(NODE)
    release = world.message(kind, nodes=NODE, ago=-3, **data)
    world.deliver(release)
    world.up(1)
    world.wait(5)
    world.post("node-health", busy=NODE)
    world.deliver(release)
    world.wait(5)
    assert world.states() == {NODE: "ready"}


def test_force_does_not_end_the_job_of_a_machine_that_was_planned_after_it_was_queued():
    world = World().start(NODE)
    world.enqueue("scale-down", nodes=NODE, force=True, ago=-60, delay=20)
    world.down(NODE)
    world.wait(3)
    world.up(1)
    world.wait(5)
    world.post("node-health", busy=NODE)
    world.wait(30)
    assert world.states() == {NODE: "draining"}


def test_a_script_may_give_all_its_events_one_id():
    world = World().start(NODE)
    for _ in range(2):
        world.post("scale-down", nodes=NODE, id="always")
        assert world.states() == {NODE: "deleting"}
        world.start(NODE)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("before", "after"), [(240, 0), (0, -240), (5, 0)])
def test_busy_counts_though_the_clock_was_set_back_since_idle(before, after, order):
    world = World().start(NODE)
    for deliver in [queued(world, before, idle=NODE), queued(world, after, busy=NODE)][::order] * 2:
        deliver()
    assert world.nodes()[NODE].busy


def test_an_idle_report_from_a_fast_clock_does_not_count_again_when_its_sender_repeats_it():
    world = World().start(NODE)
    idle = world.message("node-health", idle=NODE, ago=-240)
    for message in (idle, world.message("node-health", busy=NODE), idle):
        world.stall(5)
        world.deliver(message)
    assert world.nodes()[NODE].busy


def test_a_busy_report_that_its_sender_repeats_unchanged_is_not_taken_for_one_after_a_step_back():
    world = World().start(NODE)
    event = events.complete_event({"type": "nodetide.node-health", "data": {"busy": NODE}}, "lab", world.runtime.now())
    busy = event.queue, signed(event, world.key, sent=event.time.timestamp()).encode()
    world.deliver(busy)
    queued(world, 0, idle=NODE)()
    world.stall(30)
    world.deliver(busy)
    assert not world.nodes()[NODE].busy


def test_one_event_may_call_a_node_both_idle_and_unhealthy():
    world = World().start(NODE)
    world.post("node-health", busy=NODE)
    world.post("node-health", idle=NODE, unhealthy=NODE)
    assert world.states() == {NODE: "deleting"}


def test_busy_counts_after_an_idle_report_that_was_given_a_time_in_the_future():
    world = World().start(NODE)
    world.post("node-health", idle=NODE, ago=-240)
    world.post("node-health", busy=NODE)
    assert world.nodes()[NODE].busy
    world.post("node-health", idle=NODE)
    assert not world.nodes()[NODE].busy


@pytest.mark.parametrize("order", [1, -1])
def test_idle_counts_once_a_fast_clock_has_been_set_right(order):
    world = World().start(NODE)
    busy = queued(world, 240, busy=NODE)
    world.stall(5)
    for deliver in [busy, queued(world, 0, idle=NODE)][::order] * 2:
        deliver()
    assert not world.nodes()[NODE].busy


def test_under_a_clock_that_is_always_fast_the_later_report_wins():
    world = World().start(NODE)
    busy, idle = queued(world, 240, busy=NODE), queued(world, 240, idle=NODE)
    idle()
    world.stall(300)
    busy()
    assert not world.nodes()[NODE].busy


@pytest.mark.parametrize(
    ("newer", "older", "said"),
    [
        (("node-health", "idle"), ("node-health", "busy"), "busy"),
        (("node-health", "busy"), ("node-health", "idle"), "idle"),
        (("scale-up", "nodes"), ("scale-down", "nodes"), "scale-down"),
        (("scale-down", "nodes"), ("scale-up", "nodes"), "scale-up"),
    ],
)
def test_why_shows_an_event_that_lost_to_a_newer_one_once(newer, older, said):
    world = World()
    world.post(newer[0], **{newer[1]: NODE})
    late = world.message(older[0], ago=60, **{older[1]: NODE})
    for _ in range(2):
        world.deliver(late)
    (line,) = (moment.what for moment in world.why(NODE).timeline if "ignored" in moment.what)
    assert line.startswith(f"{NODE}: `{said}` ignored, since its time, 2027-01-04 08:59:00 UTC, is not after")


def test_a_slow_send_is_not_taken_for_a_clock_that_was_set_back():
    def report(**health):
        return events.complete_event({"type": "nodetide.node-health", "data": health}, "lab", world.runtime.now())

    world = World(idle_timeout="30s").start(NODE)
    busy = report(busy=NODE)
    world.stall(2)
    idle, first_sent = report(idle=NODE), world.runtime.now()
    world.stall(5)
    # A Storage queue tells whole seconds.
    queued_at = world.runtime.now().replace(microsecond=0)
    for event, sent in ((busy, first_sent), (idle, world.runtime.now())):
        body = signed(event, world.key, sent=sent.timestamp()).encode()
        handle_event(world.context, event.queue, body, queued_at)
    world.wait(60)
    assert world.vms() == []


def test_busy_beats_idle_of_the_same_second_from_a_script_that_has_one_id():
    world = World(idle_timeout="30s").start(NODE)
    second = world.runtime.now().replace(microsecond=0)
    for state in ("idle", "busy"):
        document = {"type": "nodetide.node-health", "id": "always", "data": {state: NODE}}
        world.deliver(("node-health", signed(events.complete_event(document, "lab", second), world.key).encode()))
    world.wait(90)
    assert world.states() == {NODE: "ready"}


def test_a_forced_release_is_remembered_however_many_reports_follow():
    world = World().start(NODE)
    release = world.message("scale-down", nodes=NODE, force=True, ago=-3)
    world.deliver(release)
    world.up(1)
    world.wait(5)
    for _ in range(20):
        world.post("node-health", idle=NODE)
        world.post("node-health", busy=NODE)
    world.deliver(release)
    world.wait(5)
    assert world.states() == {NODE: "ready"}


def test_a_late_busy_does_not_hold_a_grid_engine_machine_that_was_kept_while_it_booted():
    world = World(scheduler="gridengine").start(NODE)
    late = world.message("node-health", snapshot=True, busy=NODE)
    world.down(NODE, force=True)
    world.wait(5)
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.wait(5)
    world.keep(NODE, "1m")
    world.deliver(late)
    world.wait(120, step=5)
    assert world.vms() == []


def test_idle_frees_a_grid_engine_machine_that_was_returned_busy_while_it_booted():
    world = World(scheduler="gridengine")
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.wait(5)
    (vm,) = world.vms()
    lending.borrow(world.context, "lab", [vm.name])
    world.post("node-health", busy=NODE)
    world.post("scale-down", vms=[vm.name], returned=True)
    world.post("node-health", idle=NODE)
    world.wait(10)
    assert world.vms() == []


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize("leads", [(50, 50), (240, 165)], ids=str)
@pytest.mark.parametrize(("last", "between"), [("busy", "idle"), ("idle", "busy")])
def test_the_report_after_a_step_back_counts_though_it_repeats_an_earlier_one(last, between, leads, order):
    world = World(idle_timeout="30m").start(NODE)
    reports = [queued(world, leads[0], **{last: NODE})]
    world.stall(leads[0] - leads[1])
    reports.append(queued(world, leads[1], **{between: NODE}))
    world.stall(5)
    reports.append(queued(world, 0, **{last: NODE}))
    for index in order:
        reports[index]()
    assert world.nodes()[NODE].busy == (last == "busy")


def test_an_older_busy_that_was_slow_to_send_does_not_let_the_idle_after_it_win():
    world = World(idle_timeout="30s").start(NODE)
    began = world.runtime.now()
    for state, stamped, queued_after in (("busy", 2, 2), ("busy", 0, 6), ("idle", 1, 7)):
        time, world.runtime.time = (began + timedelta(seconds=each) for each in (stamped, queued_after))
        event = events.complete_event({"type": "nodetide.node-health", "data": {state: NODE}}, "lab", time)
        body = signed(event, world.key, sent=time.timestamp()).encode()
        handle_event(world.context, event.queue, body, world.runtime.now())
    assert world.nodes()[NODE].busy
