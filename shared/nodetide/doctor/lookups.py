"""What Azure says of the things that a cluster file names. Each is asked for once."""

from collections.abc import Iterator
from functools import cache

from nodetide.adapters.management.azure import Azure
from nodetide.adapters.management.images import Image, Images
from nodetide.adapters.management.market import Market, OnSale
from nodetide.adapters.management.networks import read_subnet
from nodetide.control.cloud.vm_spec import CLUSTER_TAG
from nodetide.control.ports import Vm
from nodetide.model.config.cluster import ClusterSpec, Placement, Pool
from nodetide.model.deployment import Deployment
from nodetide.model.resource_ids import ResourceId
from nodetide.model.validation import KeyPath


class Lookups:
    def __init__(self, azure: Azure, spec: ClusterSpec, deployment: Deployment | None) -> None:
        self.azure, self.spec, self.deployment = azure, spec, deployment
        self.subnet = cache(lambda subnet: read_subnet(azure, ResourceId(subnet)))
        self._sizes = cache(lambda subscription, location: Market(azure, subscription).sizes(location))
        self._image = cache(lambda subscription, location, image: Images(azure, subscription, location).read(image))
        self._vms = cache(lambda subscription, group: Market(azure, subscription).vms(group))

    def pools(self) -> Iterator[tuple[str, Pool, Placement]]:
        return ((name, pool, self.spec.placement(name)) for name, pool in self.spec.pools.items())

    def path_of(self, pool: str, key: str) -> KeyPath:
        """Where the file gives this part of a pool's placement."""
        return ("pools", pool, "azure", key) if getattr(self.spec.pools[pool].azure, key) else ("azure", key)

    def sizes(self, place: Placement) -> dict[str, OnSale]:
        return self._sizes(place.subscription, place.location)

    def image(self, pool: Pool, place: Placement) -> Image | None:
        return self._image(place.subscription, place.location, pool.image)

    def own_vms(self, places: list[Placement]) -> list[Vm]:
        """What the cluster's nodes hold is the cluster's to use."""
        groups = {(place.subscription, place.resource_group.lower()) for place in places}
        return [vm for group in groups for vm in self._vms(*group) if vm.tags.get(CLUSTER_TAG) == self.spec.name]
