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
from nodetide.model.config.budgets import MAX_BUDGETS, SpendingBudget
from nodetide.model.config.schedule import MAX_SCHEDULE_ENTRIES, ScheduleEntry
from nodetide.model.config.setup import Plan, Section, Setup, unless_given
from nodetide.model.config.slurm import ClusterSlurm, PoolSlurm
from nodetide.model.config.values import MAX_POOLS, MAX_SIZES, Scheduler
from nodetide.model.names import HOSTFACTORY_SCHEDULERS, node_name, number_of, pool_of

# The keys of a size that price the VMs of such a pool.
PRICES_BY_PRIORITY = {"regular": ["price"], "spot": ["spot_price"], "spot-first": ["price", "spot_price"]}


class Placement(Section):
    subscription: values.Subscription = Field(description="The subscription's id.")
    resource_group: values.ResourceGroup = Field(description="The resource group for the VMs. It must exist.")
    location: values.Location = Field(description="The region, such as `westeurope`.")
    subnet: values.Subnet = Field(description="The subnet's full id. It must exist.")


class PlacementOverride(Section):
    subscription: values.Subscription | None = None
    resource_group: values.ResourceGroup | None = None
    location: values.Location | None = None
    subnet: values.Subnet | None = None


class Limits(Section):
    max_cores: values.Count | None = Field(
        None, description="The most vCPUs of all machines together. A machine counts until it is gone."
    )
    max_hourly_cost: values.Money | None = Field(
        None, description="The most that all machines together may cost per hour. Every size then needs a `price`."
    )


class Size(Section):
    name: values.SizeName = Field(description="The VM size, such as `Standard_D16ls_v5`.")
    price: values.Money | None = Field(
        None, description="The price per hour of a regular VM. `nodetide prices` fills it in."
    )
    spot_price: values.Money | None = Field(
        None,
        description="The usual price per hour of a spot VM. Reports and `strategy: price` use it, and no limit does.",
    )
    max_spot_price: values.Money | None = Field(
        None, description="Azure evicts a spot VM when its price rises above this. By default, it is the regular price."
    )
    slots: values.Slots | None = unless_given(
        None, "How many slots a VM of this size has. The pool's `min` and `max` then count slots. Not for Slurm."
    )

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
        Field(
            min_length=1,
            max_length=MAX_SIZES,
            description="Up to 50 VM sizes, best first. Each is a name, or a mapping with the keys of `sizes`.",
        ),
        BeforeValidator(values.as_list, json_schema_input_type=list[str | Size]),
    ]
    image: values.Image = Field(description="The image's full id, or `publisher:offer:sku:version`.")
    max: values.Count = Field(description="The most nodes that the pool may have, or slots if its sizes have them.")
    min: values.Count = Field(0, description="How many nodes stay up even when they are idle.")
    schedule: Annotated[list[ScheduleEntry], BeforeValidator(values.as_list)] = unless_given(
        [],
        "Up to 20 times at which `min` is higher. Where they overlap, the highest counts.",
        max_length=MAX_SCHEDULE_ENTRIES,
    )
    priority: Annotated[Literal["regular", "spot", "spot-first"], BeforeValidator(values.lower_case)] = Field(
        "regular",
        description="Whether the VMs are spot VMs. `spot-first` falls back on regular ones. An evicted spot VM is "
        "deleted.",
    )
    zones: Annotated[list[values.Zone], Field(max_length=9), BeforeValidator(values.as_list)] = Field(
        [], description="The availability zones to try, best first. Without any, the VMs are in no zone."
    )
    idle_timeout: values.DurationOrNever = Field(
        timedelta(minutes=5),
        description="How long a node may be idle before its VM is deleted, or `never`. On Slurm it is at least "
        "31 s. Symphony and LSF use their own setting.",
        json_schema_extra={"default": "5m"},
    )
    boot_timeout: values.Duration = Field(
        timedelta(minutes=10),
        description="How long a VM may take to become ready before it is deleted. At most 12h.",
        json_schema_extra={"default": "10m"},
    )
    capacity_timeout: values.Duration | None = Field(
        None, description="Overrides the cluster's `capacity_timeout` for the errors that this pool meets."
    )
    azure: PlacementOverride = Field(
        PlacementOverride(), description="Overrides any of the keys of the cluster's `azure`."
    )
    launch: Annotated[Literal["single", "bulk", "auto"], BeforeValidator(values.lower_case)] = unless_given(
        "auto",
        "`single` creates each VM with its own call, and `bulk` creates many as one scale set. `auto` "
        "uses a scale set for 64 or more.",
    )
    infiniband: bool = unless_given(
        False,
        "Puts the VMs in one availability set. The pool then has a `max` of 200 at most, no zones, no "
        "spot VMs and one family of sizes.",
    )
    plan: Plan | None = unless_given(None, "The purchase plan of a marketplace image.")
    replace_at_once: values.Count | None = unless_given(
        None,
        "How many outdated nodes are replaced at a time. By default, a tenth of the nodes and at least "
        "2. With 0, none is replaced.",
    )
    drain_outdated: bool = unless_given(
        False,
        "Outdated nodes take no new jobs, so that they are replaced even if the pool is never idle. All drain at "
        "once, unless `replace_at_once` is given. Not for Symphony or LSF.",
    )
    slurm: PoolSlurm = unless_given(PoolSlurm(), "What Slurm is told about the pool's nodes and its partition.")
    strategy: values.Strategy | None = unless_given(
        None,
        "How a request's slots are shared among the sizes. A pool with slots has `price` by default. Not for Slurm.",
    )
    shares: values.Shares | None = unless_given(
        None, "Each size's share under `strategy: weighted`. By default, 0.7, 0.2, 0.05 and 0.05."
    )
    attributes: values.Attributes = unless_given(
        {}, "Resources that Symphony, LSF or Grid Engine is told that the nodes have, such as `{fabric: ib}`."
    )
    grace_period: values.Duration | None = unless_given(
        None, "How long Symphony or LSF is given to return a host that nodetide wants back. By default, 10m."
    )
    queue: values.Queue | None = unless_given(
        None, "The Grid Engine queue that the nodes join. It must exist. By default, `all.q`."
    )
    host_group: values.HostGroup | None = unless_given(
        None, "The Grid Engine host group of the nodes, which is created if need be. By default, `@CLUSTER-POOL`."
    )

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

    @property
    def highest_min(self) -> int:
        return max([self.min, *(entry.min for entry in self.schedule)])

    @field_validator("schedule")
    @classmethod
    def _scheduled_within_max(cls, schedule: list[ScheduleEntry], info: ValidationInfo) -> list[ScheduleEntry]:
        for entry in schedule:
            if entry.min > info.data.get("max", entry.min):
                raise ValueError(f"has a min of {entry.min}, which is above the pool's max of {info.data['max']}")
        return schedule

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

    name: values.Name = Field(
        description="Up to 22 lower-case letters, digits and single hyphens, starting with a letter."
    )
    scheduler: Annotated[Scheduler, BeforeValidator(values.lower_case)] = Field(
        description="With `none`, you drive the cluster with `nodetide up`, `down` and `post`."
    )
    azure: Placement = Field(description="Where the VMs are created.")
    ssh_public_key: values.SshPublicKey = Field(
        description="An Ed25519 or RSA key. It logs in to each node as the user `nodetide`."
    )
    limits: Limits = Field(Limits(), description="Limits on all pools together.")
    currency: values.Currency = unless_given(
        values.DEFAULT_CURRENCY, "The currency of the prices, `max_hourly_cost` and the budgets. Nothing is converted."
    )
    budgets: Annotated[list[SpendingBudget], BeforeValidator(values.as_list)] = unless_given(
        [],
        "Up to 500 limits on what an account, a user or the cluster spends. Every size then needs its prices.",
        max_length=MAX_BUDGETS,
    )
    capacity_timeout: values.Duration = Field(
        timedelta(minutes=5),
        description="How long nodetide waits before it asks Azure again for an offering that had no capacity or quota.",
        json_schema_extra={"default": "5m"},
    )
    slurm: ClusterSlurm = unless_given(ClusterSlurm(), "Partitions that span pools, and how Slurm is configured.")
    pools: dict[values.Name, Pool] = Field(
        min_length=1,
        max_length=MAX_POOLS,
        description="1 to 100 pools by name, with at most 100,000 nodes together. A pool's name follows the rule "
        "for the cluster's.",
    )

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

    def reservation_group_of(self, pool: str) -> str | None:
        """Much quicker than `setup_of`."""
        return self.pools[pool].capacity_reservation_group or self.capacity_reservation_group

    def setup_of(self, pool: str) -> Setup:
        return self.under(self.pools[pool])

    def placement(self, pool: str) -> Placement:
        return self.azure.model_copy(update=self.pools[pool].azure.model_dump(exclude_none=True))
