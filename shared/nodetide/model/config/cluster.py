"""The cluster file's content."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nodetide.model.config import values
from nodetide.model.config.setup import Plan, Section, Setup, unless_given
from nodetide.model.config.values import MAX_POOLS, MAX_SIZES, Scheduler
from nodetide.model.names import HOSTFACTORY_SCHEDULERS, node_name, number_of, pool_of


class Placement(Section):
    subscription: values.Subscription
    resource_group: values.ResourceGroup = Field(description="Where the VMs are created. It must exist.")
    location: values.Location
    subnet: values.Subnet


class PlacementOverride(Section):
    subscription: values.Subscription | None = None
    resource_group: values.ResourceGroup | None = None
    location: values.Location | None = None
    subnet: values.Subnet | None = None


class Limits(Section):
    max_cores: values.Count | None = Field(None, description="vCPUs of all machines, until they are gone.")
    max_hourly_cost: values.Money | None = Field(None, description="Needs a price on every size.")


class Size(Section):
    name: values.SizeName
    price: values.Money | None = Field(None, description="Per hour, at regular priority.")
    spot_price: values.Money | None = Field(None, description="Per hour, as spot usually costs.")
    max_spot_price: values.Money | None = Field(None, description="Azure evicts a spot VM above this price.")
    slots: values.Slots | None = unless_given(None, "With this, the pool's counts, min and max are in slots.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("max_spot_price")
    @classmethod
    def _above_zero(cls, price: float | None) -> float | None:
        if price == 0:
            raise ValueError("must be above 0. Leave it out to pay up to the regular price")
        return price


class Pool(Setup):
    sizes: Annotated[
        list[Size],
        Field(min_length=1, max_length=MAX_SIZES, description="In order of preference."),
        BeforeValidator(values.as_list, json_schema_input_type=list[str | Size]),
    ]
    image: values.Image
    max: values.Count = Field(description="The most nodes at once, or slots if the sizes have them.")
    min: values.Count = Field(0, description="Nodes kept up even when idle.")
    priority: Annotated[Literal["regular", "spot", "spot-first"], BeforeValidator(values.lower_case)] = "regular"
    zones: Annotated[list[values.Zone], Field(max_length=9), BeforeValidator(values.as_list)] = []
    idle_timeout: values.Duration = Field(
        timedelta(minutes=5), description="How long a node may stand idle.", json_schema_extra={"default": "5m"}
    )
    boot_timeout: values.Duration = Field(
        timedelta(minutes=10),
        description="How long a VM may take to become ready.",
        json_schema_extra={"default": "10m"},
    )
    capacity_timeout: values.Duration | None = Field(None, description="Overrides the cluster's.")
    azure: PlacementOverride = PlacementOverride()
    launch: Annotated[Literal["single", "bulk", "auto"], BeforeValidator(values.lower_case)] = unless_given(
        "auto", "One call for each VM, or one scale set for many. auto takes the second for 64 or more."
    )
    infiniband: bool = unless_given(False, "Puts the pool's VMs in one availability set.")
    plan: Plan | None = unless_given(None, "A marketplace image's purchase plan.")
    replace_at_once: values.Count | None = unless_given(
        None, "How many outdated nodes are replaced at a time. By default a tenth of the nodes, and at least 2."
    )
    strategy: values.Strategy | None = unless_given(None, "Chooses among mixes of sizes. With slots, price.")
    shares: values.Shares | None = unless_given(None, "For `weighted`. By default 0.7, 0.2, 0.05 and 0.05.")
    attributes: values.Attributes = unless_given({}, "What the scheduler is told that the nodes have.")
    grace_period: values.Duration | None = unless_given(None, "For the scheduler to return a node. By default 10m.")
    queue: values.Queue | None = unless_given(None, "Grid Engine's queue for the nodes. By default all.q.")
    host_group: values.HostGroup | None = unless_given(None, "Grid Engine's. By default @CLUSTER-POOL.")

    @property
    def has_slots(self) -> bool:
        return any(size.slots for size in self.sizes)

    @property
    def mixes(self) -> bool:
        """A request by count gets a mix of the sizes, and not simply the first that can be had."""
        return self.has_slots or self.strategy is not None

    @property
    def fewest_slots(self) -> int:
        return min(size.slots or 1 for size in self.sizes)

    @property
    def most_nodes(self) -> int:
        return self.max // self.fewest_slots

    @field_validator("min")
    @classmethod
    def _within_max(cls, least: int, info: ValidationInfo) -> int:
        if least > info.data.get("max", least):
            raise ValueError(f"is above the pool's max of {info.data['max']}")
        return least

    @field_validator("boot_timeout")
    @classmethod
    def _leaves_time(cls, timeout: timedelta) -> timedelta:
        # Slurm keeps ResumeTimeout in 16 bits.
        if not timedelta(seconds=1) <= timeout <= timedelta(hours=12):
            raise ValueError("must be between 1s and 12h")
        return timeout


class ClusterSpec(Setup):
    model_config = ConfigDict(title="nodetide cluster file")

    name: values.Name
    scheduler: Annotated[Scheduler, BeforeValidator(values.lower_case)]
    azure: Placement
    ssh_public_key: values.SshPublicKey
    limits: Limits = Limits()
    capacity_timeout: values.Duration = Field(
        timedelta(minutes=5),
        description="How long an offering is backed off after Azure had no capacity or quota for it.",
        json_schema_extra={"default": "5m"},
    )
    pools: dict[values.Name, Pool] = Field(min_length=1, max_length=MAX_POOLS)

    @field_validator("limits", mode="before")
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @property
    def head_decides(self) -> bool:
        """The scheduler starts and closes nodes itself, so every change of ours goes through its head."""
        return self.scheduler == "slurm"

    @property
    def head_packs(self) -> bool:
        """The head's service reads the waiting jobs, and works out how many nodes they need."""
        return self.scheduler == "gridengine"

    @property
    def head_borrows(self) -> bool:
        """The scheduler asks for machines by count, and never says which have jobs."""
        return self.scheduler in HOSTFACTORY_SCHEDULERS

    @property
    def idles_out(self) -> bool:
        """No scheduler releases idle nodes, so we do."""
        return self.scheduler == "none"

    def defines(self, node: str) -> bool:
        pool = self.pools.get(pool_of(self.name, node) or "")
        return pool is not None and number_of(node) <= pool.most_nodes

    def full_name(self, node: str) -> str:
        pool = self.pools.get(pool_of(self.name, node) or "")
        domain = (pool.domain if pool else None) or self.domain
        return f"{node}.{domain}" if domain else node

    def node_names(self, pool: str) -> Iterator[str]:
        return (node_name(self.name, pool, number) for number in range(1, self.pools[pool].most_nodes + 1))

    def capacity_timeout_of(self, pool: str) -> timedelta:
        own = self.pools[pool].capacity_timeout
        return self.capacity_timeout if own is None else own

    def setup_of(self, pool: str) -> Setup:
        return self.under(self.pools[pool])

    def placement(self, pool: str) -> Placement:
        return self.azure.model_copy(update=self.pools[pool].azure.model_dump(exclude_none=True))
