"""The index as a work queue. Scans are five minutes apart here, so that none hides a change that was missed."""

import dataclasses
from datetime import UTC, datetime

import pytest

from nodetide.control.cloud.calls import Calls
from nodetide.control.engine.index import stored_index
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports import summary
from nodetide.control.reports.costs import cost_report
from nodetide.control.reports.queries import cluster_view
from nodetide.control.schedulers.lending import progress_of
from nodetide.control.triggers.work import handle_work
from nodetide.core.index import filing
from nodetide.core.reports import problems
from nodetide.model.errors import OperationFailed
from nodetide.model.messages.work import WorkMessage
from nodetide.model.records import rows
from nodetide.model.records.index import NodeIndex
from nodetide.model.records.ledger import Ledger
from tests.support.clusters import document, pool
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


@pytest.mark.parametrize("most_counted_afresh", [0, 200])
def test_a_node_that_slurm_has_down_before_its_daemon_registers_counts_as_unhealthy(most_counted_afresh, monkeypatch):
    monkeypatch.setattr(summary, "_MOST_COUNTED_AFRESH", most_counted_afresh)
    world = World(scheduler="slurm")
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.snapshot(starting=NODE, addressed=NODE)
    world.wait(3)
    world.enrol(*world.vms())
    world.report(*world.vms(), has_daemon=True)
    world.snapshot(starting=NODE, addressed=NODE, out_of_service=[{"nodes": NODE, "state": "down", "reason": "fan"}])
    world.wait(2)
    assert list(world.status().pools[0].nodes) == ["unhealthy"]


def test_showing_a_large_cluster_reads_no_nodes_row(monkeypatch):
    monkeypatch.setattr(summary, "_MOST_COUNTED_AFRESH", 0)
    world = World(idle_timeout="1d").start(NODE)
    world.store.rows_read.clear()
    assert (world.cluster().nodes, world.store.rows_read["node"]) == (1, 0)


def test_a_cluster_can_be_shown_while_the_history_table_is_away():
    world = World(idle_timeout="1d").start(NODE)
    with world.outage("history."):
        assert cluster_view(ClusterRecords(world.context, "lab")).nodes == 1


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


def fail():
    raise OperationFailed("The tables answer 503.")


def test_a_deferred_job_counts_the_idle_nodes_about_which_a_snapshot_has_no_news():
    world = World(scheduler="slurm", limits={"max_cores": 16}).start("lab-cpu-[1-3]")
    up = {"idle": "lab-cpu-[1-3]", "addressed": "lab-cpu-[1-3]"}
    world.snapshot(**up)
    world.wait(300, step=10)
    (reply,) = world.answers_to(needs=[{"nodes": {"cpu": 4}, "jobs": "1", "count": 1}], **up)
    assert [fit.count for fit in reply.fits] == [1]


def test_slots_that_are_planned_after_the_max_was_lowered_are_released_at_once():
    sizes = [{"name": "Standard_D4s_v5", "slots": 4}, {"name": "Standard_D2s_v5", "slots": 1}]
    settings = {"sizes": sizes, "idle_timeout": "1d"}
    world = World(max=16, **settings)
    world.wait(2)
    world.up(16)
    world.apply(max=8, **settings)
    world.wait(10)
    assert world.records().state().ledger.of_pool("cpu").in_service == 8


def test_what_a_changed_file_calls_for_is_done_though_the_scan_that_saw_it_failed():
    world = World(pools={"cpu": pool(idle_timeout="1d"), "gpu": pool()}).start("lab-cpu-[1-2]")
    world.apply(pools={"gpu": pool()})
    world.interrupt("history.read", lambda: world.interrupt("store.commit", fail))
    world.wait(15)
    assert world.vms() == []


def test_a_reconcile_that_fails_holds_up_no_other():
    world = World(idle_timeout="1d").start("lab-cpu-[1-2]")
    world.down("lab-cpu-2")
    world.interrupt("cloud.vms_in", lambda: world.interrupt("store.commit", fail))
    world.work()
    world.up(1)
    world.wait(2)
    assert len(world.tried) == 3


def test_a_scan_that_outlasts_its_lease_gets_a_longer_one_next_time():
    now, index, seconds = datetime(2027, 1, 4, tzinfo=UTC), NodeIndex(), []
    for _ in range(7):
        index.scan_lease = filing.scan_lease(index, Ledger(), now)
        seconds.append((index.scan_lease.until - now).total_seconds())
        now = index.scan_lease.until
    assert seconds == [15, 30, 60, 120, 240, 300, 300]


def test_a_vm_that_vanishes_from_a_former_resource_group_is_missed_as_soon_as_any():
    world = World(idle_timeout="1d").start(NODE)
    world.post("node-health", busy=NODE)
    world.apply(idle_timeout="1d", azure=document()["azure"] | {"resource_group": "other"})
    world.wait(65)
    world.cloud.remove(world.nodes()[NODE].vm)
    world.wait(15)
    assert world.why(NODE).reason.code == "VmVanished"


def test_a_node_whose_row_could_not_be_read_is_tried_again_within_a_minute():
    world = World(idle_timeout="1d").start(NODE)
    world.down(NODE)
    stored, key = world.store.partitions["lab"], rows.node_key(NODE)
    sound, stored[key] = stored[key], dataclasses.replace(stored[key], body="{", etag="other")
    world.wait(20)
    stored[key] = sound
    world.wait(50)
    assert world.vms() == []


def test_a_large_clusters_status_has_its_nodes_before_the_index_is_made(monkeypatch):
    monkeypatch.setattr(summary, "_MOST_COUNTED_AFRESH", 0)
    world = World(idle_timeout="1d").start(NODE)
    world.wait(300, step=10)
    del world.store.partitions["lab"][rows.INDEX]
    assert list(world.status().pools[0].nodes) == ["idle"]


@pytest.mark.parametrize("step", range(9))
def test_a_poll_has_the_machines_of_a_request_that_completes_during_it(step):
    world = World(scheduler="symphony", max=1)
    world.post("scale-up", id="first", pool="cpu", count=1, lend=True)
    world.wait(5)
    world.post("scale-down", returned=True, nodes=NODE)
    world.wait(10)
    world.post("scale-up", id="second", pool="cpu", count=1, lend=True)
    world.interrupt("store.", lambda: world.wait(5), skip=step)
    _, second = progress_of(ClusterRecords(world.context, "lab"), ["first", "second"])
    assert [machine.phase for machine in second.machines].count("ready") >= second.ready
    assert next(progress_of(world.records(), ["second"])).ready == 1


def test_an_agents_call_takes_no_canary_that_was_read_before_a_restore_for_a_second_restore():
    world = World(idle_timeout="1d").start(NODE)
    (vm,) = world.vms()
    world.report(vm)
    world.put_back(world.copy_of_table())
    reconcile(world)
    restored_at = world.records().state().ledger.restored_at
    world.context.recent_rows.drop("lab", [rows.LEDGER])
    world.report(vm)
    assert world.records().state().ledger.restored_at == restored_at


def test_a_lowered_max_releases_no_more_nodes_while_the_first_wait_for_the_queue():
    world = World(max=12, idle_timeout="1d")
    world.agents_run = False
    world.up(12)
    world.wait(4)
    world.enqueue("node-health", delay=12, idle=NODE)
    world.apply(max=10, idle_timeout="1d")
    world.wait(30)
    assert len(world.vms()) == 10


def test_a_scan_that_fails_is_tried_again_ever_more_slowly_and_other_work_goes_on(monkeypatch):
    world, scans = World(idle_timeout="1d").start("lab-cpu-[1-2]"), []
    scan = world.store.scan
    world.apply(idle_timeout="2d")
    monkeypatch.setattr(
        world.store, "scan", lambda *at: scans.append(1) or fail() if at[1] == rows.NODES else scan(*at)
    )
    world.down(NODE)
    with world.outage("nothing"):
        world.wait(120)
    # Two of them are the alerts, which count a small cluster afresh each minute.
    assert (len(scans), len(world.vms())) == (6, 1)


def test_a_large_clusters_cost_per_hour_counts_the_vms_whose_deletion_is_stuck(monkeypatch):
    monkeypatch.setattr(summary, "_MOST_COUNTED_AFRESH", 0)
    world = World(sizes=[{"name": "Standard_D4s_v5", "price": 1}], idle_timeout="1d").start("lab-cpu-[1-4]")
    monkeypatch.setattr(Calls, "delete", lambda *_: {})
    world.down("lab-cpu-[2-4]")
    world.wait(300, step=10)
    assert world.status().cost_per_hour.total == 4


def test_a_ledger_that_cannot_be_read_spoils_no_cost_report():
    world = World(idle_timeout="1d").start(NODE)
    since, stored = world.runtime.now(), world.store.partitions["lab"]
    world.wait(300, step=10)
    stored[rows.LEDGER] = dataclasses.replace(stored[rows.LEDGER], body="{", etag="other")
    assert cost_report(world.context, ["lab"], since, world.runtime.now(), "cluster").total_node_hours > 0
