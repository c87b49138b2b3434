"""One reconcile at a time works on a cluster. Nothing may be lost by that, or wait for long."""

from contextlib import suppress

import pytest

from nodetide.control.engine import executor
from nodetide.control.engine.executor import Executor
from nodetide.control.ports import Conflict, QueueUnreachable
from nodetide.control.triggers import work
from nodetide.control.triggers.work import handle_work
from nodetide.core.index import filing
from nodetide.core.reports import problems
from nodetide.model.errors import OperationFailed
from nodetide.model.messages.work import WorkMessage
from nodetide.model.records import rows
from nodetide.model.records.cluster import NextReconcile
from nodetide.sim.harness import Crash
from tests.support.world import World

NODE = "lab-cpu-1"


@pytest.fixture
def large(monkeypatch):
    """Four nodes that get the leases and the scans of 10,000, just after the timer's tick."""
    monkeypatch.setattr(filing, "_MOST_NODES_OF_A_SMALL_CLUSTER", 2)
    monkeypatch.setattr(filing, "_LEASE_PER_NODE", filing._LEASE_PER_NODE * 2500)
    monkeypatch.setattr(problems, "_SCANNED_IN_A_MINUTE", 0.01)
    world = World(idle_timeout="1d").start("lab-cpu-[1-4]")
    world.wait(182 - world.runtime.now().second, step=2)
    world.down(NODE)
    world.calls.clear()
    return world


def reconcile(world, by_timer=False):
    with suppress(Crash):
        handle_work(world.context, WorkMessage(cluster="lab", reconcile=by_timer).model_dump_json().encode())


def failing_with(error):
    def fail():
        raise error

    return fail


def is_missed(world, name):
    machine = world.records().nodes([name])[name].machine
    return machine is None or machine.missing_since is not None


def test_a_reconcile_of_a_large_cluster_is_waited_for_longer(large):
    large.interrupt("cloud.vms_in", lambda: (large.stall(30), reconcile(large)))
    reconcile(large)
    assert large.calls.count("cloud.vms_in") == 1


def test_a_reconcile_that_keeps_working_keeps_its_lease(large, monkeypatch):
    large.interrupt("cloud.vms_in", lambda: large.stall(30))
    monkeypatch.setattr(work, "_launch", lambda *_: (large.stall(30), reconcile(large)))
    reconcile(large)
    assert large.calls.count("cloud.vms_in") == 1


def test_a_worker_that_dies_holds_a_large_cluster_up_for_less_than_a_minute(large):
    large.crash_at("cloud.")
    reconcile(large)
    large.wait(50)
    assert large.records().state().ledger.leaving.cores == 0


@pytest.mark.parametrize("has_a_failure", [False, True])
def test_a_large_clusters_timer_leaves_its_list_to_a_later_reconcile(large, has_a_failure):
    large.cloud.remove(large.nodes()["lab-cpu-2"].vm)
    large.interrupt("cloud.vms_in", lambda: reconcile(large, by_timer=True))
    reconcile(large)
    assert "cloud.stopped_vms" not in large.calls
    if has_a_failure:
        large.interrupt("store.scan", failing_with(OperationFailed("503")), skip=1)
        reconcile(large)
    reconcile(large)
    assert (large.calls.count("cloud.stopped_vms"), is_missed(large, "lab-cpu-2")) == (1, True)


def test_a_request_through_the_api_is_launched_while_another_reconcile_holds_the_lease(large):
    large.crash_at("cloud.")
    reconcile(large)
    large.up(1)
    large.wait(1)
    assert large.calls.count("cloud.create") == 1


def test_a_large_request_through_the_api_sends_its_first_nodes_ahead():
    world, planned = World(idle_timeout="1d", max=400), []
    world.agents_run = False
    world.wait(2)
    world.up(300)
    world.interrupt("cloud.create", lambda: planned.append(len(world.records().whole_state().nodes)))
    world.wait(1)
    assert planned == [8]


def test_the_event_of_a_large_request_plans_one_scale_set_and_leaves_the_rest_to_a_reconcile(monkeypatch):
    monkeypatch.setattr(executor, "MOST_IN_A_SET", 20)
    world = World(max=200, launch="bulk", idle_timeout="1d")
    world.agents_run = False
    world.wait(1)
    world.post("scale-up", nodes="lab-cpu-[1-200]")
    assert len(world.records().whole_state().nodes) == 20
    reconcile(world)
    assert len(world.vms()) == 200


def test_an_idle_node_among_the_rest_of_a_large_request_keeps_its_vm(monkeypatch):
    monkeypatch.setattr(executor, "MOST_IN_A_SET", 5)
    world = World(idle_timeout="30s", max=20).start("lab-cpu-9")
    world.post("node-health", busy="lab-cpu-9")
    world.post("node-health", idle="lab-cpu-9")
    vm = world.nodes()["lab-cpu-9"].vm
    world.wait(29)
    world.post("scale-up", nodes="lab-cpu-[1-9]")
    world.wait(10)
    assert world.nodes()["lab-cpu-9"].vm == vm


@pytest.fixture
def at_rest():
    world = World(idle_timeout="1d").start(NODE)
    world.wait(20)
    world.calls.clear()
    return world


def test_callers_that_race_to_arrange_the_next_reconcile_send_one_message(at_rest):
    executors = [Executor(at_rest.context, "lab") for _ in range(3)]
    for each in executors:
        each.records.get(rows.NEXT_RECONCILE, NextReconcile)
    for each in executors:
        each.finish()
    assert at_rest.calls.count("queues.send") == 1


def test_the_next_reconcile_is_sent_again_if_its_send_has_failed(at_rest):
    at_rest.interrupt("queues.send", failing_with(QueueUnreachable("503")))
    with pytest.raises(QueueUnreachable):
        Executor(at_rest.context, "lab").finish()
    Executor(at_rest.context, "lab").finish()
    assert at_rest.calls.count("queues.send") == 2


def test_the_next_reconcile_is_sent_although_the_answer_to_its_write_was_lost(at_rest, monkeypatch):
    commit = at_rest.store.commit

    def lands_and_conflicts(*arguments):
        monkeypatch.undo()
        commit(*arguments)
        raise Conflict(rows.NEXT_RECONCILE)

    monkeypatch.setattr(at_rest.store, "commit", lands_and_conflicts)
    Executor(at_rest.context, "lab").finish()
    assert at_rest.calls.count("queues.send") == 1
