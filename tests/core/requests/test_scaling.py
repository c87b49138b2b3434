"""Asking for nodes and releasing them, on a cluster without a scheduler."""

import pytest

from nodetide.control.admin.clusters import Refused, delete_cluster
from nodetide.control.reports.history import archived
from nodetide.model.errors import BadInput
from nodetide.model.validation import Invalid
from tests.support.clusters import pool
from tests.support.world import World


def test_a_machine_goes_through_every_state_and_ends_in_the_history():
    world = World().start("lab-cpu-1")
    (vm,) = world.vms()
    world.post("node-health", busy="lab-cpu-1")
    world.down("lab-cpu-1")
    world.post("node-health", idle="lab-cpu-1")
    world.wait(5)
    world.reconcile()

    assert world.outcome() == ("complete", 1, None)
    assert (world.vms(), world.nodes(), world.cloud.leftovers) == ([], {}, {})
    timeline = archived(world.context, "lab", [vm.name])[vm.name].timeline
    assert list(timeline) == ["planned", "launching", "booting", "ready", "draining", "deleting", "gone"]


def test_a_count_takes_the_lowest_free_numbers():
    world = World().start("lab-cpu-[1,3]")
    world.up(2)
    world.wait(5)
    assert world.requests()[-1].nodes == {"lab-cpu-2", "lab-cpu-4"}
    assert world.outcome() == ("complete", 2, None)


def test_asking_for_a_running_node_starts_nothing():
    world = World().start("lab-cpu-[1-2]").start("lab-cpu-[2-3]")
    assert world.calls.count("cloud.create") == 3
    assert world.outcome() == ("complete", 2, None)


@pytest.mark.parametrize(
    ("settings", "fitting", "code"),
    [
        ({"max": 3}, 3, "PoolMaxReached"),
        ({"limits": {"max_cores": 11}}, 2, "CoreLimitReached"),
        # As floats, three times 0.1 is more than 0.3.
        (
            {"limits": {"max_hourly_cost": 0.3}, "sizes": [{"name": "Standard_D4s_v5", "price": 0.1}]},
            3,
            "CostLimitReached",
        ),
    ],
)
def test_a_request_beyond_a_limit_takes_what_fits_and_ends(settings, fitting, code):
    world = World(**settings)
    world.up(5)
    world.wait(5)
    assert len(world.vms()) == fitting
    assert world.outcome() == ("partial", fitting, code)
    assert world.requests()[-1].reason.kind == "limit"


@pytest.mark.parametrize(("prices", "fitting"), [({"spot_price": 0.1}, 2), ({"max_spot_price": 0.5}, 4)])
def test_a_spot_machine_counts_at_the_most_that_it_can_cost(prices, fitting):
    size = {"name": "Standard_D4s_v5", "price": 1} | prices
    world = World(limits={"max_hourly_cost": 2}, sizes=[size], priority="spot")
    world.up(10)
    world.wait(5)
    assert [vm.priority for vm in world.vms()] == ["spot"] * fitting


def test_a_smaller_size_takes_the_cores_that_the_first_leaves():
    world = World(limits={"max_cores": 20}, sizes=["Standard_F16s_v2", "Standard_F4s_v2"])
    world.up(3)
    world.wait(5)
    assert [vm.size for vm in world.vms()] == ["Standard_F16s_v2", "Standard_F4s_v2"]


def test_limits_span_the_pools():
    world = World(limits={"max_cores": 12}, pools={"cpu": pool(), "gpu-a100": pool()})
    world.post("scale-up", nodes="lab-cpu-[1-2],lab-gpu-a100-[1-2]")
    world.wait(5)
    assert world.outcome() == ("partial", 3, "CoreLimitReached")


def test_a_request_waits_for_capacity_that_a_deletion_still_holds():
    world = World(limits={"max_cores": 4}).start("lab-cpu-1")
    (old,) = world.vms()
    world.post("scale-down", nodes="lab-cpu-1")
    world.post("scale-up", nodes="lab-cpu-2")
    assert (world.vms(), world.outcome()) == ([old], ("running", 0, None))

    world.wait(10)
    assert world.states() == {"lab-cpu-2": "ready"}


def test_a_node_is_resumed_on_a_fresh_machine_while_the_old_one_is_deleted():
    world = World(max=1).start("lab-cpu-1")
    (old,) = world.vms()
    world.post("scale-down", nodes="lab-cpu-1")
    world.post("scale-up", nodes="lab-cpu-1")
    assert len({vm.name for vm in world.vms("lab-cpu-1")}) == 2

    world.wait(10)
    (new,) = world.vms()
    assert new.name != old.name
    assert world.states() == {"lab-cpu-1": "ready"}


@pytest.mark.parametrize("form", [{"pool": "cpu", "count": 4}, {"nodes": "lab-cpu-[1-4]"}])
def test_all_or_nothing_starts_nothing_that_cannot_fit(form):
    world = World(limits={"max_cores": 12})
    world.post("scale-up", all_or_nothing=True, **form)
    world.wait(5)
    assert "cloud.create" not in world.calls
    assert world.outcome() == ("failed", 0, "CoreLimitReached")
    world.start("lab-cpu-[1-3]")


def test_all_or_nothing_releases_its_own_nodes_when_one_fails():
    world = World(boot_timeout="30s").start("lab-cpu-1")
    world.cloud.faults.mishaps["never-boots"] = 1
    world.post("scale-up", nodes="lab-cpu-[1-4]", all_or_nothing=True)
    world.wait(45)
    assert world.outcome() == ("failed", 0, "BootTimeout")
    assert world.states() == {"lab-cpu-1": "ready"}
    assert len(world.vms()) == 1


def test_a_large_request_is_expanded_in_batches_and_outlasts_throttling():
    world = World(max=300, launch="single")
    world.post("scale-up", pool="cpu", count=300)
    assert len(world.vms()) == 180
    world.wait(30)
    assert (len(world.vms()), world.outcome()) == (300, ("complete", 300, None))

    world.down("lab-cpu-[1-300]")
    world.wait(60)
    assert (world.vms(), world.nodes()) == ([], {})


@pytest.mark.parametrize(
    ("data", "outcome"),
    [
        ({"nodes": "lab-cpu-[10-11]"}, ("partial", 1, "PoolMaxReached")),
        ({"nodes": "lab-cpu-01"}, ("failed", 0, "UnknownNode")),
        ({"nodes": "other-cpu-1"}, ("failed", 0, "UnknownNode")),
        ({"pool": "cpus", "count": 1}, ("failed", 0, "UnknownPool")),
        ({"pool": "", "count": 1}, ("failed", 0, "UnknownPool")),
    ],
)
def test_a_request_for_what_the_cluster_lacks_ends_with_a_reason(data, outcome):
    world = World()
    world.post("scale-up", **data)
    world.wait(5)
    assert world.outcome() == outcome


def test_a_busy_node_drains_until_it_is_idle():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.post("scale-down", nodes="lab-cpu-1")
    world.wait(3600, step=30)
    assert (world.states(), len(world.vms())) == ({"lab-cpu-1": "draining"}, 1)

    world.post("node-health", idle="lab-cpu-1")
    world.wait(5)
    assert world.vms() == []


def test_only_force_deletes_a_busy_node():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.post("node-health", unhealthy="lab-cpu-1", reason="disk full")
    world.post("failure", nodes="lab-cpu-1", reason="disk full")
    world.wait(10)
    assert world.nodes()["lab-cpu-1"].reason.message == "disk full"
    assert world.states() == {"lab-cpu-1": "draining"}

    world.down("lab-cpu-1", force=True)
    world.wait(5)
    assert world.vms() == []


def test_a_draining_node_that_is_wanted_again_keeps_its_machine():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.down("lab-cpu-1")
    world.start("lab-cpu-1")
    assert world.calls.count("cloud.create") == 1


def test_an_idle_node_goes_at_its_timeout_counted_from_its_last_job():
    world = World(idle_timeout="40s").start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.wait(100)
    world.post("node-health", idle="lab-cpu-1")
    world.wait(30)
    world.post("node-health", idle="lab-cpu-1")
    world.wait(9)
    assert world.states() == {"lab-cpu-1": "ready"}
    world.wait(6)
    assert world.vms() == []


def test_the_first_nodes_of_a_request_do_not_idle_out_before_its_last():
    world = World(idle_timeout="5s")
    world.cloud.faults.mishaps["never-boots"] = 1
    world.up(2)
    world.wait(120)
    assert world.states() == {"lab-cpu-1": "booting", "lab-cpu-2": "ready"}


def test_the_minimum_is_started_kept_and_restored():
    world = World(min=2, idle_timeout="10s")
    world.wait(5)
    world.up(3)
    world.wait(60)
    assert len(world.vms()) == 2

    world.down(min(world.nodes()))
    world.wait(10)
    assert list(world.states().values()) == ["ready", "ready"]
    assert world.calls.count("cloud.create") == 6


def test_a_minimum_that_cannot_be_had_is_tried_once_a_minute_at_most():
    world = World(min=1, capacity_timeout="1s")
    world.cloud.faults.quotas["standardDSv5Family"] = 0
    world.wait(170)
    assert world.calls.count("cloud.create") == 3
    assert world.requests()[-1].reason.kind == "quota"


def test_lowering_max_drains_the_nodes_above_it():
    world = World().start("lab-cpu-[1-3]")
    world.post("node-health", busy="lab-cpu-3")
    world.apply(max=1)
    world.wait(5)
    assert world.states() == {"lab-cpu-1": "ready", "lab-cpu-3": "draining"}


def test_applying_shows_what_changes_and_nothing_else():
    world = World(min=1)
    assert world.apply(min=1).changes == []
    applied = world.apply(max=4, limits={"max_cores": 0})
    assert applied.revision == 2
    assert [(change.path, change.before, change.after) for change in applied.changes] == [
        ("limits.max_cores", None, 0),
        ("pools.cpu.max", 10, 4),
        ("pools.cpu.min", 1, 0),
    ]


def test_a_size_that_azure_lacks_is_refused_with_a_suggestion():
    with pytest.raises(Invalid, match=r"sizes\[0\]: Azure has no size .* Did you mean Standard_F16s_v2"):
        World(sizes=["Standard_F16_v2"])


def test_down_refuses_a_name_that_is_no_node():
    world = World().start("lab-cpu-1")
    with pytest.raises(BadInput, match="has no node lab-gpu-1"):
        world.down("lab-cpu-1,lab-gpu-1")
    assert world.states() == {"lab-cpu-1": "ready"}


def test_deleting_a_cluster_deletes_its_vms_first_and_spares_its_jobs():
    world = World(min=1).start("lab-cpu-[1-3]")
    world.post("node-health", busy="lab-cpu-2")
    with pytest.raises(Refused, match="Jobs are running on lab-cpu-2"):
        delete_cluster(world.context, "lab", force=False)
    assert len(world.vms()) == 3

    delete_cluster(world.context, "lab", force=True)
    world.post("scale-up", nodes="lab-cpu-5")
    assert world.outcome() == ("failed", 0, "ClusterDeleting")
    world.wait(10)
    assert (world.vms(), world.stored()) == ([], {})


@pytest.mark.parametrize("order", [1, -1])
def test_two_slurm_clusters_cannot_have_nodes_that_a_hook_would_confuse(order):
    world = World()
    first, second = [{"name": "hpc", "pools": {"gpu-big": pool()}}, {"name": "hpc-gpu"}][::order]
    world.apply(scheduler="slurm", **first)
    with pytest.raises(Invalid, match="pool gpu-big in cluster hpc would be taken for cluster hpc-gpu"):
        world.apply(scheduler="slurm", **second)
    assert world.apply(scheduler="slurm", name="hpc-next").created


def test_asking_for_a_failed_node_that_still_has_a_job_says_so():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.post("failure", nodes="lab-cpu-1", reason="disk")
    world.post("scale-up", nodes="lab-cpu-1")
    assert world.outcome() == ("failed", 0, "NodeStillDraining")
