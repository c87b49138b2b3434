from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.control.admin.clusters import delete_cluster
from nodetide.control.reports.costs import cost_report, usage_series
from nodetide.control.reports.history import machines_between
from nodetide.model.errors import OperationFailed
from nodetide.model.records.summary import PHASES
from tests.support.clusters import pool
from tests.support.depth import examples
from tests.support.world import World

PRICED = [{"name": "Standard_D4s_v5", "price": 2, "spot_price": 0.5}]


def report(world, hours_ago=1000, hours=1000, by="size"):
    since = world.runtime.now() - timedelta(hours=hours_ago)
    return cost_report(world.context, ["lab"], since, since + timedelta(hours=hours), by)


def test_time_and_money_are_split_into_booting_busy_and_idle_and_outlast_the_cluster():
    world = World(sizes=PRICED, idle_timeout="1d")
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    world.wait(360, step=30)
    world.run_agents()
    world.post("node-health", busy="lab-cpu-1")
    world.wait(5400, step=60)
    assert world.status().cost_per_hour.total == 4
    delete_cluster(world.context, "lab", force=True)
    world.wait(120, step=2)
    whole = report(world)
    assert whole.node_hours == pytest.approx({"booting": 0.2, "busy": 1.5, "idle": 1.5}, abs=0.005)
    assert {phase: amount.total for phase, amount in whole.cost.items()} == pytest.approx(
        {"booting": 0.4, "busy": 3, "idle": 3}, abs=0.01
    )
    assert [(line.cluster, line.pool, line.size) for line in whole.lines] == [("lab", "cpu", "Standard_D4s_v5")]
    assert report(world, hours_ago=1, hours=0.5).node_hours["busy"] == pytest.approx(0.5, abs=1 / 59)


def test_a_missing_price_is_unknown_and_never_zero_until_the_file_gives_one():
    def pools(spot_size):
        return {"cpu": pool(sizes=PRICED, min=1), "spot": pool(sizes=[spot_size], priority="spot", min=1)}

    # The regular price is not that of a spot machine.
    world = World(pools=pools({"name": "Standard_D4s_v5", "price": 2}))
    world.wait(10)
    world.wait(3600, step=60)
    whole, status = report(world, by="pool"), world.status()
    assert [line.total_cost.at_least and round(line.total_cost.total) for line in whole.lines] == [2, None]
    assert (whole.total_cost.total, round(whole.total_cost.at_least)) == (None, 2)
    assert [(each.cost_per_hour.total, each.cost_per_hour.at_least) for each in (status, *status.pools)] == [
        (None, 2),
        (2, 2),
        (None, None),
    ]
    now = world.runtime.now()
    series = usage_series(world.context, "lab", now - timedelta(minutes=30), now)
    assert (set(series.cost_per_hour["idle"]), set(series.unpriced_nodes)) == ({2}, {1})
    world.apply(pools=pools(PRICED[0]))
    assert report(world).total_cost.total == pytest.approx(2.5, abs=0.01)
    world.work()
    world.apply(pools=pools("Standard_F4s_v2"))
    assert report(world).total_cost.total == pytest.approx(2.5, abs=0.01)


def test_a_new_price_counts_from_its_day_on_and_days_without_a_reconcile_are_caught_up():
    world = World(sizes=PRICED, min=1)
    world.wait(10)
    world.stall(5 * 86400)
    world.wait(240, step=60)
    world.apply(sizes=[PRICED[0] | {"price": 10}], min=1)
    world.wait(3600, step=60)
    assert report(world).total_cost.total == pytest.approx(120 * 2 + 10, abs=0.3)
    now = world.runtime.now()
    series = usage_series(world.context, "lab", now - timedelta(days=4), now)
    assert (series.step_seconds, set(series.nodes["idle"])) == (1800, {1})
    assert (series.cost_per_hour["idle"][0], series.cost_per_hour["idle"][-1]) == pytest.approx((2, 10))


def test_a_machine_on_loan_counts_as_busy_since_its_scheduler_never_says():
    world = World(scheduler="symphony")
    world.post("scale-up", pool="cpu", count=1, lend=True)
    world.wait(600, step=10)
    assert (report(world).node_hours["idle"], [*world.status().pools[0].nodes]) == (0, ["busy"])


def fail():
    raise OperationFailed("The table is away.")


STEPS = {
    "up": lambda world: world.up(1),
    "busy": lambda world: world.post("node-health", busy="lab-cpu-[1-2]"),
    "idle": lambda world: world.post("node-health", idle="lab-cpu-[1-3]"),
    "down": lambda world: world.down("lab-cpu-1"),
    "an hour without passes": lambda world: world.stall(3601),
    "passes race": lambda world: world.interrupt("history.commit", world.reconcile),
    "a reconcile dies": lambda world: world.crash_at("history.commit", skip=1),
}


@settings(max_examples=examples(25))
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=4, max_size=12))
def test_the_meter_agrees_with_each_machines_own_life_whatever_befalls_the_reconciles(steps):
    world = World(idle_timeout="1d").start("lab-cpu-[1-2]")
    for step in steps:
        STEPS[step](world)
        world.wait(4)
        world.reconcile()
    world.stop_interrupting()
    world.reconcile()
    now = world.runtime.now()
    lives = machines_between(world.records(), now - timedelta(days=1), now, only_failed=False)
    expected = {phase: sum(life.seconds[phase] for life in lives) / 3600 for phase in PHASES}
    assert report(world, hours=1001).node_hours == pytest.approx(expected, abs=1 / 3600)


def test_scaling_goes_on_when_the_summary_cannot_be_kept():
    world = World()
    world.interrupt("history.read", fail)
    world.up(1)
    world.work()
    assert len(world.vms()) == 1
