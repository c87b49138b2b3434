"""Duplicates, reordering, crashes, and the races between workers, agents and Azure."""

import copy
from itertools import count, permutations

import pytest

from nodetide.control.reports import queries
from nodetide.control.triggers import timers
from nodetide.control.triggers.agents import Unauthorised
from nodetide.core.machines.lifecycle import LEASE, LEASE_MARGIN
from nodetide.sim.harness import Crash
from tests.support.world import World

PAST_ALL_DOUBT = int((LEASE + LEASE_MARGIN).total_seconds()) + 15


def test_a_duplicate_changes_nothing_even_after_its_request_has_ended():
    world = World()
    message = world.message("scale-up", pool="cpu", count=2)
    world.deliver(message)
    world.deliver(message)
    world.wait(600, step=5)
    world.deliver(message)
    world.wait(5)
    assert (world.calls.count("cloud.create"), len(world.requests())) == (2, 1)


def test_a_duplicate_that_stalls_until_its_twin_has_ended_changes_nothing():
    world = World()
    message = world.message("scale-up", pool="cpu", count=2)
    world.interrupt("store.commit", lambda: (world.deliver(message), world.wait(10)))
    world.deliver(message)
    world.wait(10)
    assert len(world.vms()) == 2


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_newest_event_wins_in_any_order(order):
    world = World()
    messages = [
        world.message("scale-up", nodes="lab-cpu-[1-3]"),
        world.message("scale-down", nodes="lab-cpu-[1-2]"),
        world.message("scale-up", nodes="lab-cpu-1"),
    ]
    for index in order:
        world.deliver(messages[index])
    world.wait(10)
    assert world.states() == {"lab-cpu-1": "ready", "lab-cpu-3": "ready"}
    assert len(world.vms()) == 2


def test_an_old_idle_report_does_not_override_a_newer_busy_one():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.post("node-health", idle="lab-cpu-1", ago=2)
    world.down("lab-cpu-1")
    assert world.states() == {"lab-cpu-1": "draining"}


def test_a_late_failure_of_an_old_machine_spares_its_successor():
    world = World().start("lab-cpu-1")
    late = world.message("failure", nodes="lab-cpu-1", reason="old news")
    world.post("scale-down", nodes="lab-cpu-1")
    world.start("lab-cpu-1")
    world.deliver(late)
    assert world.states() == {"lab-cpu-1": "ready"}


def test_two_workers_cannot_both_take_the_last_cores():
    world = World(limits={"max_cores": 12})
    world.interrupt("store.commit", lambda: world.post("scale-up", nodes="lab-cpu-[4-5]"))
    world.post("scale-up", pool="cpu", count=3)
    world.wait(5)
    assert len(world.vms()) == 3


def test_a_limit_lowered_during_an_admission_holds():
    world = World()
    world.interrupt("store.commit", lambda: world.apply(limits={"max_cores": 4}))
    world.post("scale-up", pool="cpu", count=3)
    world.wait(5)
    assert len(world.vms()) == 1


def test_two_reconciles_do_not_both_top_up_the_minimum():
    world = World(min=2)
    world.interrupt("store.commit", world.reconcile)
    world.wait(5)
    assert len(world.vms()) == 2


def test_a_crash_at_any_step_is_made_good_by_redelivery_and_timers():
    for step in count():
        world = World(idle_timeout="1h")
        up, down = world.message("scale-up", pool="cpu", count=3), world.message("scale-down", nodes="lab-cpu-1")
        world.calls.clear()
        world.crash_at("", skip=step)
        for message in (up, up, down, down):
            world.deliver(message)
            world.wait(3)
        if len(world.calls) <= step:
            break
        world.wait(PAST_ALL_DOUBT + 60, step=5)
        assert world.states() == {"lab-cpu-2": "ready", "lab-cpu-3": "ready"}, f"crash at {world.calls[step]}"
        assert len(world.vms()) == 2
        assert world.outcome()[0] != "running"
    assert step > 50


def test_a_stalled_workers_creation_that_lands_after_the_write_off_is_deleted():
    world = World(limits={"max_cores": 4})

    def written_off_meanwhile():
        world.post("scale-down", nodes="lab-cpu-1")
        world.post("scale-up", nodes="lab-cpu-2")
        world.wait(100)
        # Azure has said 404 many times, and the capacity is still held.
        assert world.states() == {"lab-cpu-1": "deleting"}

    world.interrupt("cloud.create", written_off_meanwhile)
    world.post("scale-up", nodes="lab-cpu-1")
    assert len(world.vms("lab-cpu-1")) == 1
    world.wait(20)
    assert (world.states(), len(world.vms())) == ({"lab-cpu-2": "ready"}, 1)


def test_no_call_starts_after_its_lease():
    world = World()
    world.interrupt("cloud.create", lambda: world.stall(LEASE.total_seconds()))
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    assert world.calls.count("cloud.create") == 1
    world.wait(10)
    assert world.outcome() == ("complete", 2, None)


def test_a_creation_that_lands_after_all_doubt_has_passed_is_still_deleted():
    world = World()
    world.interrupt("cloud.create", lambda: (world.down("lab-cpu-1"), world.wait(PAST_ALL_DOUBT)))
    world.post("scale-up", nodes="lab-cpu-1")
    assert (len(world.vms()), world.nodes()) == (1, {})
    world.wait(70)
    assert (world.vms(), world.daemons) == ([], set())


def test_absence_from_a_list_proves_nothing():
    world = World(idle_timeout="1h")
    world.cloud.seconds.list_lag = 10_000
    world.start("lab-cpu-1")
    world.wait(300, step=5)
    assert world.states() == {"lab-cpu-1": "ready"}
    world.down("lab-cpu-1")
    world.wait(10)
    assert world.vms() == []


def test_a_lost_answer_makes_no_second_vm():
    world = World()
    world.cloud.faults.mishaps["lost-reply"] = 1
    world.post("scale-up", nodes="lab-cpu-1")
    assert world.states() == {"lab-cpu-1": "launching"}
    world.wait(60)
    assert (world.outcome(), len(world.vms())) == (("complete", 1, None), 1)


def test_an_agent_whose_report_is_lost_starts_no_daemon_before_the_boot_deadline_takes_it():
    world = World(boot_timeout="20s")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(2)
    (vm,) = world.vms()
    world.enrol(vm)
    world.crash_at("store.commit")
    with pytest.raises(Crash):
        world.report(vm)

    world.wait(15)
    world.stall(5)
    world.interrupt("store.commit", world.reconcile)
    assert world.report(vm) == "stop"
    world.wait(5)
    assert (world.vms(), world.outcome()) == ([], ("failed", 0, "BootTimeout"))


def test_the_boot_deadline_loses_to_a_report_that_commits_first():
    world = World(boot_timeout="20s")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(2)
    (vm,) = world.vms()
    world.enrol(vm)
    world.stall(20)
    verdicts = []
    world.interrupt("store.commit", lambda: verdicts.append(world.report(vm)))
    world.reconcile()
    assert (verdicts, world.states()) == (["proceed"], {"lab-cpu-1": "ready"})


def test_no_deadline_deletes_a_busy_machine():
    world = World(boot_timeout="20s")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.wait(900, step=10)
    assert (len(world.vms()), world.outcome()) == (1, ("failed", 0, "BootTimeout"))
    assert (world.states(), ("overdue", "BusyButNeverReady") in world.problems()) == ({"lab-cpu-1": "draining"}, True)
    world.post("node-health", idle="lab-cpu-1")
    world.wait(5)
    assert world.vms() == []


def test_a_job_reported_while_the_idle_timeout_is_being_decided_keeps_its_node():
    world = World(idle_timeout="20s").start("lab-cpu-1")
    world.stall(30)
    world.interrupt("store.commit", lambda: world.post("node-health", busy="lab-cpu-1"))
    world.wait(10)
    assert world.states() == {"lab-cpu-1": "ready"}


def test_busy_vms_that_a_restored_table_does_not_know_raise_an_alarm_and_stay():
    world = World()
    old_copy = copy.deepcopy(world.store.partitions)
    world.start("lab-cpu-[1-2]")
    unknown = sorted(world.cloud.vms)
    world.store.partitions = old_copy

    world.start("lab-cpu-1")
    world.wait(3600, step=20)
    assert sorted(world.cloud.vms) == unknown
    assert queries.cluster_view(world.records()).orphans == unknown


def test_a_vm_created_during_a_reconcile_is_no_orphan():
    world = World()
    world.interrupt("cloud.vms_in", lambda: (world.post("scale-up", nodes="lab-cpu-1"), world.stall(5)))
    world.reconcile()
    assert (len(world.vms()), queries.cluster_view(world.records()).orphans) == (1, [])


@pytest.mark.parametrize("tag", ["nodetide-cluster", "nodetide-deployment"])
def test_a_vm_without_both_our_tags_is_never_deleted(tag):
    world = World().start("lab-cpu-1")
    world.vms()[0].tags[tag] = "another"
    world.down("lab-cpu-1", force=True)
    world.wait(200, step=5)
    assert "cloud.delete" not in world.calls
    assert (world.states(), ("overdue", "VmNotOurs") in world.problems()) == ({"lab-cpu-1": "deleting"}, True)


def test_the_reaper_ends_a_request_when_the_work_queue_is_dead():
    world = World(boot_timeout="1m")
    world.post("scale-up", nodes="lab-cpu-1")
    world.stall(359)
    timers.reap_requests(world.context)
    assert world.outcome()[0] == "running"
    world.stall(2)
    timers.reap_requests(world.context)
    assert world.outcome() == ("failed", 0, "RequestTimeout")
    world.wait(20)
    assert world.vms() == []


def test_rows_go_only_once_their_events_are_too_old_to_be_accepted():
    world = World()
    message = world.message("scale-up", pool="cpu", count=1)
    world.deliver(message)
    world.wait(600, step=5)
    for days, rows_left in ((6, 6), (2, 4)):
        world.stall(days * 86400)
        for _ in range(17):
            world.stall(3540)
            world.wait(60, step=30)
        assert len(world.stored()) == rows_left
        world.deliver(message)
        assert world.vms() == []


def test_an_enrolment_token_serves_one_agent_until_the_boot_timeout():
    world = World(boot_timeout="1m")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    first, second = world.vms()
    assert [world.enrol(first), world.enrol(first)] == ["proceed", "proceed"]
    with pytest.raises(Unauthorised):
        world.enrol(first, credential="a thief's")
    world.wait(70)
    with pytest.raises(Unauthorised):
        world.enrol(second)
