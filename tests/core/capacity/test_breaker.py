"""A broken image must not burn money all night."""

from tests.support.clusters import pool
from tests.support.world import World


def broken(**settings):
    world = World(**{"boot_timeout": "1m", "idle_timeout": "1d"} | settings)
    world.cloud.faults.broken_pools.add("cpu")
    return world


def test_a_pool_stops_after_three_failures_says_why_and_the_others_carry_on():
    world = broken(pools={"cpu": pool(boot_timeout="1m"), "gpu": pool()})
    for _ in range(3):
        assert world.up(1).state == "running"
        world.wait(80, step=5)
    refusal = world.up(1).reason
    assert (refusal.code, refusal.kind, "BootTimeout" in refusal.message) == ("BootBreakerOpen", "boot", True)
    assert [entry.what for entry in world.cluster().set_aside] == ["all sizes of pool cpu"]
    world.start("lab-gpu-1")


def test_through_the_night_one_vm_probes_ever_less_often_and_its_success_starts_the_pool():
    world = broken(min=5)
    world.wait(8 * 3600, step=30)
    # The first five, then a probe after 10, 20 and 40 minutes, and then hourly.
    assert len(world.tried) == 5 + 3 + 6
    world.cloud.faults.broken_pools.clear()
    world.wait(3600, step=30)
    assert (list(world.states().values()), world.cluster().set_aside) == (["ready"] * 5, [])


def test_a_changed_cluster_file_resets_it():
    world = broken()
    world.up(3)
    world.wait(80)
    world.cloud.faults.broken_pools.clear()
    world.apply(boot_timeout="1m", idle_timeout="1d")
    assert world.up(1).state == "failed"
    world.apply(image="a:b:c:2")
    world.start("lab-cpu-[1-3]")


def test_failures_count_only_in_a_row_and_a_good_bursts_stragglers_not_at_all():
    world = World(boot_timeout="1m", idle_timeout="1d")
    for failing, count in ((2, 2), (0, 1), (2, 2), (4, 5)):
        world.cloud.faults.mishaps["never-boots"] = failing
        world.up(count)
        world.wait(80)
    assert (len(world.vms()), world.cluster().set_aside) == (2, [])


def test_with_a_head_a_vm_that_is_ready_but_never_joins_the_scheduler_counts_as_failed():
    world = World(scheduler="slurm")
    for number in (1, 2, 3):
        world.snapshot(off="lab-cpu-[1-10]")
        world.start(f"lab-cpu-{number}")
        world.post("failure", nodes=f"lab-cpu-{number}", reason="ResumeTimeout", closed=True)
    assert [hold.reason.code for hold in world.answers_to(off="lab-cpu-[1-10]")[0].holds] == ["BootBreakerOpen"]

    world.wait(610, step=10)
    world.snapshot(off="lab-cpu-[1-10]")
    world.start("lab-cpu-1")
    assert world.cluster().set_aside
    world.snapshot(idle="lab-cpu-1", addressed="lab-cpu-1")
    assert not world.cluster().set_aside
