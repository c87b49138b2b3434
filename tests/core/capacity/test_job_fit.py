"""A job's whole need against the limits and Azure's quota."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide.control.ports import CloudError
from nodetide.core.azure.errors import azure_reason
from nodetide.core.capacity.ledger import true_ledger
from nodetide.sim.compute.faults import Shortage
from nodetide.sim.memory import ModelCloud
from tests.support.clusters import pool
from tests.support.world import World

F2, F4, D2 = "Standard_F2s_v2", "Standard_F4s_v2", "Standard_D2s_v5"
FAMILY, D_FAMILY = "standardFSv2Family", "standardDSv5Family"


def slurm(quota=None, **settings):
    world = World(scheduler="slurm", **{"sizes": [F2]} | settings)
    world.cloud.faults.quotas = {} if quota is None else {FAMILY: quota}
    return world


def resume(world, nodes):
    """As the hook does for a job with several nodes."""
    world.post("scale-up", nodes=nodes, all_or_nothing=True)
    return world.requests()[-1].reason


def ask_about(world, nodes, jobs=1, **snapshot):
    """What the service hears for that many jobs, each of which needs that many nodes."""
    needs = [{"nodes": {"cpu": nodes}, "jobs": f"1-{jobs}", "count": jobs}]
    (fit,) = (fit for reply in world.answers_to(needs=needs, **snapshot) for fit in reply.fits)
    return fit.count, fit.reason and f"{fit.reason.message} {fit.reason.advice}"


@pytest.fixture
def no_usage_api(monkeypatch):
    def forbidden(*_):
        raise CloudError(azure_reason("AuthorizationFailed", "No.", 403), definite=True)

    monkeypatch.setattr(ModelCloud, "quotas", forbidden)


@pytest.mark.parametrize("launch", ["single", "bulk"])
def test_a_job_that_the_quota_cannot_hold_starts_no_vm_and_goes_on_when_it_is_raised(launch):
    world = slurm(quota=6, launch=launch)
    assert resume(world, "lab-cpu-[1-4]").code == "QuotaExceeded"
    world.wait(20)
    assert (world.tried, world.vms(), world.cluster().set_aside) == ([], [], [])
    assert ask_about(world, 4) == (
        0,
        "4 nodes need 8 vCPUs, and Azure's quota standardFSv2Family in westeurope is 6. "
        "Ask Azure to raise that quota to 8, or ask for fewer nodes.",
    )
    assert [(unmet.jobs, unmet.reason.code) for unmet in world.status().unmet] == [("1-1", "QuotaExceeded")]
    world.cloud.faults.quotas[FAMILY] = 8
    world.wait(15)
    assert (ask_about(world, 4), world.status().unmet) == ((1, None), [])


def test_what_other_vms_take_of_a_quota_is_named():
    world = slurm(quota=10)
    world.start("lab-cpu-[9-10]")
    for vm in world.vms():
        world.cloud.vms[f"theirs-{vm.name}"] = vm.model_copy(update={"name": f"theirs-{vm.name}", "tags": {}})
    world.agents_run = False
    assert ask_about(world, 4)[1].endswith(
        "is 10, of which other VMs take 4. Ask Azure to raise that quota to 12, or ask for fewer nodes."
    )
    assert ask_about(world, 2)[1].startswith(
        "2 nodes need 4 vCPUs, and Azure's quota standardFSv2Family in westeurope is 10, of which 8 is in use."
    )


def test_without_the_usage_api_one_refusal_is_enough_to_know(no_usage_api):
    world = slurm(quota=6, capacity_timeout="20s")
    world.agents_run = False
    resume(world, "lab-cpu-[1-4]")
    world.wait(240)
    assert (len(world.tried), world.vms(), world.cluster().set_aside) == (4, [], [])
    assert "raise that quota to 8" in ask_about(world, 4)[1]
    assert (ask_about(world, 3), resume(world, "lab-cpu-[5-8]").code, len(world.tried)) == (
        (1, None),
        "QuotaExceeded",
        4,
    )
    world.wait(3600, step=60)
    assert ask_about(world, 4) == (1, None)


@pytest.mark.parametrize("quota", [FAMILY, "Total Regional Cores"])
def test_a_quota_that_our_own_deletion_frees_is_usable_at_once(quota):
    world = slurm()
    world.cloud.faults.quotas[quota] = 2
    world.start("lab-cpu-1").post("scale-up", nodes="lab-cpu-2")
    assert [entry.reason.kind for entry in world.cluster().set_aside] == ["quota"]
    world.post("scale-down", nodes="lab-cpu-1", closed=True)
    world.wait(5)
    assert (world.cluster().set_aside, any(reply.wants_snapshot for reply in world.replies())) == ([], True)
    world.start("lab-cpu-3")


def test_a_pool_that_is_held_for_its_quota_returns_when_that_is_raised():
    world = slurm(quota=0)
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(10)
    assert [hold.pool for reply in world.answers_to(held="lab-cpu-2") for hold in reply.holds] == ["cpu"]
    world.cloud.faults.quotas[FAMILY] = 2
    world.wait(10)
    assert [hold.pool for reply in world.answers_to(held="lab-cpu-2") for hold in reply.holds] == []


def test_a_job_that_needs_the_quota_of_vms_being_deleted_waits_for_them_and_is_not_refused():
    world = slurm(quota=4).start("lab-cpu-[1-2]")
    world.cloud.seconds.deletion = 20
    world.post("scale-down", nodes="lab-cpu-[1-2]", closed=True)
    assert resume(world, "lab-cpu-[3-4]") is None
    world.wait(45)
    assert (world.outcome(), len(world.tried)) == (("complete", 2, None), 4)


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        (
            {"max_cores": 250},
            "4 nodes need 480 cores, and the cluster's max_cores is 250. Raise limits.max_cores to 480",
        ),
        ({"max_hourly_cost": 10}, "4 nodes need 14.4 an hour, and the cluster's max_hourly_cost is 10. Raise limits."),
    ],
)
def test_a_job_past_a_limit_gets_the_figure_that_would_do(limits, words):
    sizes = [{"name": "Standard_HB120rs_v3", "price": 3.6}]
    world = slurm(sizes=sizes, limits=limits)
    assert ask_about(world, 4)[1].startswith(words)
    world.apply(scheduler="slurm", sizes=sizes, limits={"max_cores": 480, "max_hourly_cost": 14.4})
    assert ask_about(world, 4) == (1, None)


def test_the_minimum_of_another_pool_never_frees_capacity():
    world = World(scheduler="slurm", limits={"max_cores": 8}, pools={"cpu": pool(), "warm": pool(min=1)}).start(
        "lab-warm-1"
    )
    assert "of which the pools' min takes 4. Raise limits.max_cores to 12" in ask_about(world, 2)[1]


def test_a_minimum_on_a_large_size_that_leaves_no_capacity_is_not_waited_for():
    world = slurm(sizes=[F4, F2], min=1, limits={"max_cores": 8}).start("lab-cpu-1")
    assert ask_about(world, 4, busy="lab-cpu-1")[1].startswith(
        "3 nodes need 6 cores, and the cluster's max_cores is 8, of which the pools' min takes 4. "
        "Raise limits.max_cores to 10 "
    )
    assert "when other nodes have gone" in ask_about(world, 3, busy="lab-cpu-1")[1]


def test_a_job_that_only_waits_for_the_pools_busy_nodes_is_left_to_slurms_queue():
    world = slurm(max=4, limits={"max_cores": 8}).start("lab-cpu-[1-2]")
    assert ask_about(world, 4, busy="lab-cpu-[1-2]") == (1, None)


def test_jobs_that_fit_only_after_others_go_on_one_by_one_and_may_use_idle_nodes():
    world = slurm(limits={"max_cores": 8}).start("lab-cpu-[1-3]")
    count, words = ask_about(world, 2, jobs=3, busy="lab-cpu-[1-3]")
    assert (count, "of which 6 is in use. It fits when other nodes have gone" in words) == (0, True)
    assert ask_about(world, 2, jobs=3, busy="lab-cpu-[1-2]", idle="lab-cpu-3")[0] == 1
    assert ask_about(world, 2, jobs=3, busy="lab-cpu-[1-3]", idle="lab-cpu-[4-5]")[0] == 0
    assert ask_about(world, 2, jobs=3, off="lab-cpu-[1-3]")[0] == 2


def test_status_gives_a_waiting_jobs_whole_need_and_not_that_of_the_nodes_it_lacked():
    world = slurm(limits={"max_cores": 8}).start("lab-cpu-[1-3]")
    assert resume(world, "lab-cpu-[4-5]").message.startswith("2 nodes need 4 cores")
    ask_about(world, 5, idle="lab-cpu-[1-3]")
    (problem,) = world.status().problems
    assert problem.reason.message == "5 nodes need 10 cores, and the cluster's max_cores is 8."


def test_a_job_waits_for_a_size_that_is_short_if_the_other_has_no_quota_for_it():
    world = slurm(quota=2, sizes=[D2, F2])
    world.cloud.faults.shortages.append(Shortage(D2))
    world.post("scale-up", nodes="lab-cpu-1")
    world.wait(10)
    assert (resume(world, "lab-cpu-[2-3]").code, len(world.tried)) == ("AllocationFailed", 2)


def test_at_a_limit_the_stopped_nodes_are_held_so_that_slurm_queues_small_jobs_itself():
    def held(**snapshot):
        return [(hold.pool, hold.reason.code) for reply in world.answers_to(**snapshot) for hold in reply.holds]

    world = slurm(limits={"max_cores": 2}).start("lab-cpu-1")
    assert held(busy="lab-cpu-1", off="lab-cpu-[2-3]") == []
    world.post("scale-up", nodes="lab-cpu-2")
    assert held(busy="lab-cpu-1", starting="lab-cpu-2") == [("cpu", "CoreLimitReached")]
    assert ask_about(world, 1, jobs=500, busy="lab-cpu-1", held="lab-cpu-[2-3]", off="lab-cpu-[2-3]")[0] == 500
    assert held(held="lab-cpu-[2-3]", off="lab-cpu-[1-3]") == []


def test_a_snapshot_that_stands_in_for_the_hook_asks_for_a_jobs_nodes_together():
    world = slurm(limits={"max_cores": 6})
    world.snapshot(starting="lab-cpu-[1-5]", overdue="lab-cpu-[1-5]", overdue_jobs=["lab-cpu-[1-4]"])
    assert [vm.tags["nodetide-node"] for vm in world.vms()] == ["lab-cpu-5"]
    world.snapshot(starting="lab-cpu-[4-6]", overdue="lab-cpu-[4,6]", overdue_jobs=["lab-cpu-[4,6]"])
    assert len(world.vms()) == 1


@pytest.mark.parametrize("launch", ["single", "bulk"])
@pytest.mark.parametrize(("nodes", "quota", "vms"), [(4, 6, 0), (4, 8, 4), (60, 118, 0), (60, 120, 60)])
def test_a_job_falls_back_to_another_size_only_if_its_quota_holds_all_of_it(launch, nodes, quota, vms):
    world = slurm(quota=quota, sizes=[D2, F2], capacity_timeout="20s", max=60, launch=launch)
    world.cloud.faults.shortages.append(Shortage(D2))
    for _ in range(2):
        world.tried.clear()
        resume(world, f"lab-cpu-[1-{nodes}]")
        world.wait(60)
        assert (world.tried.count(("F2s",)), len(world.vms())) == (vms * (launch == "single"), vms)
        assert world.outcome() == (("complete", nodes, None) if vms else ("failed", 0, "AllocationFailed"))
        world.post("scale-down", nodes="lab-cpu-[1-60]", closed=True)
        world.wait(30)


def test_the_first_node_to_fall_back_waits_for_the_others_whose_failure_azure_reports_later():
    world = slurm(quota=6, sizes=[D2, F2])
    world.cloud.faults.shortages.append(Shortage(D2))
    world.agents_run = False
    resume(world, "lab-cpu-[1-4]")
    for number, vm in enumerate(world.vms()):
        vm.busy_until += 20 * number
    world.wait(120)
    assert (world.tried, world.outcome()) == ([("D2s",)] * 4, ("failed", 0, "AllocationFailed"))


def test_vms_that_azure_counts_before_we_have_seen_them_are_not_taken_for_others():
    world = slurm(quota=16, launch="bulk")
    world.cloud.seconds.creation, world.cloud.seconds.list_lag = 30, 10
    resume(world, "lab-cpu-[1-4]")
    world.wait(4)
    assert resume(world, "lab-cpu-[5-8]") is None


@pytest.mark.parametrize(
    ("quotas", "nodes", "words"),
    [
        ({FAMILY: 6, D_FAMILY: 0}, 4, [f"4 nodes need 8 vCPUs, and Azure's quota {FAMILY}", "quota to 8,"]),
        ({FAMILY: 4, D_FAMILY: 4}, 5, [f"3 of 5 nodes need 6 vCPUs, and Azure's quota {FAMILY}", "quota to 6,"]),
        ({FAMILY: 10, D_FAMILY: 0, "Total Regional Cores": 10}, 8, [FAMILY, "Total Regional vCPUs", "quota to 16,"]),
    ],
)
def test_the_remedy_is_the_least_that_would_do_and_names_every_quota_in_the_way(quotas, nodes, words):
    world = slurm(sizes=[F2, D2])
    world.cloud.faults.quotas = quotas
    _, said = ask_about(world, nodes)
    assert [each for each in words if each not in said] == []
    assert D_FAMILY not in said


def test_a_job_that_waits_is_told_of_the_quota_that_will_be_freed():
    world = slurm(quota=6, sizes=[F2, D2]).start("lab-cpu-[1-2]")
    world.cloud.faults.quotas[D_FAMILY] = 0
    assert f"{FAMILY} in westeurope is 6, of which 4 is in use" in ask_about(world, 2, busy="lab-cpu-[1-2]")[1]


def test_a_request_past_both_the_pools_max_and_a_limit_hears_of_both():
    reason = World(max=4, sizes=[F2], limits={"max_cores": 8}).up(6, all_or_nothing=True).reason
    assert (reason.code, "limits.max_cores to 12" in reason.advice) == ("PoolMaxReached", True)


def test_old_figures_hold_nothing_up_once_the_quota_is_raised():
    world = World(sizes=[F2])
    world.cloud.faults.quotas, world.cloud.seconds.deletion = {FAMILY: 0}, 120
    assert world.up(2, all_or_nothing=True).reason.code == "QuotaExceeded"
    world.cloud.faults.quotas[FAMILY] = 2
    world.wait(60)
    assert world.up(1, all_or_nothing=True).reason is None
    world.wait(20)
    world.cloud.faults.quotas[FAMILY] = 100
    world.post("scale-down", nodes="lab-cpu-1", closed=True)
    world.up(4)
    world.wait(10)
    assert len(world.tried) == 5


def test_vms_that_start_beyond_a_refusals_figures_disprove_them(no_usage_api):
    world = slurm(quota=0, capacity_timeout="20s")
    world.post("scale-up", nodes="lab-cpu-1")
    world.cloud.faults.quotas[FAMILY] = 100
    world.wait(60)
    assert ask_about(world, 2)[0] == 0
    assert ask_about(world.start("lab-cpu-2"), 2, busy="lab-cpu-2") == (1, None)


@given(st.permutations([F2, F4, D2]), st.integers(2, 6), st.integers(1, 14), st.integers(0, 12), st.integers(0, 6))
def test_a_job_gets_all_its_vms_if_any_choice_of_sizes_fits_and_otherwise_none(sizes, nodes, cores, f_quota, d_quota):
    world = slurm(quota=f_quota, sizes=sizes, limits={"max_cores": cores})
    world.cloud.faults.quotas[D_FAMILY] = d_quota
    resume(world, f"lab-cpu-[1-{nodes}]")
    fits = 2 * nodes <= cores and nodes <= f_quota // 2 + d_quota // 2
    assert len(world.tried) == len(world.vms()) == nodes * fits
    state = world.records().whole_state()
    assert true_ledger(state, [], world.runtime.now()).pools == state.ledger.pools
