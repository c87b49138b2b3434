"""Which new machines a queue of jobs needs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide.core.reasons import VM_FAILED
from nodetide.head.gridengine.demand import ANY_SPREAD, Budget, Capacity, Demand, Host, Need, Supply
from nodetide.head.gridengine.packing import pack

GIB = 1024


def size(slots, pool="cpu", gpus=0, **more):
    return Supply(pool, f"{pool}{slots}", Capacity(slots, 4 * GIB * slots, {"gpu": gpus}), 1, (slots,), **more)


def host(name, slots=4, used=0, is_ready=True):
    return Host(name, "cpu", size(slots).capacity, size(slots - used).capacity, is_ready)


def jobs(count, slots=1, places=("cpu",), **need):
    return Demand(count, Need(slots, **need), frozenset(places))


def packed(demands, hosts=(), sizes=None, most=10, cores=10_000):
    sizes, used = sizes or [size(4)], sum(each.whole.slots for each in hosts)
    left = Budget({"cpu": most - len(hosts), "gpu": most}, [cores - used])
    packing = pack(demands, hosts, sizes, left, Budget({"cpu": most, "gpu": most}, [cores]))
    new = {supply.size: count for supply, count in packing.new.items()}
    return new, sorted(packing.needed), [reason.code for reason in packing.unmet.values()]


@pytest.mark.parametrize(
    ("demands", "nodes"),
    [
        ([jobs(9)], 3),
        ([jobs(3, 3)], 3),
        ([jobs(2, 3), jobs(2, 1)], 2),
        ([jobs(4, memory=7 * GIB)], 2),
        ([jobs(2, 2, host_memory=9 * GIB)], 2),
        ([jobs(2, 6, per_host=ANY_SPREAD)], 3),
        ([jobs(1, 9, per_host=3)], 3),
        ([jobs(1, 4, per_host=ANY_SPREAD, memory=16 * GIB)], 4),
        ([jobs(1), jobs(2, is_exclusive=True), jobs(1)], 3),
    ],
)
def test_slots_memory_and_parallel_rules_decide_how_many_nodes(demands, nodes):
    assert packed(demands) == ({"cpu4": nodes}, [], [])


def test_free_slots_and_machines_on_their_way_count_first():
    hosts = [host("busy", used=3), host("coming", is_ready=False)]
    assert packed([jobs(6)], hosts) == ({"cpu4": 1}, ["busy", "coming"], [])


def test_a_job_goes_only_to_its_places_and_takes_the_first_size_that_holds_it():
    sizes = [size(4), size(16), size(4, "gpu", gpus=1)]
    demands = [jobs(1, 12), jobs(5), jobs(2, others=(("gpu", 1),), places=("cpu", "gpu"))]
    assert packed(demands, sizes=sizes)[0] == {"cpu16": 1, "cpu4": 1, "gpu4": 2}


def test_a_pool_that_spreads_its_sizes_follows_its_shares():
    assert packed([jobs(60)], sizes=[size(4, share=1), size(2, share=1)], most=99)[0] == {"cpu4": 10, "cpu2": 10}


@pytest.mark.parametrize(
    "demand", [jobs(1, 5), jobs(1, memory=17 * GIB), jobs(1, 41, per_host=ANY_SPREAD), jobs(1, others=(("gpu", 1),))]
)
def test_a_job_that_can_never_fit_starts_nothing_and_keeps_no_node(demand):
    assert packed([demand], [host("idle")]) == ({}, [], ["JobNeverFits"])


def test_the_clusters_limits_also_decide_what_can_never_fit():
    assert packed([jobs(1, 12, per_host=ANY_SPREAD), jobs(20)], cores=8) == (
        {"cpu4": 2},
        [],
        ["JobNeverFits", "WaitingForRoom"],
    )


def test_the_first_nodes_of_a_wide_job_wait_for_its_last_even_while_those_cannot_be_had():
    wide, five = jobs(1, 40, per_host=ANY_SPREAD), [host(f"n{number}") for number in range(5)]
    names = [each.name for each in five]
    assert packed([wide], five, [size(4, obstacle=VM_FAILED)]) == ({}, names, [VM_FAILED.code])
    assert packed([wide], five) == ({"cpu4": 5}, names, [])


def test_idle_nodes_that_are_too_small_for_a_job_make_way_for_larger_ones():
    small = [host("a"), host("b")]
    assert packed([jobs(1, 32, per_host=ANY_SPREAD)], small, [size(4), size(16)], most=2) == (
        {},
        [],
        ["WaitingForRoom"],
    )
    assert packed([jobs(1, 32, per_host=ANY_SPREAD)], [], [size(4), size(16)], most=2)[0] == {"cpu16": 2}


NEEDS = st.builds(
    jobs, st.integers(1, 9), st.integers(1, 12), per_host=st.sampled_from([-1, 0, 1]), memory=st.integers(0, 9000)
)


@given(st.lists(NEEDS, max_size=6), st.integers(0, 30))
def test_the_limits_hold_the_slots_suffice_and_nothing_is_asked_for_twice(demands, most):
    new, _, unmet = packed(demands, most=most)
    count = new.get("cpu4", 0)
    assert count <= most
    if not unmet:
        assert 4 * count >= sum(demand.jobs * demand.need.slots for demand in demands)
    coming = [host(f"n{number}", is_ready=False) for number in range(count)]
    assert packed(demands, coming, most=most)[0] == {}
