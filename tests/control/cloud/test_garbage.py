"""What the timers find: late VMs, NICs and disks, a wrong ledger, overdue states, and VMs without a record."""

import json
from dataclasses import replace

import pytest

from nodetide.control.admin.clusters import delete_cluster
from nodetide.control.admin.orphans import Orphanage
from nodetide.model.errors import NotFound
from nodetide.model.records import rows
from nodetide.model.records.ledger import Reservation, Resources
from tests.support.world import World


def test_a_vm_that_starts_fifty_minutes_after_its_creation_timed_out_is_deleted_and_cannot_join():
    world = World(boot_timeout="1m")
    world.cloud.faults.mishaps.update({"late-vm": 1})
    world.cloud.faults.lateness = 3000
    world.post("scale-up", nodes="lab-cpu-1")
    world.cloud.faults.mishaps["server-error"] = 100
    world.wait(2990, step=10)
    assert (world.outcome()[0], world.nodes()) == ("failed", {})
    world.wait(15)
    assert len(world.vms()) == 1
    world.wait(70)
    assert (world.vms(), world.daemons, world.cluster().orphans) == ([], set(), [])


def test_the_nic_and_disk_of_a_gone_machine_are_deleted_and_nobody_elses():
    world = World().start("lab-cpu-[1-3]")
    world.cloud.faults.mishaps["leftovers"] = 3
    world.cloud.faults.mishaps["start-timeout"] = 1
    world.down("lab-cpu-[1-2]")
    world.post("scale-up", nodes="lab-cpu-4")
    world.wait(10)
    parts = sorted(world.cloud.leftovers.values(), key=lambda part: part.name)
    parts[0].tags = {}
    parts[1].name = "lab-cpu-1-unknown-os"
    world.wait(70)
    # The NIC of a failed VM stays reserved for three minutes.
    assert len(world.cloud.leftovers) == 3
    world.wait(200, step=10)
    assert sorted(part.name for part in world.cloud.leftovers.values()) == sorted(part.name for part in parts[:2])


@pytest.mark.parametrize("throttled", [0, 30])
def test_a_cluster_is_not_removed_before_its_leftovers(throttled):
    world = World().start("lab-cpu-1")
    world.cloud.faults.mishaps["leftovers"] = 1
    delete_cluster(world.context, "lab", force=False)
    world.interrupt(
        "cloud.parts_in", lambda: world.cloud.faults.throttled_until.update(read=world.cloud.clock() + throttled)
    )
    world.wait(20 + 2 * throttled)
    assert (world.stored(), world.cloud.leftovers) == ({}, {})


@pytest.mark.parametrize("damage", ["wrong", "lost"])
def test_the_ledger_is_corrected(damage):
    world = World().start("lab-cpu-[1-2]")
    records = world.records()
    state = records.state(["lab-cpu-1"])
    if damage == "lost":
        records.write({}, [rows.LEDGER])
    else:
        stale = Reservation(
            request="none", pool="cpu", offering=state.nodes["lab-cpu-1"].machine.offering, nodes="lab-cpu-9"
        )
        records.write(
            {rows.LEDGER: state.ledger.model_copy(update={"held": Resources(cores=99), "pools": {}, "grants": [stale]})}
        )
    world.reconcile()
    ledger = world.records().state().ledger
    assert (ledger.held, ledger.pools["cpu"].occupied, ledger.grants) == (
        Resources(cores=8),
        {"lab-cpu-1", "lab-cpu-2"},
        [],
    )


@pytest.mark.parametrize("step", range(14))
def test_correcting_the_ledger_does_not_lose_a_node_that_is_admitted_meanwhile(step):
    world = World().start("lab-cpu-1")
    world.interrupt("store.", lambda: world.post("scale-up", nodes="lab-cpu-2"), skip=step + 3)
    world.reconcile()
    assert (len(world.vms()), world.records().state().ledger.held.cores) == (2, 8)


def test_a_deletion_and_a_drain_that_do_not_end_raise_alarms():
    world = World(scheduler="slurm").start("lab-cpu-[1-3]")
    world.cloud.faults.is_locked = True
    world.post("scale-down", nodes="lab-cpu-1", closed=True)
    world.post("node-health", busy="lab-cpu-3")
    world.down("lab-cpu-[2-3]")
    world.wait(840, step=60)
    assert world.cluster().alarms == []
    world.wait(120, step=60)
    undeleted, unclosed = world.cluster().alarms
    assert ("lab-cpu-1 " in undeleted.message, "ScopeLocked" in undeleted.message) == (True, True)
    assert (unclosed.code, unclosed.message.split()[0]) == ("DrainOverdue", "lab-cpu-2")


@pytest.fixture
def restored():
    """The table is back to before its three nodes started."""
    world = World(limits={"max_cores": 12})
    backup = dict(world.store.partitions["lab"])
    world.start("lab-cpu-[1-3]")
    world.store.partitions["lab"] = backup
    world.wait(1000, step=20)
    assert (
        world.cluster().orphans
        == [orphan.vm for orphan in Orphanage(world.context, "lab").views()]
        == [*world.cloud.vms]
    )
    return world


def test_adopted_vms_are_nodes_again_and_count_against_the_limits(restored):
    vms = [*restored.cloud.vms]
    assert Orphanage(restored.context, "lab").adopt(vms).done == vms
    assert ([node.vm for node in restored.nodes().values()], restored.cluster().orphans) == (vms, [])
    assert restored.up(1).reason.code == "CoreLimitReached"
    restored.down("lab-cpu-[1-3]")
    restored.wait(10)
    assert (restored.vms(), restored.cluster().cores) == ([], 0)


def test_an_orphan_that_cannot_be_a_node_is_refused_with_the_cause(restored):
    vms = [*restored.cloud.vms]
    restored.apply(max=2)
    restored.start("lab-cpu-1")
    settled = Orphanage(restored.context, "lab").adopt(vms)
    assert settled.done == [vms[1]]
    assert ["another machine" in settled.refused[vms[0]], "has no node" in settled.refused[vms[2]]] == [True, True]


def test_only_the_named_orphan_is_deleted_even_if_the_first_call_fails(restored):
    first, *others = restored.cloud.vms
    restored.cloud.faults.is_locked = True
    assert "ScopeLocked" in Orphanage(restored.context, "lab").delete([first]).refused[first]
    restored.cloud.faults.is_locked = False
    restored.wait(130)
    assert [*restored.cloud.vms] == restored.cluster().orphans == others


def test_a_vm_with_a_record_cannot_be_deleted_as_an_orphan():
    world = World().start("lab-cpu-1")
    with pytest.raises(NotFound, match="not an orphan"):
        Orphanage(world.context, "lab").delete([*world.cloud.vms])


@pytest.mark.parametrize("row_format", [3, 5, rows.FORMAT])
def test_a_vm_that_vanished_in_service_and_is_back_is_left_to_the_admin(row_format):
    world = World(idle_timeout="1d").start("lab-cpu-1")
    (vm,) = world.vms()
    del world.cloud.vms[vm.name]
    world.wait(200, step=5)
    history, key = world.history.partitions["lab"], rows.MACHINES + vm.name
    newer_fields = ("missing_since", "has_vanished") if row_format < 6 else ()
    body = {name: value for name, value in json.loads(history[key].body).items() if name not in newer_fields}
    history[key] = replace(history[key], body=json.dumps(body), format=row_format)
    world.cloud.vms[vm.name] = vm
    world.wait(130, step=5)
    assert (world.vms(), Orphanage(world.context, "lab").names()) == ([vm], [vm.name])
