"""A cluster whose scheduler starts and closes the nodes: every change of ours goes through the head."""

import pytest

from nodetide.model.records import rows
from tests.support.world import World

ALL = "lab-cpu-[1-10]"


def slurm_world(**settings):
    return World(scheduler="slurm", **settings)


def test_an_idle_node_is_closed_by_the_scheduler_before_it_is_deleted():
    world = slurm_world().start("lab-cpu-1")
    world.snapshot(idle="lab-cpu-1", addressed="lab-cpu-1")
    world.down("lab-cpu-1")
    assert [reply.wants_snapshot for reply in world.replies()] == [True]

    # A job lands after "idle" was reported.
    assert world.snapshot(busy="lab-cpu-1", addressed="lab-cpu-1") == [("close", "lab-cpu-1")]
    world.snapshot(idle="lab-cpu-1", addressed="lab-cpu-1")
    world.wait(30)
    assert (world.states(), len(world.vms())) == ({"lab-cpu-1": "draining"}, 1)

    world.post("scale-down", nodes="lab-cpu-1", closed=True)
    world.wait(5)
    assert world.vms() == []


def test_silence_from_the_head_deletes_nothing():
    world = slurm_world(idle_timeout="1m").start("lab-cpu-[1-2]")
    world.down("lab-cpu-2")
    world.wait(7200, step=60)
    assert len(world.vms()) == 2


def test_a_snapshot_does_not_undo_up():
    world = slurm_world(limits={"max_cores": 8})
    world.up(2)
    world.wait(5)
    assert world.snapshot(off=ALL) == [("wake", "lab-cpu-1"), ("wake", "lab-cpu-2")]
    assert world.vms() == []

    # The hook's request uses the reservation that `up` made.
    world.start("lab-cpu-[1-2]")
    assert [world.outcome(0), world.outcome(1)] == [("complete", 2, None)] * 2


def test_a_snapshot_does_not_undo_down():
    world = slurm_world()
    world.post("scale-up", nodes="lab-cpu-1")
    world.down("lab-cpu-1")
    world.wait(15)
    assert world.snapshot(starting="lab-cpu-1", overdue="lab-cpu-1") == [("lost", "lab-cpu-1")]
    assert world.vms() == []


def test_a_snapshot_does_not_undo_the_minimum():
    world = slurm_world(min=2)
    world.snapshot(off=ALL, unavailable="lab-cpu-1")
    world.wait(2)
    assert world.snapshot(off=ALL, unavailable="lab-cpu-1") == [("wake", "lab-cpu-2")]
    world.start("lab-cpu-2")
    world.snapshot(off="lab-cpu-1", idle="lab-cpu-2", addressed="lab-cpu-2")
    world.wait(2)
    assert world.snapshot(off="lab-cpu-1", idle="lab-cpu-2", addressed="lab-cpu-2") == [("wake", "lab-cpu-1")]


def test_a_snapshot_stamped_before_a_resume_does_not_undo_it():
    world = slurm_world()
    stale = world.message("node-health", snapshot=True, off=ALL)
    world.start("lab-cpu-1")
    world.deliver(stale)
    assert world.states() == {"lab-cpu-1": "ready"}


def test_an_older_snapshot_does_not_override_a_newer_one():
    world = slurm_world().start("lab-cpu-1")
    world.snapshot(busy="lab-cpu-1")
    older = world.message("node-health", snapshot=True, idle="lab-cpu-1")
    world.snapshot(busy="lab-cpu-1")
    world.deliver(older)
    assert world.nodes()["lab-cpu-1"].busy


def test_a_snapshot_makes_up_for_lost_hooks():
    world = slurm_world().start("lab-cpu-1")
    world.snapshot(off="lab-cpu-1", starting="lab-cpu-[2-3]", overdue="lab-cpu-2")
    world.wait(20)
    assert world.states() == {"lab-cpu-2": "ready"}


def test_a_snapshot_that_does_not_mention_a_node_leaves_it_alone():
    world = slurm_world().start("lab-cpu-1")
    world.snapshot(off="lab-cpu-[2-10]")
    assert world.states() == {"lab-cpu-1": "ready"}


def test_a_quiet_clusters_snapshot_writes_no_node_row_and_gets_no_reply():
    world = slurm_world().start("lab-cpu-[1-5]")
    view = {"busy": "lab-cpu-[1-3]", "idle": "lab-cpu-[4-5]", "off": "lab-cpu-[6-10]", "addressed": "lab-cpu-[1-5]"}
    world.snapshot(**view)
    before = world.stored()
    assert world.snapshot(**view) == []
    assert [key for key, body in world.stored().items() if before[key] != body] == [rows.HEAD]


def test_a_suspend_that_arrives_after_the_next_resume_still_brings_a_fresh_machine():
    world = slurm_world().start("lab-cpu-1")
    (old,) = world.vms()
    suspend = world.message("scale-down", nodes="lab-cpu-1", closed=True)
    world.wait(20)
    world.post("scale-up", nodes="lab-cpu-1")
    world.deliver(suspend)
    world.wait(5)
    world.deliver(suspend)
    world.wait(5)
    assert [vm.name != old.name for vm in world.vms()] == [True]
    assert world.calls.count("cloud.create") == 2


def test_giving_up_deletes_a_machine_that_is_still_being_created():
    world = slurm_world()
    world.interrupt("cloud.create", lambda: world.post("failure", nodes="lab-cpu-1", reason="slow", closed=True))
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(5)
    assert (world.vms(), world.daemons, world.outcome()) == ([], set(), ("failed", 0, "ReportedFailed"))


def test_the_head_hears_of_a_refused_node_until_it_is_powered_down():
    world = slurm_world(limits={"max_cores": 4})
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    for _ in range(2):
        assert world.snapshot(starting="lab-cpu-[1-2,11]") == [("lost", "lab-cpu-2"), ("lost", "lab-cpu-11")]
    world.snapshot(starting="lab-cpu-1", off="lab-cpu-2")
    assert world.snapshot(starting="lab-cpu-[1-2]") == []


def test_a_running_node_without_a_record_is_not_called_lost():
    assert slurm_world().snapshot(busy="lab-cpu-1") == []


def test_the_daemon_starts_only_once_the_scheduler_has_the_address():
    world = slurm_world()
    world.snapshot(off=ALL)
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(3)
    order = world.replies()[0].orders[0]
    assert (order.do, order.vm, order.address) == ("address", world.vms()[0].name, world.vms()[0].address)
    assert world.daemons == set()

    world.snapshot(starting="lab-cpu-1", addressed="lab-cpu-1")
    world.wait(1)
    assert world.daemons == {order.vm}


def test_up_ends_with_a_reason_when_the_head_never_starts_the_nodes():
    world = slurm_world(max=2)
    world.up(2)
    world.wait(1000, step=10)
    assert world.outcome() == ("failed", 0, "HeadDidNotStartNode")
    assert world.up(2).state == "running"


def test_a_reply_too_large_for_one_message_is_split():
    world = slurm_world(max=3000)
    world.up(3000)
    assert len(world.snapshot(off="lab-cpu-[1-3000]")) == 3000


@pytest.mark.parametrize("clock_ahead", [-120, 0, 120])
@pytest.mark.parametrize("second_resume_is_in", [False, True])
def test_a_close_that_is_older_than_the_machine_spares_the_job_of_the_next_resume(clock_ahead, second_resume_is_in):
    world = slurm_world()
    world.snapshot(off=ALL, ago=-clock_ahead)
    held_up = []
    for kind, data in (("scale-up", {}), ("scale-down", {"closed": True}), ("scale-up", {})):
        held_up.append(world.message(kind, nodes="lab-cpu-1", ago=-clock_ahead, **data))
        world.wait(30)
    first, close, second = held_up
    for message in [first, second][: 1 + second_resume_is_in]:
        world.deliver(message)
    world.wait(10)
    (vm,) = world.daemons
    # Slurm has accepted that daemon for the second resume, and started a job.
    world.deliver(close)
    world.wait(10)
    world.deliver(second)
    assert ([*world.cloud.vms], world.states()) == ([vm], {"lab-cpu-1": "ready"})
