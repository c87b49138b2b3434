"""The index as a work queue. Scans are five minutes apart here, so that none hides a change that was missed."""

import dataclasses

import pytest

from nodetide.control.engine.index import stored_index
from nodetide.control.triggers.work import handle_work
from nodetide.core.reports import problems
from nodetide.model.messages.work import WorkMessage
from nodetide.model.records import rows
from tests.support.world import World

NODE = "lab-cpu-1"


@pytest.fixture(autouse=True)
def few_scans(monkeypatch):
    monkeypatch.setattr(problems, "_SCANNED_IN_A_MINUTE", 0.01)


def reconcile(world):
    handle_work(world.context, WorkMessage(cluster="lab").model_dump_json().encode())


def test_a_node_at_rest_is_never_due_and_a_reconcile_reads_no_row_of_it():
    world = World(idle_timeout="1d").start(NODE)
    world.post("node-health", busy=NODE)
    world.wait(3)
    world.store.rows_read.clear()
    reconcile(world)
    assert (stored_index(world.records()).due, world.store.rows_read["node"]) == ({}, 0)


@pytest.mark.parametrize("seconds", [30, 200, 290])
def test_a_timeout_fires_on_time_however_far_off_it_was_filed(seconds):
    world = World(idle_timeout=f"{seconds}s").start(NODE)
    world.post("node-health", busy=NODE)
    world.post("node-health", idle=NODE)
    world.wait(seconds - 1)
    assert world.states() == {NODE: "ready"}
    world.wait(3)
    assert world.states() != {NODE: "ready"}


def test_a_change_that_comes_while_its_node_is_being_filed_is_not_lost():
    world = World(idle_timeout="20s").start(NODE)
    world.post("node-health", busy=NODE)
    world.interrupt("store.commit", lambda: world.post("node-health", idle=NODE), skip=1)
    reconcile(world)
    world.wait(25)
    assert world.vms() == []


def test_the_nodes_of_a_reconcile_that_died_pass_to_another():
    world = World(idle_timeout="1d").start(NODE)
    world.down(NODE)
    world.crash_at("cloud.vms_in")
    world.wait(2)
    assert len(world.vms()) == 1
    world.wait(35)
    assert (world.vms(), stored_index(world.records()).leases) == ([], {})


def test_a_reconcile_that_finds_another_at_work_leaves_it_to_finish():
    world = World(idle_timeout="1d").start(NODE)
    world.down(NODE)
    world.interrupt("cloud.vms_in", lambda: [reconcile(world) for _ in range(3)])
    world.calls.clear()
    reconcile(world)
    assert (world.calls.count("cloud.vms_in"), world.calls.count("cloud.delete")) == (1, 1)


@pytest.mark.parametrize("fate", ["missing", "damaged"])
def test_the_first_reconcile_makes_the_index_for_rows_that_have_none(fate):
    world = World(idle_timeout="30s").start("lab-cpu-[1-2]")
    world.post("node-health", busy=NODE)
    stored = world.store.partitions["lab"]
    index = stored[rows.INDEX]
    for key in [key for key in stored if key.startswith(rows.INDEX)]:
        del stored[key]
    if fate == "damaged":
        stored[rows.INDEX] = dataclasses.replace(index, body="{", etag="other")
    world.wait(40)
    assert (world.states(), world.problems()) == ({NODE: "ready"}, [])


def test_a_node_that_fails_its_checks_before_it_has_registered_counts_towards_a_mass_failure():
    world = World(scheduler="slurm")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-[1-4]")
    world.snapshot(starting="lab-cpu-[1-4]", addressed="lab-cpu-[1-4]")
    world.wait(3)
    for vm in world.vms():
        world.enrol(vm)
        world.report(vm, has_daemon=True)
        world.report(vm, "unhealthy", step="health", detail="/home does not answer.")
    world.wait(3)
    assert "outbreak" in dict(world.problems())
