"""What a job asks for, as a need and the places that can meet it."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

from nodetide.head.gridengine.configuration import Configuration, amount, resource_names, words
from nodetide.head.gridengine.demand import ANY_SPREAD, ONE_HOST, Need
from nodetide.head.gridengine.expressions import matches, without_domains
from nodetide.head.gridengine.listings import Asks
from nodetide.head.gridengine.places import MEMORY, Place

# Grid Engine's own resources, which every host has. Their values are not checked.
_BUILT_IN = re.compile(
    r"calendar|cpu|display_win_gui|[hs]_\w+|(np_)?load_\w+|m_\w+|(mem|swap|virtual)_\w+"
    r"|min_cpu_interval|rerun|seq_no|slots|tmpdir"
)
_LINUX = ("lx-amd64", "lx-arm64", "lx24-amd64", "lx26-amd64")
_TIME_LIMITS = ("h_rt", "s_rt", "h_cpu", "s_cpu")
# A limit on each process, whether or not it is consumable.
_FOR_EACH_SLOT = ("h_vmem", "s_vmem", "h_rss")
_RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
    "<": operator.lt,
}
_MOST_MIB = 2**40


class Route(NamedTuple):
    places: frozenset[str]
    environment: str | None
    # For each place that is ruled out.
    causes: dict[str, str]


def host_patterns(asks: Asks) -> list[str]:
    """Of a job that asks for hosts by name."""
    patterns = [value for name, value in asks.resources if name == "hostname"]
    patterns += [queue.partition("@")[2] for queue in asks.queues]
    return [without_domains(pattern) for pattern in patterns if pattern and not pattern.startswith("@")]


class Matcher:
    def __init__(self, configuration: Configuration, places: Sequence[Place]) -> None:
        self._configuration, self._places = configuration, places
        self._routes: dict[object, Route] = {}
        self._defaults = {
            name: kind.default
            for name, kind in configuration.complexes.items()
            if kind.consumable != "NO" and name != "slots" and amount(kind.default)
        }
        self._forced = {name for name, kind in configuration.complexes.items() if kind.is_forced} - {"slots", *MEMORY}
        self._on_hosts = {name for place in places for name in place.resources}
        limits = (configuration.setting(q, key, p.groups) for p in places for q in p.queues for key in _TIME_LIMITS)
        self._limits = sorted(set(map(amount, limits)))

    def route(self, asks: Asks) -> Route:
        """Jobs differ mostly in memory and time. Leaving those out, there are few routes to work out."""
        wishes = tuple(
            (name, str(self._next_limit(value)) if name in _TIME_LIMITS else value)
            for name, value in asks.resources
            if name not in MEMORY
        )
        key = asks.environment, (asks.slots, asks.most_slots) if asks.environment else 1, wishes, asks.queues
        if key not in self._routes:
            self._routes[key] = self._work_out(asks._replace(resources=wishes))
        return self._routes[key]

    def need(self, asks: Asks, environment: str | None) -> Need:
        if asks.most_slots > asks.slots:
            asks = self._in_whole_shares(asks, environment)
        per_slot, once, others, is_exclusive = 0, 0, [], False
        for name, value in (self._defaults | dict(asks.resources)).items() if self._defaults else asks.resources:
            kind = self._configuration.complexes.get(name)
            if kind is None or name in _TIME_LIMITS:
                continue
            if name in MEMORY:
                mib = ceil(min(amount(value) / 2**20, _MOST_MIB))
                if kind.consumable == "YES" or (kind.consumable == "NO" and name in _FOR_EACH_SLOT):
                    per_slot = max(per_slot, mib)
                else:
                    once = max(once, mib)
            elif kind.relation == "EXCL":
                is_exclusive |= bool(amount(value))
            elif kind.consumable != "NO" and name in self._on_hosts and name != "slots" and amount(value):
                others.append((name, amount(value) / (1 if kind.consumable == "YES" else asks.slots)))
        rule = self._configuration.environments[environment].allocation_rule if environment else "$pe_slots"
        per_host = int(rule) if rule.isdecimal() else ONE_HOST if rule == "$pe_slots" else ANY_SPREAD
        # Two names for the same memory are not added up.
        once = 0 if per_slot * (asks.slots if per_host == ONE_HOST else per_host or 1) >= once else once
        if once and per_host == ONE_HOST:
            per_slot = 0
        return Need(asks.slots, per_host, per_slot, once, tuple(others), is_exclusive)

    def _in_whole_shares(self, asks: Asks, environment: str | None) -> Asks:
        """The least of its range that a fixed allocation rule can give."""
        rule = self._configuration.environments[environment].allocation_rule if environment else ""
        slots = asks.slots + -asks.slots % max(int(rule), 1) if rule.isdecimal() else asks.slots
        return asks._replace(slots=slots) if asks.slots < slots <= asks.most_slots else asks

    def _next_limit(self, value: str) -> float:
        wanted = amount(value)
        return next((limit for limit in self._limits if limit >= wanted), float("inf"))

    def _work_out(self, asks: Asks) -> Route:
        named = [name for name in self._configuration.environments if matches(asks.environment or "", name)]
        routes = [self._through(asks, name) for name in named] if asks.environment else [self._through(asks, None)]
        if not routes:
            return Route(frozenset(), None, {"": f"there is no parallel environment {asks.environment}"})
        return max(routes, key=lambda route: len(route.places))

    def _through(self, asks: Asks, environment: str | None) -> Route:
        asks = self._in_whole_shares(asks, environment)
        if environment:
            slots, rule = self._configuration.environments[environment]
            if slots < asks.slots or (rule.isdecimal() and asks.slots % max(int(rule), 1)):
                cause = f"{environment} has {slots} slots and the rule {rule}, and cannot give {asks.slots}"
                return Route(frozenset(), environment, {"": cause})
        causes = {}
        for place in self._places:
            by_queue = [next(self._objections(asks, environment, place, queue), None) for queue in place.queues]
            if None not in by_queue:
                causes[place.name] = next(filter(None, by_queue), "its hosts are in no queue")
        return Route(frozenset(place.name for place in self._places).difference(causes), environment, causes)

    def _objections(self, asks: Asks, environment: str | None, place: Place, queue: str) -> Iterator[str]:
        def setting(key: str) -> str:
            return self._configuration.setting(queue, key, place.groups)

        if asks.queues and not any(_names(pattern, queue, place) for pattern in asks.queues):
            yield f"it is not in {' or '.join(asks.queues)}"
        if environment and environment not in words(setting("pe_list")):
            yield f"its queue {queue} lacks the parallel environment {environment}"
        had = {*place.resources, *resource_names(setting("complex_values"))}
        for name in sorted(self._forced & had - dict(asks.resources).keys()):
            yield f"it takes only jobs that ask for {name}"
        for name, value in asks.resources:
            if name in _TIME_LIMITS:
                if amount(value) > amount(setting(name)):
                    yield f"its queue {queue} allows {name}={setting(name)}"
            elif name in ("qname", "hostname"):
                if not _names(value if name == "qname" else f"*@{value}", queue, place):
                    yield f"it does not match {name}={value}"
            elif not self._has(place, name, value) and name not in resource_names(setting("complex_values")):
                yield f"its hosts lack {name}={value}"

    def _has(self, place: Place, name: str, value: str) -> bool:
        kind, own = self._configuration.complexes.get(name), place.resources.get(name)
        if name == "arch" and own is None:
            return any(matches(value, arch) for arch in _LINUX)
        if own is None or kind is None:
            is_nothing = kind is not None and kind.consumable != "NO" and not amount(value)
            return is_nothing or name in self._configuration.global_resources or bool(_BUILT_IN.fullmatch(name))
        if kind.type.endswith("STRING") or kind.type == "HOST":
            return matches(value, own) or (kind.type == "CSTRING" and matches(value.lower(), own.lower()))
        wanted, had = amount(value), amount(own)
        # Sizes differ in their processors, and `num_proc` is the largest's.
        return _RELATIONS.get("<=" if name == "num_proc" else kind.relation, operator.le)(wanted, had)


def _names(pattern: str, queue: str, place: Place) -> bool:
    """Whether QUEUE, QUEUE@HOST or QUEUE@@GROUP covers this queue on all of the place's hosts."""
    queue_pattern, _, hosts = pattern.partition("@")
    if not matches(queue_pattern, queue):
        return False
    if hosts.startswith("@"):
        return any(matches(hosts, group) for group in place.groups)
    found = [matches(without_domains(hosts), host) for host in place.sample_hosts or [""]]
    return not hosts or found[-1] or (len(found) > 1 and all(found[:-1]))
