"""A resource group stays watched after it has left the cluster file, and after the cluster is deleted."""

import pytest

from nodetide.control.admin.clusters import delete_cluster
from nodetide.control.admin.orphans import Orphanage
from nodetide.control.cloud.groups import deleted_clusters, watched_groups
from nodetide.control.engine.store import UnknownCluster
from tests.support import clusters
from tests.support.world import World

ELSEWHERE = {"general": {"azure": clusters.document()["azure"] | {"resource_group": "other"}}}
LEAVING = {
    "moved": lambda world: (world.down("lab-cpu-[1-2]"), world.apply(**ELSEWHERE)),
    "deleted": lambda world: delete_cluster(world.context, "lab", force=False),
}


def left_with_a_vm_to_come(how, launch="single"):
    world = World(launch=launch).start("lab-cpu-1")
    world.cloud.faults.mishaps.update({"late-vm": 1, "leftovers": 2})
    world.cloud.faults.lateness = 3000
    world.post("scale-up", nodes="lab-cpu-2")
    while not (world.cloud.late or world.cloud.sets.late):
        world.wait(1)
    LEAVING[how](world)
    world.wait(600, step=10)
    assert world.vms() == []
    return world


@pytest.mark.parametrize("launch", ["single", "bulk"])
@pytest.mark.parametrize("how", LEAVING)
def test_a_late_vm_and_its_leftovers_are_deleted_there(how, launch):
    world, seen = left_with_a_vm_to_come(how, launch), []
    world.cloud.on_change = seen.append
    world.wait(3000, step=20)
    assert (bool(seen), world.vms(), world.cloud.leftovers, world.cloud.sets.all) == (True, [], {}, {})


@pytest.mark.parametrize("how", LEAVING)
def test_one_that_azure_will_not_delete_is_shown_and_raises_an_alert(how, caplog):
    world = left_with_a_vm_to_come(how)
    world.cloud.faults.is_locked = True
    world.wait(2600, step=20)
    (orphan,) = Orphanage(world.context, "lab").views()
    assert (orphan.node, orphan.resource_group) == ("lab-cpu-2", "nodes")
    assert "Grave problem: orphans in lab" in caplog.text
    world.stall(2 * 86400)
    world.wait(60, step=20)
    world.cloud.faults.is_locked = False
    world.wait(120, step=20)
    assert world.vms() == []


def test_a_group_is_let_go_after_a_day_in_which_it_was_empty():
    world = World()
    world.apply(**ELSEWHERE)
    for hours, names in ((23, {"nodes", "other"}), (2, {"other"})):
        world.stall(hours * 3600)
        world.reconcile()
        assert {group.name for group in watched_groups(world.context, "lab")} == names
    delete_cluster(world.context, "lab", force=False)
    world.wait(20)
    world.stall(25 * 3600)
    world.reconcile()
    assert deleted_clusters(world.context, present=()) == []
    with pytest.raises(UnknownCluster):
        Orphanage(world.context, "lab")
