"""A raw copy of the table is put back, under running jobs."""

from dataclasses import replace

import pytest

from nodetide.control.admin.orphans import Orphanage
from nodetide.control.schedulers import lending
from nodetide.model.api.head_views import Holding
from nodetide.model.records import rows
from tests.support.world import World

NODE = "lab-cpu-1"
TIMEOUTS = {"idle_timeout": "30s", "boot_timeout": "1m"}


def copied_while(state, world, **request):
    """The copy, and then the node is up."""
    if state == "unknown":
        copy = world.copy_of_table()
    elif state == "launching":
        copies = []
        world.interrupt("cloud.create", lambda: copies.append(world.copy_of_table()))
    world.post("scale-up", nodes=NODE, **request)
    if state == "booting":
        copy = world.copy_of_table()
    world.wait(5)
    return world.copy_of_table() if state == "ready" else copies[0] if state == "launching" else copy


@pytest.mark.parametrize("keep_newer_rows", [False, True])
@pytest.mark.parametrize("state", ["unknown", "launching", "booting", "ready"])
def test_no_deadline_deletes_a_node_until_its_scheduler_has_spoken_again(state, keep_newer_rows):
    world = World(**TIMEOUTS)
    copy = copied_while(state, world)
    (vm,) = world.vms()
    world.enqueue("node-health", idle=NODE, delay=30)
    world.post("node-health", busy=NODE)
    world.put_back(copy, keep_newer_rows)
    world.wait(900, step=5)
    assert (world.vms(), vm.provisioning) == ([vm], "Succeeded")
    assert ("overdue", "TableRestored") in world.problems()
    assert all(request.state != "running" for request in world.requests())
    world.post("node-health", idle=NODE)
    world.wait(60)
    assert (world.vms(), ("overdue", "TableRestored") in world.problems()) == ([], False)


@pytest.mark.parametrize("state", ["unknown", "launching", "booting", "ready"])
def test_slurm_confirms_its_nodes_by_itself_and_none_is_called_lost(state):
    world = World(scheduler="slurm", **TIMEOUTS)
    world.put_back(copied_while(state, world))
    for _ in range(12):
        assert {do for do, _ in world.snapshot(busy=NODE)} <= {"address"}
        world.wait(15)
    assert (world.states(), world.problems()) == ({NODE: "ready"}, [])
    world.snapshot(off=NODE)
    world.wait(5)
    assert world.vms() == []


@pytest.mark.parametrize("state", ["unknown", "launching", "booting", "ready"])
def test_a_lent_machine_stays_until_it_is_returned(state):
    world = World(scheduler="symphony", **TIMEOUTS)
    world.put_back(copied_while(state, world, lend=True))
    (vm,) = world.vms()
    for _ in range(30):
        world.wait(20, step=5)
        assert not any(each.is_lost for each in lending.recalls(world.records(), [Holding(node=NODE, vm=vm.name)]))
    world.post("scale-down", returned=True, vms=[vm.name])
    world.wait(5)
    assert world.vms() == []


def test_an_adopted_machine_is_not_handed_out_again_for_an_earlier_request_of_its_node():
    world = World(scheduler="symphony", **TIMEOUTS)
    world.post("scale-up", nodes=NODE, lend=True, id="first")
    copy = world.copy_of_table()
    world.down(NODE, force=True)
    world.wait(130, step=5)
    world.post("scale-up", nodes=NODE, lend=True)
    world.wait(5)
    world.put_back(copy)
    world.wait(130, step=5)
    (progress,) = lending.progress_of(world.records(), ["first"])
    assert (world.states(), progress.machines) == ({NODE: "ready"}, [])


def test_lists_that_miss_an_orphan_for_a_while_do_not_make_its_lent_node_lost():
    world = World(scheduler="symphony", launch="bulk", **TIMEOUTS)
    copy = world.copy_of_table()
    world.post("scale-up", nodes=NODE, lend=True)
    world.wait(20)
    held, (instance,) = Holding(node=NODE, vm=world.records().whole_state().nodes[NODE].machine.vm), world.vms()
    world.put_back(copy)
    world.wait(130, step=5)
    world.cloud.faults.hidden[instance.name] = float("inf")
    for _ in range(3):
        assert lending.recalls(world.records(), [held]) == []
        world.wait(60, step=5)
    del world.cloud.vms[instance.name]
    world.wait(240, step=5)
    assert [recall.is_lost for recall in lending.recalls(world.records(), [held])] == [True]


def test_the_instances_of_a_set_that_was_filling_are_never_paired_again_and_are_left_to_the_admin():
    world = World(launch="bulk", **TIMEOUTS)
    world.post("scale-up", nodes="lab-cpu-[1-3]")
    while not world.cloud.vms:
        world.wait(1)
    copy = world.copy_of_table()
    world.wait(10)
    assert list(world.states().values()) == ["ready"] * 3
    world.put_back(copy)
    world.post("node-health", idle="lab-cpu-[1-3]")
    world.wait(900, step=5)
    assert (len(world.vms()), world.problems()) == (3, [("orphans", "OrphansFound")])
    orphanage = Orphanage(world.context, "lab")
    orphanage.delete(orphanage.names())
    world.wait(130, step=5)
    assert (world.vms(), world.cloud.sets.all, world.problems()) == ([], {}, [])


def test_no_machine_starts_before_the_vms_that_the_copy_lacks_count_against_the_limits():
    world = World(limits={"max_cores": 8})
    copy = world.copy_of_table()
    world.start("lab-cpu-[3-4]").put_back(copy)
    world.up(1)
    world.wait(60)
    assert (len(world.tried), world.outcome()) == (2, ("failed", 0, "CoreLimitReached"))


def test_an_agent_that_says_ready_does_not_show_that_its_node_has_no_job():
    world = World(**TIMEOUTS)
    world.agents_run = False
    world.post("scale-up", nodes=NODE)
    world.post("node-health", busy=NODE)
    world.put_back(world.copy_of_table())
    world.agents_run = True
    world.wait(120, step=5)
    assert (world.states(), world.problems()) == ({NODE: "ready"}, [("overdue", "TableRestored")])


@pytest.mark.parametrize("keep_newer_rows", [False, True])
def test_an_upgrade_is_not_taken_for_a_restore_but_a_copy_from_before_it_is(keep_newer_rows):
    world = World(idle_timeout="1d").start(NODE)
    stored, ledger = world.store.partitions["lab"], world.records().state().ledger
    del stored[rows.CANARY]
    stored[rows.LEDGER] = rows.Row(rows.LEDGER, ledger.model_dump_json(exclude={"canary"}), 3, "old")
    meters = world.history.partitions[rows.METERS]
    meters.update({key: replace(row, format=3) for key, row in meters.items()})
    copy = world.copy_of_table()
    world.wait(900, step=10)
    assert world.problems() == []
    world.put_back(copy, keep_newer_rows)
    world.wait(60)
    assert world.problems() == [("overdue", "TableRestored")]


def test_the_instances_of_a_set_that_has_lost_its_machines_rows_are_deleted():
    world = World(launch="bulk", **TIMEOUTS)
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-[1-3]")
    while not world.cloud.vms:
        world.wait(1)
    # As when it was gathered by a function that had not yet noticed the restore.
    world.store.commit("lab", [], world.store.scan("lab", rows.NODES))
    world.wait(300, step=5)
    assert (world.vms(), world.cloud.sets.all) == ([], {})
