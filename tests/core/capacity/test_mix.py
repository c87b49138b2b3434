"""The mix of sizes for a number of slots, against a search of every mix."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide.core.capacity.mix import Choice, choose_mix

DEFAULT = [0.7, 0.2, 0.05, 0.05]


def total(choices, mix, figure=lambda choice: choice.slots):
    return sum(figure(choice) * count for choice, count in zip(choices, mix, strict=True))


@pytest.mark.parametrize(
    ("slots", "prices", "shares", "wanted", "mix"),
    [
        ([16, 8, 4], None, None, 50, [3, 0, 1]),
        ([4, 8, 16], None, None, 50, [13, 0, 0]),
        ([16, 8, 4], [16, 7, 4], None, 50, [0, 6, 1]),
        ([16, 8, 4], [16, 8, 4], None, 50, [3, 0, 1]),
        ([16, 8, 4], [16, 1, None], None, 48, [3, 0, 0]),
        ([16, 8, 4], None, [1, 1, 1], 96, [2, 4, 8]),
        ([16, 8, 4], None, [1, 1, 1], 50, [1, 2, 5]),
        ([1, 1, 1, 1, 1], None, DEFAULT, 100, [70, 20, 5, 5, 0]),
        ([16, 16, 16, 16, 2], None, DEFAULT, 18, [1, 0, 0, 0, 1]),
        ([97, 89], None, [1, 1], 970, [10, 0]),
        ([96, 64, 48, 1], None, None, 100_000, [1041, 1, 0, 0]),
    ],
)
def test_the_strategy_chooses_among_the_mixes_with_the_smallest_total(slots, prices, shares, wanted, mix):
    choices = [Choice(each, price=price) for each, price in zip(slots, prices or [None] * len(slots), strict=True)]
    assert choose_mix(choices, wanted, 10**6, shares=shares) == mix


def test_what_a_request_has_already_counts_towards_the_shares():
    assert choose_mix([Choice(4, held=40), Choice(4)], 48, 1000, shares=[1, 1]) == [1, 11]


def test_a_reserve_is_taken_only_for_a_total_that_the_others_cannot_make():
    choices = [Choice(16, price=9), Choice(4, price=1, is_reserve=True)]
    assert (choose_mix(choices, 32, 100), choose_mix(choices, 4, 100)) == ([2, 0], [0, 1])


@given(
    st.lists(st.tuples(st.integers(2, 9), st.integers(1, 9), st.integers(1, 20)), min_size=1, max_size=3),
    st.integers(1, 120),
    st.integers(0, 130),
    st.none() | st.integers(0, 130),
    st.sampled_from([None, [1, 1, 1], DEFAULT, [1]]),
)
def test_no_mix_within_the_limits_is_better(sizes, wanted, most, cores, shares):
    choices = [Choice(slots, () if cores is None else (used,), price) for slots, used, price in sizes]

    def fits(mix):
        return total(choices, mix) <= most and (cores is None or total(choices, mix, lambda c: c.uses[0]) <= cores)

    every = [*filter(fits, product(*(range(min(wanted + 9, most) // choice.slots + 1) for choice in choices)))]
    totals = {total(choices, mix) for mix in every}
    best = min((each for each in totals if each >= wanted), default=max(totals))
    mix = choose_mix(choices, wanted, most, [] if cores is None else [cores], shares)
    assert (fits(mix), total(choices, mix)) == (True, best)
    if shares is None and cores is None:
        costs = [total(choices, other, lambda c: c.price) for other in every if total(choices, other) == best]
        assert total(choices, mix, lambda c: c.price) == min(costs)


def test_a_mix_can_spare_two_limits_at_once():
    choices = [Choice(1, (1, 4)), Choice(1, (4, 1)), Choice(1, (2, 2))]
    mix = choose_mix(choices, 10, 100, [20, 20])
    assert [total(choices, mix, figure) for figure in (lambda c: 1, lambda c: c.uses[0])] == [10, 20]
