"""How many machines of each size make up a number of slots.

The smallest total that covers the number comes first. The strategy only chooses among the mixes with that total.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from math import ceil, floor, gcd

Mix = list[int]
MixFinder = Callable[[int], Mix | None]


@dataclass(frozen=True)
class Choice:
    slots: int
    # What one machine uses of each limit.
    uses: tuple[int, ...] = ()
    price: int | None = None
    # Slots of this size that the request has already.
    held: int = 0
    # Taken only if the others cannot make the total.
    is_reserve: bool = False


def choose_mix(
    choices: Sequence[Choice], wanted: int, most: int, left: Sequence[int] = (), shares: Sequence[float] | None = None
) -> Mix:
    """With no shares, the cheapest. If `most` or what is `left` of the limits allows no cover, the largest below it."""
    for index, limit in enumerate(left):
        if all(choice.uses[index] for choice in choices):
            most = min(most, max(limit * choice.slots // choice.uses[index] for choice in choices))
    largest = min(wanted + max(choice.slots for choice in choices) - 1, most)
    preferred = list(_preferred(choices, shares, largest))
    frugal = [_least(choices, weights, largest) for weights in _frugal_weights(choices, left)]

    def first_that_fits(finders: list[MixFinder], total: int) -> Mix | None:
        mixes = filter(None, (find(total) for find in finders))
        return next((mix for mix in mixes if all(_use(choices, mix, n) <= left[n] for n in range(len(left)))), None)

    for total in chain(range(wanted, largest + 1), range(min(wanted - 1, most), 0, -1)):
        # The frugal mixes are quick to find, and if none of them fits, the strategy's will not.
        modest = first_that_fits(frugal, total)
        if (modest or not frugal) and (mix := first_that_fits(preferred, total) or modest):
            return mix
    return [0] * len(choices)


def _use(choices: Sequence[Choice], mix: Mix, limit: int) -> int:
    return sum(choice.uses[limit] * count for choice, count in zip(choices, mix, strict=True))


def _preferred(choices: Sequence[Choice], shares: Sequence[float] | None, largest: int) -> Iterator[MixFinder]:
    """First without the reserves and the sizes that have no share. Those come last among the choices."""
    counts = {sum(not choice.is_reserve for choice in choices) or len(choices), len(choices)}
    for count in sorted(counts | {min(*counts, len(shares or choices))}):
        some = choices[:count]
        has_prices = all(choice.price is not None for choice in some)
        cheapest = _least(some, [choice.price or 0 if has_prices else 0 for choice in some], largest)

        def find(total: int, some: Sequence[Choice] = some, cheapest: MixFinder = cheapest) -> Mix | None:
            mix = cheapest(total)
            if mix and shares:
                mix = _nearest([choice.slots for choice in some], _targets(some, shares, total), total)
            return mix and mix + [0] * (len(choices) - len(some))

        yield find


def _frugal_weights(choices: Sequence[Choice], left: Sequence[int]) -> Iterator[list[int]]:
    """Exact for one limit. Under two, a mix may have to spare both, and a few blends are tried."""
    for limit in range(len(left)):
        yield [choice.uses[limit] for choice in choices]
    for part in range(1, 8) if len(left) == 2 else ():
        yield [part * c.uses[0] * left[1] + (8 - part) * c.uses[1] * left[0] for c in choices]


def _least(choices: Sequence[Choice], weights: Sequence[int], largest: int) -> MixFinder:
    """For any total up to `largest`, the mix of least weight. Of equals, the one with most of the earlier sizes."""
    unit, base = gcd(*(choice.slots for choice in choices)), largest + 2
    steps = [choice.slots // unit for choice in choices]
    ranked = [weight * base ** (len(steps) + 1) - base ** (len(steps) - n) for n, weight in enumerate(weights)]
    best = min(range(len(steps)), key=lambda n: Fraction(ranked[n], steps[n]))
    # Among `steps[best]` other machines, some add up to a multiple of it, and could give way to the best size.
    # So beyond this span a mix only gains machines of that size.
    span = min(largest // unit, (steps[best] + 1) * max(steps))
    table: list[tuple[int, Mix] | None] = [(0, [0] * len(steps))]
    for total in range(1, span + 1):
        shorter = ((table[total - step], n) for n, step in enumerate(steps) if step <= total)
        way = min(((found[0] + ranked[n], n, found[1]) for found, n in shorter if found), default=None)
        table.append((way[0], _with_more(way[2], way[1], 1)) if way else None)

    def find(total: int) -> Mix | None:
        bulk = max(ceil((total // unit - span) / steps[best]), 0)
        found = None if total % unit else table[total // unit - bulk * steps[best]]
        return _with_more(found[1], best, bulk) if found else None

    return find


def _with_more(mix: Mix, index: int, more: int) -> Mix:
    return [*mix[:index], mix[index] + more, *mix[index + 1 :]]


def _targets(choices: Sequence[Choice], shares: Sequence[float], total: int) -> list[float]:
    """The new slots of each size that would bring the whole request nearest to its shares."""
    shares = [*shares, *[0] * len(choices)][: len(choices)]
    whole = total + sum(choice.held for choice in choices)
    lacking = [max(whole * share / sum(shares) - c.held, 0) for c, share in zip(choices, shares, strict=True)]
    return [lack * total / sum(lacking) for lack in lacking]


def _nearest(slots: Sequence[int], targets: Sequence[float], total: int) -> Mix:
    """By least squares. Some mix must have that total: the search widens until it meets one."""
    reach = 2 * max(slots)
    while True:
        partial: dict[int, tuple[float, Mix]] = {0: (0, [])}
        aim = 0.0
        for each, target in zip(slots, targets, strict=True):
            aim += target
            longer: dict[int, tuple[float, Mix]] = {}
            for count in range(max(ceil((target - reach) / each), 0), floor((target + reach) / each) + 1):
                miss = round((count * each - target) ** 2, 6)
                for so_far, (cost, mix) in partial.items():
                    reached = so_far + count * each
                    if abs(reached - aim) <= reach and (reached not in longer or cost + miss < longer[reached][0]):
                        longer[reached] = cost + miss, [*mix, count]
            partial = longer
        if total in partial:
            return partial[total][1]
        reach *= 2
