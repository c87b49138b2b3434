"""Running machines count against the cost limit at the cluster file's present prices."""

from contextlib import suppress

import pytest

from nodetide.sim.harness import Crash
from tests.support.world import World


def priced(price, name="Standard_D4s_v5"):
    return {"max": 30, "sizes": [{"name": name, "price": price}], "limits": {"max_hourly_cost": 10}}


@pytest.mark.parametrize(("before", "price", "more"), [({"max": 30}, 1, 2), (priced(0.5), 1, 2), (priced(1), 0.5, 10)])
def test_a_new_price_counts_for_the_machines_that_already_run(before, price, more):
    world = World(**before).start("lab-cpu-[1-8]")
    world.apply(**priced(price))
    assert world.status().counted_cost == 8 * price
    world.up(10)
    world.wait(10)
    assert world.outcome()[1] == more
    world.down("lab-cpu-[1-30]")
    world.wait(10)
    assert world.status().counted_cost == 0


def test_no_machine_starts_on_the_old_prices_if_the_function_dies_just_after_the_change():
    world = World(max=30).start("lab-cpu-[1-8]")
    world.crash_at("queues.send")
    with suppress(Crash):
        world.apply(**priced(1))
    world.post("scale-up", pool="cpu", count=10)
    world.wait(10)
    assert (len(world.vms()), world.outcome()) == (10, ("partial", 2, "CostLimitReached"))


def test_a_size_that_never_had_a_price_and_has_left_the_file_raises_an_alarm():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="lab-cpu-1")
    world.apply(**priced(1, "Standard_F4s_v2"))
    world.wait(5)
    assert world.problems() == [("overdue", "PriceUnknown")]
