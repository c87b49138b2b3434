"""Each failure ends its request with a reason, and leaves no VM."""

import pytest

from nodetide.sim.compute.arm import ArmError
from nodetide.sim.compute.faults import Shortage
from tests.support.world import World


def test_a_vm_that_fails_after_it_was_accepted_gives_azures_code_and_is_deleted():
    world = World(zones=[2])
    world.cloud.faults.shortages.append(Shortage("Standard_D4s_v5", left=1))
    world.up(2)
    world.wait(10)
    assert world.outcome() == ("partial", 1, "ZonalAllocationFailed")
    assert (world.requests()[-1].reason.kind, len(world.vms())) == ("capacity", 1)


def test_a_definite_refusal_frees_the_capacity_at_once():
    world = World()
    world.cloud.faults.quotas["standardDSv5Family"] = 0
    world.post("scale-up", nodes="lab-cpu-1")
    assert world.records().state().ledger.held.cores == 0
    world.wait(1)
    assert world.outcome() == ("failed", 0, "OperationNotAllowed")


def test_a_failed_set_up_is_the_requests_reason():
    world = World()
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-1")
    (vm,) = world.vms()
    world.enrol(vm)
    assert world.report(vm, "failed", detail="no munge key") == "stop"
    world.wait(5)
    assert (world.requests()[-1].reason.message, world.vms()) == ("no munge key", [])


def test_a_node_released_while_it_boots_cancels_its_request():
    world = World()
    world.post("scale-up", nodes="lab-cpu-1")
    world.down("lab-cpu-1")
    world.wait(5)
    assert (world.outcome(), world.vms()) == (("cancelled", 0, "Cancelled"), [])


@pytest.mark.parametrize("loss", ["evicted", "stopped", "deallocated"])
def test_reconciling_notices_a_lost_machine_and_restores_the_minimum(loss):
    world = World(min=1)
    world.wait(10)
    (old,) = world.vms()
    if loss == "evicted":
        world.cloud.remove(old.name)
    else:
        old.power = loss
    world.wait(70)
    assert [vm.name != old.name for vm in world.vms()] == [True]
    assert world.states() == {"lab-cpu-1": "ready"}


def test_a_refused_deletion_shows_its_reason_and_is_tried_again(monkeypatch):
    def locked(*_):
        raise ArmError(409, "ScopeLocked", "The resource group is locked.")

    world = World().start("lab-cpu-1")
    with monkeypatch.context() as patch:
        patch.setattr(world.cloud, "delete", locked)
        world.down("lab-cpu-1")
        world.wait(60)
    assert world.nodes()["lab-cpu-1"].reason.code == "ScopeLocked"
    world.wait(30)
    assert world.vms() == []


def test_a_call_that_fails_with_a_5xx_and_made_nothing_is_made_again_under_the_same_name(monkeypatch):
    def unavailable(*_):
        raise ArmError(503, "ServiceUnavailable", "Try later.")

    world = World()
    with monkeypatch.context() as patch:
        patch.setattr(world.cloud, "put", unavailable)
        world.post("scale-up", nodes="lab-cpu-1")
    planned = world.nodes()["lab-cpu-1"].vm
    world.wait(15)
    assert (list(world.cloud.vms), world.outcome()) == ([planned], ("complete", 1, None))
