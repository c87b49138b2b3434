"""Azure has no capacity or no quota: the next offering is tried, and the failed one is backed off."""

import pytest

from nodetide.sim.compute.arm import ArmError
from nodetide.sim.compute.faults import Shortage
from tests.support.clusters import pool
from tests.support.world import World

D2, D4, D8, F4 = "Standard_D2s_v5", "Standard_D4s_v5", "Standard_D8s_v5", "Standard_F4s_v2"
ALL = "lab-cpu-[1-10]"


def short_of(*shortages, **settings):
    world = World(**{"sizes": [D4, F4], "idle_timeout": "1d"} | settings)
    world.cloud.faults.shortages += shortages
    return world


def test_one_request_goes_through_zones_then_sizes_then_regular_priority():
    world = short_of(
        Shortage(D4), Shortage(F4, spot_only=True), Shortage(F4, zone="1"), zones=[1, 2], priority="spot-first"
    )
    world.up(1)
    world.wait(30)
    # No capacity for a size in a zone rules out its regular VMs there too, and no spot capacity every zone.
    assert world.tried == [("D4s", "1", "spot"), ("D4s", "2", "spot"), ("F4s", "1", "spot"), ("F4s", "1"), ("F4s", "2")]
    assert ([r.state for r in world.requests()], len(world.vms())) == (["complete"], 1)


def test_a_refusal_is_followed_by_the_next_offering_in_the_same_invocation():
    world = short_of(Shortage(D4, spot_only=True), priority="spot")
    world.post("scale-up", nodes="lab-cpu-1")
    assert [vm.size for vm in world.vms()] == [F4]


def test_a_size_that_runs_out_halfway_hands_the_rest_to_the_next_even_for_all_or_nothing():
    world = short_of(Shortage(D4, left=2))
    world.up(5, all_or_nothing=True)
    world.wait(15)
    assert (sorted(vm.size for vm in world.vms()), world.outcome()) == ([D4] * 2 + [F4] * 3, ("complete", 5, None))


@pytest.mark.parametrize(("short", "cause"), [(D4, "CoreLimitReached"), (D2, "AllocationFailed")])
def test_a_shortage_is_blamed_only_if_more_nodes_of_that_size_would_have_fitted_the_limit(short, cause):
    world = short_of(Shortage(short), sizes=[short, F4], limits={"max_cores": 16})
    world.up(1)
    world.wait(15)
    world.up(4)
    world.wait(15)
    assert world.outcome() == ("partial", 3, cause)


def test_later_requests_and_other_pools_skip_what_is_backed_off():
    world = short_of(Shortage(D4), pools={"cpu": pool(sizes=[D4, F4]), "only": pool()})
    world.up(1)
    world.wait(15)
    world.up(2)
    refused = world.up(1, pool="only")
    world.wait(15)
    assert world.tried == [("D4s",)] + [("F4s",)] * 3
    assert (refused.state, refused.reason.code, "09:05:0" in refused.reason.advice) == (
        "failed",
        "AllocationFailed",
        True,
    )
    assert [entry.what for entry in world.cluster().set_aside] == [f"{D4} in westeurope"]


@pytest.mark.parametrize(("recovered", "then"), [(True, [("D4s",)] * 5), (False, [("F4s",)] * 6)])
def test_when_the_time_is_up_one_probe_goes_first(recovered, then):
    world = short_of(Shortage(D4), capacity_timeout="1m")
    world.up(1)
    world.wait(70)
    world.tried.clear()
    if recovered:
        world.cloud.faults.shortages.clear()
    world.post("scale-up", nodes="lab-cpu-[2-4]")
    world.post("scale-up", nodes="lab-cpu-[5-7]")
    assert world.tried == [("D4s",)]
    world.wait(15)
    assert (world.tried[1:], len(world.vms()), bool(world.cluster().set_aside)) == (then, 7, not recovered)


def test_a_probe_that_is_released_makes_way_for_the_next():
    world = short_of(Shortage(D4), capacity_timeout="10s")
    world.up(1)
    world.wait(20)
    world.cloud.faults.shortages.clear()
    world.post("scale-up", nodes="lab-cpu-[2-3]")
    world.down("lab-cpu-2")
    world.wait(10)
    assert world.states() == {"lab-cpu-1": "ready", "lab-cpu-3": "ready"}


def test_a_request_tries_each_offering_once_however_short_the_timeout():
    world = short_of(Shortage(D4), Shortage(F4), capacity_timeout="0s")
    world.up(1)
    world.wait(60)
    assert (world.tried, world.outcome(), world.vms()) == ([("D4s",), ("F4s",)], ("failed", 0, "AllocationFailed"), [])


def test_sizes_that_cannot_fit_a_familys_quota_are_skipped_at_once():
    world = short_of(sizes=["Standard_D16s_v5", D8, D4, D2, F4])
    world.cloud.faults.quotas["standardDSv5Family"] = 3
    world.post("scale-up", nodes="lab-cpu-1")
    world.post("scale-up", nodes="lab-cpu-2")
    assert world.tried == [("D16s",), ("D2s",), ("D2s",), ("F4s",)]


@pytest.mark.parametrize(
    ("quotas", "tried", "state"),
    [
        ({"LowPriorityCores": 0}, [("D4s", "spot"), ("D4s",)], "complete"),
        ({"LowPriorityCores": 0, "Total Regional Cores": 0}, [("D4s", "spot"), ("D4s",)], "failed"),
    ],
)
def test_the_spot_and_regional_quotas_each_rule_out_every_size(quotas, tried, state):
    world = short_of(priority="spot-first")
    world.cloud.faults.quotas = quotas
    world.up(1)
    world.wait(5)
    assert (world.tried, world.outcome()[0]) == (tried, state)


def test_a_burst_stops_calling_for_an_offering_that_was_refused():
    world = short_of(max=100, launch="single")
    world.cloud.faults.quotas["standardDSv5Family"] = 0
    world.post("scale-up", pool="cpu", count=100)
    assert (world.tried.count(("D4s",)), len(world.vms())) == (8, 100)


def test_the_next_offering_waits_for_the_failed_vms_cores_and_respects_the_limit():
    world = short_of(Shortage(D4), sizes=[D4, D8, F4], limits={"max_cores": 4})
    most = []
    world.cloud.on_change = lambda _: most.append(len(world.vms()))
    world.up(1)
    world.wait(20)
    assert (world.tried, max(most), world.outcome()) == ([("D4s",), ("F4s",)], 1, ("complete", 1, None))


def test_a_node_that_is_released_between_offerings_gets_no_machine():
    world = short_of(Shortage(D4), limits={"max_cores": 4})
    world.cloud.seconds.deletion = 30
    world.up(1)
    world.wait(10)
    assert world.why("lab-cpu-1").state == "waiting"
    world.down("lab-cpu-1")
    world.wait(60)
    assert (world.tried, world.outcome()[0], world.records().state().ledger.grants) == ([("D4s",)], "cancelled", [])


def test_no_second_vm_while_an_earlier_call_for_the_first_may_still_land():
    world = short_of()
    world.cloud.faults.mishaps["late-vm"] = 1
    world.post("scale-up", nodes="lab-cpu-1")
    world.cloud.faults.quotas["standardDSv5Family"] = 0
    world.wait(55)
    assert world.tried == [("D4s",)] * 2
    world.wait(150)
    assert ([vm.size for vm in world.vms()], world.outcome()) == ([F4], ("complete", 1, None))


def test_a_fault_in_the_settings_is_not_tried_on_every_size_and_a_changed_file_ends_the_pause(monkeypatch):
    def refuse(*_):
        raise ArmError(400, "InvalidResourceReference", "No such subnet.")

    world = short_of()
    with monkeypatch.context() as patch:
        patch.setattr(world.cloud, "put", refuse)
        world.post("scale-up", nodes="lab-cpu-1")
    assert (world.calls.count("cloud.create"), world.up(1).reason.code) == (1, "InvalidResourceReference")
    world.apply(max=9)
    world.start("lab-cpu-1")


def test_slurm_is_never_given_a_machine_smaller_than_its_nodes_definition():
    world = short_of(Shortage(D4), scheduler="slurm", sizes=[D4, D2, F4, D8])
    world.snapshot(off=ALL, definitions={"cpu": {"cpus": 4, "memory_mib": 15_000}})
    world.start("lab-cpu-1")
    assert world.tried == [("D4s",), ("D8s",)]

    world.snapshot(off="lab-cpu-2", definitions={"cpu": {"cpus": 64, "memory_mib": 1}})
    assert world.up(1).reason.code == "SizeTooSmall"


def test_with_no_offering_left_the_head_is_told_to_hold_the_pool_until_one_may_be_tried():
    world = short_of(Shortage(D4), Shortage(F4), scheduler="slurm")
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(8)
    (reply,) = world.answers_to(starting="lab-cpu-1", off="lab-cpu-[2-10]")
    assert [(order.do, order.reason.code) for order in reply.orders] == [("lost", "AllocationFailed")]
    assert [(hold.pool, 290 < hold.seconds < 300) for hold in reply.holds] == [("cpu", True)]

    world.apply(scheduler="slurm", sizes=[D4, F4, D8])
    assert [reply.holds for reply in world.answers_to(off=ALL, held=ALL)] == [[]]


@pytest.mark.parametrize("reads", range(4))
def test_a_node_that_fails_while_a_snapshot_is_being_answered_is_not_given_up_without_the_pools_hold(reads):
    world = short_of(Shortage(D4), scheduler="slurm", sizes=[D4])
    world.post("scale-up", nodes="lab-cpu-1")
    world.interrupt("store.read", lambda: world.wait(8), skip=reads)
    reply = world.answers_to(starting="lab-cpu-1", off="lab-cpu-[2-10]")[-1]
    assert ([order.do for order in reply.orders], [hold.pool for hold in reply.holds]) == (["lost"], ["cpu"])


def test_why_gives_each_offering_that_was_tried_and_the_cause_after_the_vms_are_gone():
    world = short_of(Shortage(D4))
    world.cloud.faults.quotas["standardFSv2Family"] = 0
    request = world.up(1)
    world.wait(30)
    for story in (world.why(request.id), world.why("LAB-cpu-1")):
        assert [(t.size, t.reason.code) for t in story.tried] == [(D4, "AllocationFailed"), (F4, "OperationNotAllowed")]
        assert (story.reason.kind, len(story.set_aside)) == ("quota", 2)
        assert "lab-cpu-1: deleting (AllocationFailed)" in [moment.what for moment in story.timeline]
    assert world.why("lab-cpu-2").reason.code == "AllocationFailed"
