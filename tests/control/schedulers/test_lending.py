"""Machines that a scheduler holds: nothing of ours deletes one until it is returned."""

from datetime import timedelta
from email.utils import format_datetime

import pytest

from nodetide.control.admin.orphans import Orphanage
from nodetide.control.schedulers import lending
from nodetide.control.schedulers.overview import overview
from nodetide.head.hostfactory.answers import of_request
from nodetide.head.hostfactory.inputs import Host
from nodetide.model.api.head_views import Holding
from nodetide.model.errors import NotFound
from nodetide.model.records import rows
from tests.support.world import World


def lend(world, count, request="a", **more):
    world.post("scale-up", id=request, pool="cpu", count=count, lend=True, **more)
    world.wait(5)
    return world


def holding(count, **settings):
    return lend(World(scheduler="symphony", **settings), count)


def recalled(world, *held):
    found = lending.recalls(world.records(), [Holding(node=node, vm=vm) for node, vm in held])
    return [(recall.node, recall.seconds_left) for recall in found]


def release(world, **which):
    world.post("scale-down", returned=True, **which)
    world.wait(10)


CAUSES = {
    "down": lambda world: world.down("lab-cpu-2"),
    "an event": lambda world: world.post("node-health", unhealthy="lab-cpu-2"),
    "a check": lambda world: world.report(*world.vms("lab-cpu-2"), "unhealthy"),
    "a lower max": lambda world: world.apply(scheduler="symphony", max=1),
}


@pytest.mark.parametrize("cause", CAUSES.values(), ids=CAUSES)
def test_a_machine_that_we_want_back_is_recalled_and_stays_until_it_is_returned(cause):
    world = holding(2)
    cause(world)
    world.wait(60)
    ((node, left),) = recalled(world)
    assert (node, 530 < left < 545) == ("lab-cpu-2", True)
    world.wait(3600, step=60)
    assert (recalled(world), len(world.vms()), world.cluster().alarms[0].code) == ([(node, 0)], 2, "DrainOverdue")
    release(world, nodes=node)
    assert (recalled(world), list(world.states()), len(world.tried)) == ([], ["lab-cpu-1"], 2)


def test_a_changed_image_and_a_mass_failure_recall_nothing():
    world = holding(4)
    world.post("node-health", idle="lab-cpu-[1-4]")
    world.apply(scheduler="symphony", image="a:b:c:2")
    world.wait(60)
    world.post("node-health", unhealthy="lab-cpu-[1-3]")
    world.wait(600, step=30)
    assert (recalled(world), len(world.vms())) == ([], 4)


def test_a_returned_machine_that_was_last_reported_busy_waits_for_its_job():
    world = holding(1)
    world.post("node-health", busy="lab-cpu-1")
    release(world, nodes="lab-cpu-1")
    assert (world.states(), recalled(world)) == ({"lab-cpu-1": "draining"}, [])
    world.post("node-health", idle="lab-cpu-1")
    world.wait(10)
    assert world.vms() == []


def test_an_eviction_is_recalled_with_what_is_left_of_its_notice_until_it_is_returned():
    world = holding(1, priority="spot")
    (vm,) = world.vms()
    world.report(vm, "evicted", due=format_datetime(world.runtime.now() + timedelta(seconds=31), usegmt=True))
    world.wait(10)
    assert (recalled(world), len(world.vms())) == ([("lab-cpu-1", 20)], 1)
    world.wait(600, step=30)
    assert recalled(world) == recalled(world, ("lab-cpu-1", None)) == [("lab-cpu-1", 0)]
    release(world, vms=[vm.name])
    assert recalled(world) == []


def test_a_late_or_repeated_return_spares_the_nodes_next_machine():
    world = holding(1, max=1)
    (old,) = world.vms()
    by_name = world.message("scale-down", returned=True, nodes="lab-cpu-1")
    world.deliver(by_name)
    (new,) = (vm for vm in lend(world, 1, "b").vms() if vm is not old)
    world.deliver(by_name)
    release(world, vms=[old.name])
    assert world.vms() == [new]
    assert recalled(world, ("lab-cpu-1", old.name)) == recalled(world, ("lab-cpu-1", None)) == []
    assert [m.phase for progress in lending.progress_of(world.records(), "ab") for m in progress.machines] == ["ready"]


def test_a_name_is_not_used_again_while_others_are_free():
    world = holding(2)
    release(world, nodes="lab-cpu-[1-2]")
    assert list(lend(world, 2, "b").states()) == ["lab-cpu-3", "lab-cpu-4"]


def test_a_machine_that_the_records_have_lost_is_not_called_gone_while_azure_has_it():
    world = holding(2)
    world.cloud.remove(world.vms("lab-cpu-2")[0].name)
    for node in ("lab-cpu-1", "lab-cpu-2"):
        del world.store.partitions["lab"][rows.node_key(node)]
    world.stall(30)
    assert recalled(world, ("lab-cpu-1", None), ("lab-cpu-2", None), ("theirs-1", None)) == [("lab-cpu-2", 0)]


def test_a_request_that_comes_too_late_starts_nothing_and_one_that_was_given_up_is_taken_back():
    world = holding(2)
    lend(world, 1, "late", expires_at=world.runtime.now())
    assert world.outcome() == ("failed", 0, "RequestExpired")
    release(world, request="a")
    assert world.vms() == []


def test_a_requests_tags_and_values_reach_each_of_its_machines_even_after_a_fallback():
    world = World(sizes=["Standard_F2s_v2", "Standard_D2s_v5"])
    world.cloud.faults.quotas["standardFSv2Family"] = 0
    world.agents_run = False
    lend(world, 1, tags={"rc_account": "risk"}, environment={"desk": "a b"})
    (vm,) = world.vms()
    world.enrol(vm)
    assert (vm.tags["rc_account"], world.bootstrap_config(vm)["environment"]) == (
        "risk",
        {"desk": "a b"},
    )
    assert (world.requests()[0].tags, world.requests()[0].environment) == ({"rc_account": "risk"}, {"desk": "a b"})


def test_a_request_that_would_pass_azures_fifty_tags_or_names_no_size_of_the_pool_fails_with_the_cause():
    world = World(tags={f"tag{number}": "a" for number in range(46)})
    assert lend(world, 1, tags={"rc_account": "risk"}).outcome() == ("failed", 0, "TooManyTags")
    assert lend(world, 1, "b", sizes=["Standard_F2s_v2"]).outcome() == ("failed", 0, "UnknownSize")


def test_where_the_head_packs_a_daemon_waits_until_its_machine_is_borrowed():
    world = World(scheduler="gridengine")
    world.snapshot()
    world.up(1)
    world.wait(60)
    (machine,) = overview(world.records(), with_machines=True).machines
    assert (machine.phase, world.daemons) == ("starting", set())
    lending.borrow(world.context, "lab", [machine.vm])
    world.wait(2)
    world.down("lab-cpu-1")
    assert (world.daemons, world.states(), world.replies()) == ({machine.vm}, {"lab-cpu-1": "draining"}, [])


@pytest.mark.parametrize("scheduler", ["gridengine", "symphony"])
def test_a_cluster_that_is_driven_by_events_alone_acts_as_it_always_has(scheduler):
    world = World(scheduler=scheduler).start("lab-cpu-1")
    world.post("scale-down", nodes="lab-cpu-1")
    assert world.states() == {"lab-cpu-1": "deleting"}


def test_why_tells_what_the_head_said_of_a_job():
    world, reason = (
        World(scheduler="gridengine"),
        {"code": "JobNeverFits", "kind": "config", "message": "", "advice": ""},
    )
    world.snapshot(unmet=[{"jobs": "4-7,9", "count": 5, "reason": reason}])
    assert [world.why(job).reason.code for job in ("5", "9.2")] == ["JobNeverFits"] * 2
    with pytest.raises(NotFound, match="held job 8 up"):
        world.why("8")


def test_a_host_that_only_looks_like_ours_is_never_called_gone():
    world = holding(1)
    assert recalled(world, ("lab-master-1", None), ("lab-eu-cpu-1", "lab-eu-cpu-1-0123abcd")) == []
    hosts = ({"name": "lab-cpu-1", "machineId": given} for given in ("5b1c0a52-0000", "LAB-CPU-1.corp", ""))
    assert [bool(Host.model_validate(host).in_cluster("lab")) for host in hosts] == [False, True, True]


@pytest.mark.parametrize("ending", [lambda world: release(world, nodes="lab-cpu-1"), lambda world: world.stall(660)])
def test_a_lost_hosts_name_rests_until_it_is_returned_or_its_grace_is_over(ending):
    world = holding(1, max=1, priority="spot")
    world.report(*world.vms(), "evicted")
    assert (lend(world, 1, "b").outcome(), recalled(world)) == (("failed", 0, "PoolMaxReached"), [("lab-cpu-1", 0)])
    ending(world)
    assert lend(world, 1, "c").outcome() == ("complete", 1, None)


def test_an_adopted_machine_is_on_loan_again():
    world = holding(1)
    del world.store.partitions["lab"][rows.node_key("lab-cpu-1")]
    world.stall(30)
    Orphanage(world.context, "lab").adopt([*world.cloud.vms])
    world.down("lab-cpu-1")
    assert (world.states(), len(recalled(world))) == ({"lab-cpu-1": "draining"}, 1)


def test_a_machine_that_is_kept_while_it_boots_is_not_handed_out():
    world = World(scheduler="symphony")
    world.agents_run = False
    world.enrol(*lend(world, 1).vms())
    world.keep("lab-cpu-1", "1h")
    world.wait(5)
    assert [each["result"] for each in of_request(*lending.progress_of(world.records(), "a"))["machines"]] == ["fail"]


def test_a_late_word_that_a_grid_engine_host_is_busy_does_not_keep_the_nodes_next_machine_for_ever():
    world = World(scheduler="gridengine", boot_timeout="1m").start("lab-cpu-1")
    late = world.message("node-health", snapshot=True, busy="lab-cpu-1")
    world.down("lab-cpu-1", force=True)
    world.wait(5)
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(5)
    world.deliver(late)
    world.down("lab-cpu-1")
    world.wait(120, step=5)
    assert world.vms() == []


def test_an_outdated_grid_engine_host_is_replaced_though_it_has_never_had_a_job():
    world = World(scheduler="gridengine", min=1)
    world.wait(70, step=5)
    (before,) = world.vms()
    world.apply(scheduler="gridengine", min=1, image="a:b:c:2")
    world.wait(70, step=5)
    assert before not in world.vms()
