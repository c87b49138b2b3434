"""What a machine was made from, so that a change to the cluster file can tell which machines it outdates."""

import hashlib
import json

from nodetide.core.capacity.offerings import offerings_of
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.nodes import Cluster, Machine, Offering

Recipe = dict[str, str]

_MEANT_BY_ABSENCE = {"ssh_between_nodes": True, "accelerated_networking": False, "proximity_group": False}


def recipe_of(spec: ClusterSpec, name: str) -> Recipe:
    """A digest for each key that is given. If an upgrade changed one, it would replace every node."""
    pool, setup = spec.pools[name], spec.setup_of(name)
    keys = setup.model_dump(mode="json", exclude_defaults=True)
    keys |= pool.model_dump(mode="json", include={"image", "infiniband", "plan"}, exclude_defaults=True)
    keys |= {"ssh_public_key": spec.ssh_public_key, "azure": spec.placement(name).model_dump_json().lower()}
    # Writing a default out changes nothing.
    keys = {key: value for key, value in keys.items() if value not in ({}, _MEANT_BY_ABSENCE.get(key))}
    # Where a file lies on the admin's machine makes no difference to a node.
    for key, local in (("pre_install", "path"), ("post_install", "path"), ("files", "source")):
        for entry in keys.get(key, []):
            del entry[local]
    return {key: hashlib.sha256(json.dumps(keys[key], sort_keys=True).encode()).hexdigest()[:8] for key in keys}


class Recipes:
    """The present ones, each worked out once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[str, tuple[Recipe, set[tuple[object, ...]]]] = {}

    def of(self, pool: str) -> Recipe:
        if pool not in self._known:
            offerings = set(map(_without_price, offerings_of(self._cluster, pool)))
            self._known[pool] = recipe_of(self._cluster.spec, pool), offerings
        return self._known[pool][0]

    def stamp(self, machine: Machine | None) -> None:
        """One that was adopted, or made by an earlier release, is taken to be up to date."""
        if machine and machine.recipe is None and machine.landed_at and machine.pool in self._cluster.spec.pools:
            machine.recipe = self.of(machine.pool)
            machine.excused = self.changes_since(machine)

    def changes_since(self, machine: Machine) -> list[str]:
        """The keys of the cluster file that would now give another machine."""
        if machine.recipe is None or machine.is_leaving or machine.pool not in self._cluster.spec.pools:
            return []
        present = self.of(machine.pool)
        changed = sorted(key for key in present | machine.recipe if present.get(key) != machine.recipe.get(key))
        size, zone, priority = _without_price(machine.offering)
        sizes, zones, priorities = map(set, zip(*self._known[machine.pool][1], strict=True))
        # A pool without zones takes a machine in any.
        lost = {"sizes": size not in sizes, "zones": not zones & {zone, None}, "priority": priority not in priorities}
        return changed + [key for key, is_lost in lost.items() if is_lost and key not in machine.excused]


def _without_price(offering: Offering) -> tuple[object, ...]:
    return offering.size, offering.zone, offering.priority
