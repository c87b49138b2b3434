"""Launching and deleting through scale sets."""

from collections import Counter

import pytest

from nodetide.control.admin import backups, commands
from nodetide.control.admin.clusters import delete_cluster
from nodetide.control.admin.orphans import Orphanage
from nodetide.control.triggers.agents import Unauthorised, instance_slot_for
from nodetide.model.api.views import Claim
from nodetide.model.records import rows
from nodetide.model.validation import Invalid
from nodetide.node.cloud_init import plan_in
from nodetide.sim.compute.arm import ArmError
from nodetide.sim.compute.faults import Shortage
from tests.support import clusters
from tests.support.api import Api
from tests.support.world import World

TWO_SIZES = ["Standard_D4s_v5", "Standard_F4s_v2"]
WRITES = ("create", "create_set", "delete", "delete_instances", "delete_part")


def bulk(**settings):
    return World(**{"launch": "bulk", "max": 200, "idle_timeout": "1d"} | settings)


def writes(world):
    return Counter(call[6:] for call in world.calls if call.startswith("cloud.") and call[6:] in WRITES)


def started(count, **settings):
    world = bulk(**settings)
    world.up(count)
    world.wait(8)
    assert world.outcome() == ("complete", count, None)
    return world


def assert_nothing_is_left(world):
    assert (world.vms(), world.cloud.sets.all, world.cloud.leftovers, world.nodes()) == ([], {}, {}, {})
    assert not [key for key in world.stored() if key.startswith(rows.SCALE_SETS)]
    assert world.records().state().ledger.held.cores == 0


def test_1100_nodes_take_two_sets_beside_the_first_few_and_as_few_calls_to_go():
    world = bulk(launch="auto", max=1100)
    world.post("scale-up", nodes="lab-cpu-[1-1100]")
    world.wait(10, step=2)
    assert writes(world) == {"create": 8, "create_set": 2}
    assert world.outcome() == ("complete", 1100, None)
    assert {node.vm for node in world.nodes().values()} == set(world.cloud.vms)

    world.calls.clear()
    world.post("scale-down", nodes="lab-cpu-[1-1100]")
    world.wait(16, step=2)
    assert writes(world) == {"delete": 8, "delete_instances": 2, "delete_part": 2}
    # That a set is gone shows it of all its instances.
    assert world.calls.count("cloud.get") < 20
    assert_nothing_is_left(world)


@pytest.mark.parametrize(
    ("count", "settings", "expected"),
    [
        (63, {"launch": "auto"}, {"create": 63}),
        (64, {"launch": "auto"}, {"create_set": 1}),
        (64, {"launch": "single"}, {"create": 64}),
        (64, {"launch": "auto", "identity": "system"}, {"create": 64}),
        (64, {"launch": "auto", "infiniband": True, "sizes": ["Standard_HC44rs"]}, {"create": 64}),
        (1, {}, {"create_set": 1}),
        (
            2,
            {"priority": "spot", "zones": [2], "proximity_group": True, "identity": clusters.IDENTITY},
            {"create_set": 1},
        ),
    ],
)
def test_which_way_a_pool_takes(count, settings, expected):
    assert writes(started(count, **settings)) == expected


def test_a_set_of_a_managed_image_holds_600():
    world = bulk(max=700, image=clusters.IDENTITY.replace("ManagedIdentity/userAssignedIdentities", "Compute/images"))
    world.post("scale-up", pool="cpu", count=700)
    assert sorted(found.capacity for found in world.cloud.sets.all.values()) == [100, 600]


def test_a_pool_that_no_scale_set_can_serve_may_not_ask_for_bulk():
    with pytest.raises(Invalid, match="launch: a Flexible scale set has no system-assigned identity"):
        clusters.spec(launch="bulk", general={"identity": "system"})


def test_requests_that_arrive_together_share_a_set():
    world = bulk()
    for number in range(1, 31):
        world.post("scale-up", nodes=f"lab-cpu-{number}")
    world.wait(8)
    assert (writes(world), {request.state for request in world.requests()}) == ({"create_set": 1}, {"complete"})


def test_a_trickle_of_requests_takes_a_set_every_ten_seconds():
    world = bulk()
    for number in range(1, 41):
        world.post("scale-up", nodes=f"lab-cpu-{number}")
        world.wait(1)
    world.wait(20)
    assert (writes(world), {request.state for request in world.requests()}) == ({"create_set": 5}, {"complete"})


def test_deletion_names_its_instances_spares_a_busy_one_and_keeps_within_the_sets_bucket():
    world = started(100)
    world.post("node-health", busy="lab-cpu-50")
    kept = {world.nodes()[f"lab-cpu-{number}"].vm for number in (50, 100)}
    for first in range(1, 100, 3):
        world.down(f"lab-cpu-[{first}-{first + 2}]")
        world.wait(1)
    world.wait(20)
    assert set(world.cloud.vms) == kept
    assert 9 <= writes(world)["delete_instances"] <= 12


def test_an_instance_that_has_just_gone_does_not_hold_the_others_back():
    world = started(5)
    world.interrupt("cloud.delete_instances", lambda: world.cloud.remove(world.vms()[0].name))
    world.down("lab-cpu-[1-5]")
    world.wait(15)
    assert_nothing_is_left(world)


@pytest.mark.parametrize("pause", range(4))
def test_a_partly_filled_set_falls_back(pause):
    """The set's name decides whether the model leaves failed VMs, or makes none."""
    world = bulk(sizes=TWO_SIZES)
    world.wait(pause)
    world.cloud.faults.shortages.append(Shortage(TWO_SIZES[0], left=30))
    world.up(80)
    world.wait(60)
    assert Counter(vm.size for vm in world.vms()) == {TWO_SIZES[0]: 30, TWO_SIZES[1]: 50}
    assert (world.outcome(), writes(world)["create_set"]) == (("complete", 80, None), 2)
    (entry,) = world.cluster().set_aside
    assert entry.reason.message == f"Allocation failed: no capacity for {TWO_SIZES[0]}."


def test_a_quota_that_allows_some_is_used_up():
    world = bulk(sizes=TWO_SIZES)
    world.cloud.faults.quotas["standardDSv5Family"] = 4 * 30 + 3
    world.up(80)
    world.wait(15)
    assert Counter(vm.size for vm in world.vms()) == {TWO_SIZES[0]: 30, TWO_SIZES[1]: 50}


def test_at_the_limit_on_sets_machines_are_launched_singly():
    world = bulk()
    world.cloud.sets.most = 0
    world.up(5)
    world.wait(8)
    assert (world.outcome(), writes(world)) == (("complete", 5, None), {"create_set": 1, "create": 5})


def test_auto_gives_bulk_up_where_no_instance_can_reach_the_app():
    world = bulk(launch="auto", boot_timeout="1m")
    world.agents_run = False
    world.up(64)
    world.wait(900, step=10)
    world.agents_run = True
    world.calls.clear()
    world.up(65)
    world.wait(20)
    assert (world.outcome(), writes(world)) == (("complete", 65, None), {"create": 65})
    assert ["NAT gateway" in each.reason.advice for each in world.status().problems if each.topic == "blocked"] == [
        True
    ]

    commands.reset(world.context, "lab", "cpu")
    world.up(64)
    world.wait(2)
    assert writes(world)["create_set"] == 1


def test_one_silent_instance_that_outlasts_the_others_does_not_end_bulk():
    world = bulk(launch="auto", boot_timeout="2m")
    world.cloud.faults.mishaps["never-boots"] = 1
    world.up(64)
    world.wait(10)
    world.down(",".join(name for name, state in world.states().items() if state == "ready"))
    world.wait(150, step=5)
    world.up(64)
    world.wait(2)
    assert writes(world)["create_set"] == 2


@pytest.mark.parametrize("code", ["ServiceUnavailable", "SubscriptionRequestsThrottled"])
def test_a_set_that_azure_keeps_putting_off_gives_its_nodes_that_reason(code):
    world = bulk(boot_timeout="2m")
    if code == "ServiceUnavailable":
        world.cloud.faults.mishaps["server-error"] = 1000
    else:
        world.cloud.faults.throttled_until["create"] = world.runtime.now().timestamp() + 5000
    world.up(5)
    world.wait(30, step=2)
    assert world.why("lab-cpu-1").reason.code == code
    world.wait(400, step=10)
    assert world.outcome() == ("failed", 0, code)


@pytest.mark.parametrize(
    ("mishap", "lateness"), [("lost-reply", 0), ("server-error", 0), ("late-vm", 3), ("late-vm", 60)]
)
def test_an_unclear_answer_never_doubles_a_launch(mishap, lateness):
    world = bulk()
    world.cloud.faults.mishaps[mishap], world.cloud.faults.lateness = 1, lateness
    world.up(5)
    world.wait(100, step=2)
    assert (len(world.vms()), len(world.cloud.sets.all), world.outcome()) == (5, 1, ("complete", 5, None))


def test_a_set_that_lands_after_it_was_given_up_is_deleted():
    world = bulk()
    world.cloud.faults.mishaps["late-vm"], world.cloud.faults.lateness = 1, 500
    world.up(5)
    world.wait(1)
    world.down("lab-cpu-[1-5]")
    world.wait(510, step=10)
    assert len(world.vms()) == 5
    world.wait(150, step=10)
    assert_nothing_is_left(world)


def test_a_function_that_dies_at_any_call_leaves_exactly_the_nodes_that_were_asked_for():
    for survived in range(45):
        world = bulk()
        world.crash_at("", skip=survived)
        message = world.message("scale-up", pool="cpu", count=3)
        world.deliver(message)
        world.wait(4)
        world.stop_interrupting()
        world.deliver(message)
        world.wait(120, step=10)
        assert (len(world.vms()), len(world.cloud.sets.all), world.outcome()[:2]) == (3, 1, ("complete", 3)), survived


def test_the_shared_token_gives_an_instance_only_its_own_machine(issuer):
    world = bulk()
    world.agents_run = False
    world.up(2)
    world.wait(1)
    (own, other), api = world.vms(), Api(world, issuer)

    def claim(vm, vm_id):
        plan = plan_in(own.custom_data)
        return api.call(
            "POST", plan["url"].partition("/v1")[2] + "/claim", plan["token"], json={"name": vm.name, "vm_id": vm_id}
        )

    assert claim(own, own.vm_id).json()["next"] == "wait"
    world.wait(4)
    assert [claim(other, wrong).status_code for wrong in (own.vm_id, "")] == [401, 401]
    assert world.nodes()[claim(own, own.vm_id).json()["node"]].vm == own.name
    world.agent(own).claim()
    world.enrol(own)
    assert claim(own, own.vm_id).status_code == 401
    assert instance_slot_for(world.context, "lab", own.scale_set, Claim(name="stranger", vm_id="")).next == "stop"
    world.agent(other).claim()
    world.agent(other).token = plan_in(other.custom_data)["token"]
    with pytest.raises(Unauthorised):
        world.enrol(other)


def test_what_instances_leave_behind_is_swept_while_their_set_lives():
    world = started(4)
    world.cloud.faults.mishaps["leftovers"] = 3
    world.down("lab-cpu-[1-3]")
    world.wait(10)
    assert len(world.cloud.leftovers) == 6
    world.wait(70, step=5)
    assert (world.cloud.leftovers, len(world.vms()), writes(world)["delete_part"]) == ({}, 1, 6)


def test_deleting_the_cluster_takes_its_sets():
    world = started(4)
    delete_cluster(world.context, "lab", force=False)
    world.wait(40)
    assert (world.vms(), world.cloud.sets.all, world.store.partitions["lab"]) == ([], {}, {})


def refusing(status, code):
    def call(*arguments, **options):
        raise ArmError(status, code, "Refused.")

    return call


@pytest.mark.parametrize("has_started", [False, True])
def test_a_cluster_whose_group_is_missing_can_be_deleted(has_started):
    world = started(4) if has_started else bulk()
    cloud, missing = world.cloud, refusing(404, "ResourceGroupNotFound")
    cloud.vms.clear()
    cloud.put = cloud.get = cloud.page = cloud.parts_page = cloud.sets.put = cloud.sets.get = missing
    world.up(4)
    world.wait(100, step=5)
    delete_cluster(world.context, "lab", force=True)
    world.wait(200, step=10)
    assert world.store.partitions["lab"] == {}


def test_without_rights_on_sets_auto_says_why_it_launches_singly_and_keeps_no_record_of_one():
    world = bulk(launch="auto")
    world.cloud.sets.put = world.cloud.sets.get = refusing(403, "AuthorizationFailed")
    world.up(64)
    world.wait(20)
    assert world.outcome() == ("complete", 64, None)
    assert [(each.topic, each.reason.code) for each in world.status().problems] == [("blocked", "AuthorizationFailed")]
    assert not [key for key in world.stored() if key.startswith(rows.SCALE_SETS)]


def test_an_empty_set_that_azure_will_not_delete_raises_an_alarm_until_it_goes():
    world = started(4)
    world.interrupt("cloud.delete_part", lambda: setattr(world.cloud.faults, "is_locked", True))
    world.down("lab-cpu-[1-4]")
    world.wait(1100, step=10)
    (problem,) = world.status().problems
    assert (problem.topic, "ScopeLocked" in problem.reason.message) == ("overdue", True)
    assert writes(world)["delete_part"] <= 19
    world.cloud.faults.is_locked = False
    world.wait(200, step=10)
    assert world.status().problems == []
    assert_nothing_is_left(world)


def test_an_instance_that_is_back_after_wrong_404s_may_have_a_job_and_is_an_orphan():
    world = started(3)
    name = world.nodes()["lab-cpu-1"].vm
    vm = world.cloud.vms.pop(name)
    world.wait(130, step=5)
    assert "lab-cpu-1" not in world.nodes()
    world.cloud.vms[name] = vm
    world.wait(70, step=5)
    assert (name in world.cloud.vms, world.problems()) == (True, [("orphans", "OrphansFound")])


def test_an_instance_whose_nodes_row_is_lost_is_an_orphan_and_a_backup_brings_it_back():
    world = started(3)
    name, saved = world.nodes()["lab-cpu-1"].vm, backups.rows_after(world.context, "records", "", "")
    del world.store.partitions["lab"][rows.node_key("lab-cpu-1")]
    world.wait(130, step=5)
    assert world.cluster().orphans == [name]
    backups.take_rows(world.context, saved)
    assert backups.finish_restore(world.context, "lab").adopted == [name]
    world.wait(70, step=5)
    assert (world.cluster().orphans, world.nodes()["lab-cpu-1"].vm) == ([], name)


@pytest.mark.parametrize("pause", range(4))
def test_a_set_that_fell_short_and_lost_its_record_goes_with_its_cluster(pause):
    world = bulk(sizes=TWO_SIZES)
    world.wait(pause)
    world.cloud.faults.shortages.append(Shortage(TWO_SIZES[0], left=3))
    world.up(6)
    world.wait(70, step=2)
    saved = backups.rows_after(world.context, "records", "", "")
    world.store.partitions.clear()
    backups.take_rows(world.context, saved)
    backups.finish_restore(world.context, "lab")
    delete_cluster(world.context, "lab", force=True)
    world.wait(200, step=10)
    assert (world.vms(), world.cloud.sets.all, world.store.partitions["lab"]) == ([], {}, {})


def test_after_the_tables_are_lost_no_instance_is_deleted_and_a_backup_names_their_nodes():
    world = started(3)
    saved, before = backups.rows_after(world.context, "records", "", ""), {n.name: n.vm for n in world.nodes().values()}
    world.up(1)
    world.wait(8)
    world.store.partitions.clear()
    backups.take_rows(world.context, saved)
    result = backups.finish_restore(world.context, "lab")
    world.wait(200, step=10)
    assert ({n.name: n.vm for n in world.nodes().values()}, len(world.vms())) == (before, 4)
    assert list(result.left) == world.cluster().orphans
    assert "only a backup can say" in result.left[world.cluster().orphans[0]]

    Orphanage(world.context, "lab").delete(list(result.left))
    world.down("lab-cpu-[1-3]", force=True)
    world.wait(130, step=5)
    assert_nothing_is_left(world)
