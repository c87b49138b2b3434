"""Pools whose sizes have slots."""

from collections import Counter

import pytest

from nodetide.control.admin.clusters import Refused
from nodetide.model.validation import Invalid
from nodetide.sim.compute.faults import REGIONAL_QUOTA, Shortage
from tests.support import clusters
from tests.support.world import World


def sizes(*slots, **prices):
    return [{"name": f"Standard_F{n}s_v2", "slots": n, "price": prices.get(f"F{n}")} for n in slots]


def weighted(**settings):
    return World(**{"sizes": sizes(16, 8, 4), "max": 200, "idle_timeout": "1d"} | settings)


def fleet(world):
    world.wait(30)
    return dict(Counter(node.slots for node in world.nodes().values() if node.state == "ready"))


def test_fifty_slots_are_fifty_two():
    world = weighted()
    world.up(50)
    assert (fleet(world), world.outcome(), len(world.tried)) == ({16: 3, 4: 1}, ("complete", 52, None), 4)


def test_the_cheapest_slots_come_first_but_a_pool_without_slots_keeps_its_order():
    priced = sizes(16, 8, 4, F16=1.6, F8=0.7, F4=0.4)
    world, plain = weighted(sizes=priced), World(sizes=[size | {"slots": None} for size in priced])
    world.up(50)
    plain.up(1)
    assert (fleet(world), fleet(plain), plain.tried) == ({8: 6, 4: 1}, {1: 1}, [("F16s",)])


def test_a_strategy_spreads_whole_nodes_too():
    world = World(sizes=["Standard_F2s_v2", "Standard_D2s_v5"], strategy="weighted", shares="80%, 20%")
    world.up(10)
    world.wait(10)
    assert Counter(world.tried) == {("F2s",): 8, ("D2s",): 2}


@pytest.mark.parametrize(
    ("strategy", "short", "left", "expected"),
    [("price", 16, 1, {16: 1, 8: 4, 4: 1}), ("price", 4, 0, {16: 3, 8: 1}), ("capacity", 16, 0, {8: 3, 4: 7})],
)
def test_a_size_that_runs_out_hands_its_share_on_within_the_request(strategy, short, left, expected):
    world = weighted(strategy=strategy)
    world.cloud.faults.shortages.append(Shortage(f"Standard_F{short}s_v2", left))
    world.up(50)
    assert (fleet(world), len(world.requests()), world.outcome()[0]) == (expected, 1, "complete")


def test_another_zone_comes_before_another_size_and_spot_before_regular():
    world = weighted(zones=[1, 2], priority="spot-first", sizes=sizes(16, 8))
    world.cloud.faults.shortages += [
        Shortage("Standard_F16s_v2", spot_only=True),
        Shortage("Standard_F8s_v2", zone="1"),
    ]
    world.up(16)
    assert fleet(world) == {8: 2}
    assert {(node.zone, node.priority) for node in world.nodes().values()} == {("2", "spot")}


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"max": 50}, ("partial", 48, "PoolMaxReached")),
        ({"max": 52}, ("complete", 52, None)),
        ({"limits": {"max_cores": 30}}, ("partial", 28, "CoreLimitReached")),
    ],
)
def test_a_limit_gives_the_most_that_fits(settings, outcome):
    world = weighted(**settings)
    world.up(50)
    world.wait(30)
    assert (world.outcome(), world.up(4).state) == (outcome, "failed")


def test_when_all_sizes_run_out_the_request_ends_with_what_it_got_and_azures_words():
    world = weighted()
    world.cloud.faults.quotas[REGIONAL_QUOTA] = 32
    world.up(50)
    assert (fleet(world), world.outcome()[:2], world.requests()[0].reason.kind) == ({16: 2}, ("partial", 32), "quota")


def test_all_or_nothing_releases_a_mix_that_falls_short():
    world = weighted()
    world.cloud.faults.quotas[REGIONAL_QUOTA] = 32
    world.up(50, all_or_nothing=True)
    assert (fleet(world), world.vms(), world.outcome()[0]) == ({}, [], "failed")


def test_a_machine_that_does_not_boot_is_not_tried_again_and_again():
    world = weighted(boot_timeout="10s")
    world.cloud.faults.mishaps["never-boots"] = 1
    world.up(32)
    assert (fleet(world), len(world.tried), world.outcome()) == ({16: 1}, 2, ("partial", 16, "BootTimeout"))


def test_min_is_in_slots_and_idle_nodes_go_only_while_it_holds():
    world = weighted(min=20, idle_timeout="1m")
    assert fleet(world) == {16: 1, 4: 1}
    world.up(16)
    world.wait(300, step=5)
    assert sum(slots * count for slots, count in fleet(world).items()) in (20, 32)


def test_lowering_max_drains_idle_slots_first_and_the_unit_cannot_change_under_nodes():
    world = weighted()
    world.up(48)
    fleet(world)
    world.post("node-health", busy="lab-cpu-3")
    assert world.apply(sizes=sizes(16, 8, 4), max=20, idle_timeout="1d").surplus == {"lab-cpu-1", "lab-cpu-2"}
    assert (fleet(world), list(world.states())) == ({16: 1}, ["lab-cpu-3"])
    with pytest.raises(Refused, match="slots"):
        world.apply(sizes=["Standard_F16s_v2"])


def test_nodes_that_are_asked_for_by_name_stay_within_max_too():
    world = weighted(max=40)
    world.post("scale-up", nodes="lab-cpu-[1-4]")
    assert (fleet(world), world.outcome()) == ({16: 2, 8: 1}, ("partial", 3, "PoolMaxReached"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sizes": [*sizes(16), "Standard_F8s_v2"]}, r"sizes\[1\]: needs slots"),
        ({"sizes": sizes(16, 16), "max": 16}, "already in the list"),
        ({"sizes": sizes(16), "max": 10}, "max: counts slots here"),
        ({"sizes": sizes(4), "scheduler": "slurm"}, "by name"),
        ({"sizes": [{"name": "Standard_F2s_v2", "slots": 0}]}, "greater than or equal to 1"),
        ({"shares": [1, 2]}, "only with `strategy: weighted`"),
        ({"strategy": "weighted", "shares": [1, 0]}, "greater than 0"),
        ({"strategy": "cheapest"}, "'price', 'capacity' or 'weighted'"),
        ({"attributes": {"site": "a,slots=99"}}, "one word"),
        ({"queue": "-x"}, "a queue's name"),
    ],
)
def test_a_pool_that_cannot_be_mixed_is_refused(settings, words):
    with pytest.raises(Invalid, match=words):
        clusters.spec(**{"max": 100} | settings)


def test_max_may_be_far_more_slots_than_a_cluster_may_have_nodes():
    assert clusters.spec(sizes=sizes(16), max=1_000_000).pools["cpu"].most_nodes == 62_500
