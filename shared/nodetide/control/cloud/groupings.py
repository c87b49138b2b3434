"""The availability sets and proximity groups that nodetide makes for pools. They cost nothing and hold no state."""

import hashlib
from collections.abc import Mapping

from nodetide.control.ports import Group, Grouping, PartKind
from nodetide.model.config.cluster import ClusterSpec


def groupings_of(spec: ClusterSpec, pool: str, tags: Mapping[str, str]) -> list[Grouping]:
    """In the order in which they must be made."""
    place, near = spec.placement(pool), spec.setup_of(pool).proximity_group
    group, found = Group(place.subscription, place.resource_group), []

    def add(kind: PartKind, within: str | None) -> None:
        # Neither can be moved, so a pool that moves gets one of another name.
        digest = hashlib.sha256(f"{spec.name}/{pool}/{place.location}/{within}".lower().encode()).hexdigest()[:6]
        found.append(Grouping(group, kind, f"{spec.name}-{pool}-{digest}", tags, place.location, within))

    if near is True:
        add("proximity group", None)
    if spec.pools[pool].infiniband:
        add("availability set", proximity_group_of(spec, pool, found))
    return found


def proximity_group_of(spec: ClusterSpec, pool: str, groupings: list[Grouping]) -> str | None:
    near = spec.setup_of(pool).proximity_group
    return near if isinstance(near, str) else id_of("proximity group", groupings)


def id_of(kind: PartKind, groupings: list[Grouping]) -> str | None:
    return next((grouping.id for grouping in groupings if grouping.kind == kind), None)
