"""Whether a pool's sizes can do what its set-up asks of them, by Azure's catalogue."""

from collections.abc import Iterator, Mapping

from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.nodes import SizeFacts
from nodetide.model.validation import Fault


def unfit_sizes(spec: ClusterSpec, sizes: Mapping[str, SizeFacts]) -> Iterator[Fault]:
    for name, pool in spec.pools.items():
        setup, first = spec.setup_of(name), sizes[pool.sizes[0].name]
        disk_types = [disk.type or "" for disk in (*setup.data_disks, setup.os_disk) if disk]
        needs = {
            "InfiniBand": pool.infiniband,
            "accelerated networking": setup.accelerated_networking,
            "local disk": setup.scratch,
            "ephemeral OS disk": setup.os_disk and setup.os_disk.ephemeral,
            "premium disks": any(kind.startswith("Premium") for kind in disk_types),
        }
        for index, size in enumerate(pool.sizes):
            facts = sizes[size.name]
            complaints = [f"has no {feature}" for feature in facts.lacks if needs.get(feature)]
            if facts.most_data_disks is not None and len(setup.data_disks) > facts.most_data_disks:
                complaints.append(f"takes only {facts.most_data_disks} data disks")
            if pool.infiniband and facts.family != first.family:
                complaints.append(f"is on other hardware than {first.name}, and one InfiniBand fabric cannot span both")
            for complaint in complaints:
                message = f"{facts.name} {complaint}, so it does not fit the set-up of pool {name}"
                yield Fault(path=("pools", name, "sizes", index), message=message)
