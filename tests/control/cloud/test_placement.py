import pytest

from nodetide.control.admin.clusters import delete_cluster
from nodetide.model.validation import Invalid
from nodetide.sim.compute.faults import Shortage
from tests.support import clusters
from tests.support.world import World

HPC = "Standard_HB120rs_v3"
MPI = {"sizes": [HPC], "infiniband": True, "proximity_group": True, "idle_timeout": "1d"}


def test_what_the_file_asks_for_reaches_azure():
    near = clusters.SUBNET.partition("Microsoft")[0] + "Microsoft.Compute/proximityPlacementGroups/ours"
    world = World(
        general={"tags": {"team": "a b"}, "identity": clusters.IDENTITY, "proximity_group": near},
        sizes=["Standard_D4ds_v5"],
        accelerated_networking=True,
        plan={"publisher": "p", "product": "o", "name": "s"},
        os_disk={"size_gb": 64, "type": "premium_lrs", "ephemeral": True},
        data_disks=[{"path": "/a", "size_gb": 128}, {"path": "/b", "size_gb": 8, "type": "Premium_LRS"}],
    ).start("lab-cpu-1")
    (vm,) = world.vms()
    request, storage = vm.request, vm.request.properties.storage_profile
    (nic,) = request.properties.network_profile.network_interface_configurations
    assert (vm.tags["team"], nic.tags == vm.tags, nic.properties.enable_accelerated_networking) == ("a b", True, True)
    assert (list(request.identity.user_assigned_identities), request.plan.product) == ([clusters.IDENTITY], "o")
    assert (request.properties.proximity_placement_group.id, world.cloud.groupings) == (near, {})
    assert (storage.os_disk.size_gb, storage.os_disk.diff_disk_settings.option) == (64, "Local")
    disks = [(disk.lun, disk.size_gb, disk.managed_disk.storage_account_type) for disk in storage.data_disks]
    assert disks == [(0, 128, "StandardSSD_LRS"), (1, 8, "Premium_LRS")]


def test_a_data_disk_that_outlives_its_vm_is_swept():
    world = World(data_disks=[{"path": "/a", "size_gb": 8}]).start("lab-cpu-1")
    world.cloud.faults.mishaps["leftovers"] = 1
    world.down("lab-cpu-1")
    world.wait(5)
    assert any(name.endswith("-data0") for name in world.cloud.leftovers)
    world.wait(120, step=10)
    assert world.cloud.leftovers == {}


def test_an_infiniband_pool_shares_one_set_which_is_made_again_if_lost_and_goes_with_the_cluster():
    world = World(**MPI).start("lab-cpu-1")
    world.down("lab-cpu-1")
    world.wait(5)
    world.cloud.groupings.clear()
    world.start("lab-cpu-[1-3]").start("lab-cpu-4").wait(120, step=10)
    near, availability_set = world.cloud.groupings.values()
    assert {vm.request.properties.availability_set.id for vm in world.vms()} == {availability_set.id}
    assert availability_set.within == near.id
    delete_cluster(world.context, "lab", force=False)
    world.wait(60)
    assert (world.cloud.groupings, world.store.partitions["lab"]) == ({}, {})


def test_a_set_that_is_full_backs_no_other_pool_off():
    world = World(pools={"cpu": clusters.pool(**MPI), "loose": clusters.pool(sizes=[HPC])})
    world.cloud.faults.shortages.append(Shortage(HPC))
    world.up(1)
    world.wait(10)
    world.cloud.faults.shortages.clear()
    world.start("lab-loose-1")
    assert world.up(1).reason.code == "AllocationFailed"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"infiniband": True}, "Standard_D4s_v5 has no InfiniBand"),
        ({"scratch": "/scratch"}, "has no local disk"),
        ({"os_disk": {"ephemeral": True}}, "has no ephemeral OS disk"),
        ({"data_disks": [{"path": f"/d{n}", "size_gb": 1} for n in range(9)]}, "takes only 8 data disks"),
        (MPI | {"sizes": [HPC, "Standard_HC44rs"]}, r"sizes\[1\]: .* other hardware"),
    ],
)
def test_apply_refuses_a_size_that_cannot_do_what_the_set_up_asks(settings, words):
    with pytest.raises(Invalid, match=words):
        World(**settings)
