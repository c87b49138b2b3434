"""Checks a whole cluster document, and finds the errors that span its sections."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from nodetide.model.config import values
from nodetide.model.config.budgets import MAX_BUDGETS, SpendingBudget
from nodetide.model.config.cluster import PRICES_BY_PRIORITY, ClusterSpec, Pool
from nodetide.model.config.setup import Section, Setup
from nodetide.model.config.setup_checks import Layers, files_errors, setup_errors
from nodetide.model.config.slurm import MAX_PARTITIONS, Partition
from nodetide.model.config.slurm_checks import slurm_errors
from nodetide.model.config.values import MAX_POOLS, MAX_SIZES
from nodetide.model.hostlist_syntax import MAX_HOSTS
from nodetide.model.names import HOSTFACTORY_SCHEDULERS, is_name
from nodetide.model.validation import FieldError, Invalid, errors_of

_MAX_IN_AVAILABILITY_SET = 200
# A table row holds 1 MiB of UTF-16, and this one also has the sizes.
_MAX_STORED_CHARACTERS = 400_000
# Stands in for what a pool must have, so that its other keys can be read.
_ANY_POOL = {"sizes": ["Standard_A1"], "image": "a:b:c:d", "max": 0}

SectionT = TypeVar("SectionT", bound=Section)


def parse_cluster(document: Any, needs_prices: bool = True) -> ClusterSpec:
    """The cluster, or `Invalid` with every error in it."""
    errors = [*(_missing_prices(document) if needs_prices else ()), *_too_many_nodes(document), *_in_setups(document)]
    errors += [*_in_slurm(document), *_in_budgets(document)]
    try:
        spec = ClusterSpec.model_validate(document)
    except ValidationError as error:
        raise Invalid(errors_of(error, ClusterSpec) + errors) from None
    if len(spec.model_dump_json()) > _MAX_STORED_CHARACTERS:
        message = f"with their scripts and cloud_init, these take over {_MAX_STORED_CHARACTERS:,} characters"
        errors.append(FieldError(path=("pools",), message=f"{message}. Give what they share to the cluster"))
    if errors:
        raise Invalid(errors)
    return spec


# These checks span sections. They read the raw document, so that an error elsewhere does not hide theirs.


def _missing_prices(document: Any) -> Iterator[FieldError]:
    has_limit = _mapping(_mapping(document).get("limits")).get("max_hourly_cost") is not None
    for name, pool in _pools(document):
        causes = {}
        if _mapping(document).get("budgets"):
            keys = PRICES_BY_PRIORITY.get(str(values.lower_case(pool.get("priority"))), ["price"])
            causes = dict.fromkeys(keys, "the cluster has budgets")
        if has_limit:
            causes["price"] = "limits.max_hourly_cost is set"
        for index, size in enumerate((values.as_list(pool.get("sizes")) or [])[:MAX_SIZES]):
            for key in (key for key in causes if _mapping(size).get(key) is None):
                yield FieldError(
                    path=("pools", name, "sizes", index),
                    message=f"needs a {key}, because {causes[key]}: {{name: SIZE, {key}: 0.77}}. "
                    "`nodetide prices` fills them in",
                )


def _in_budgets(document: Any) -> Iterator[FieldError]:
    scheduler, earlier = values.lower_case(_mapping(document).get("scheduler")), set()
    for index, given in enumerate((values.as_list(_mapping(document).get("budgets")) or [])[:MAX_BUDGETS]):
        with suppress(ValidationError):
            budget = SpendingBudget.model_validate(given)
            if budget.key in earlier:
                yield FieldError(path=("budgets", index), message=f"its owner already has a budget per {budget.per}")
            earlier.add(budget.key)
            if (budget.account or budget.user) and scheduler in ("none", *HOSTFACTORY_SCHEDULERS):
                message = "nodetide sees jobs only on Slurm and Grid Engine. Here a budget is for the whole cluster"
                yield FieldError(path=("budgets", index, "account" if budget.account else "user"), message=message)


def _too_many_nodes(document: Any) -> Iterator[FieldError]:
    total = 0
    for name, given in _pools(document):
        total += _sound_part(Pool, given, _ANY_POOL).most_nodes
        if total > MAX_HOSTS:
            yield FieldError(path=("pools", name, "max"), message=f"takes the cluster past {MAX_HOSTS:,} nodes")
            return


def _in_setups(document: Any) -> list[FieldError]:
    general, errors, files = _sound_part(Setup, _mapping(document), {}), [], []
    for name, given in _pools(document):
        pool = _sound_part(Pool, given, _ANY_POOL)
        layers = Layers(name, general, pool)
        errors += [*setup_errors(layers, pool.boot_timeout), *_in_placement(layers, pool)]
        errors += _in_mix(name, pool, given, values.lower_case(_mapping(document).get("scheduler")))
        files += layers.each("files")
    # An error in the cluster's own part is found once for each pool.
    return list({str(field_error): field_error for field_error in [*errors, *files_errors(files)]}.values())


def _in_slurm(document: Any) -> Iterator[FieldError]:
    given = _mapping(document)
    pools = {name: _sound_part(Pool, pool, _ANY_POOL).slurm for name, pool in _pools(document)}
    partitions = {}
    for name, partition in list(_mapping(_mapping(given.get("slurm")).get("partitions")).items())[:MAX_PARTITIONS]:
        if "pools" in _mapping(partition):
            partitions[str(name)] = _sound_part(Partition, partition, {"pools": list(filter(is_name, pools)) or "a"})
    yield from slurm_errors(str(given.get("name")), partitions, pools)
    if (scheduler := values.lower_case(given.get("scheduler"))) != "slurm" and scheduler in get_args(values.Scheduler):
        parts = {(): given} | {("pools", name): pool for name, pool in _pools(document)}
        for path in (path for path, part in parts.items() if part.get("slurm")):
            yield FieldError(path=(*path, "slurm"), message="counts only with `scheduler: slurm`")


def _in_placement(layers: Layers, pool: Pool) -> Iterator[FieldError]:
    conflicts = {
        "max": pool.most_nodes > _MAX_IN_AVAILABILITY_SET and f"holds at most {_MAX_IN_AVAILABILITY_SET} VMs",
        "zones": pool.zones and "cannot be in a zone",
        "priority": pool.priority != "regular" and "takes no spot VMs",
    }
    for key, conflict in conflicts.items():
        if pool.infiniband and conflict:
            message = f"an InfiniBand pool is one availability set, which {conflict}"
            yield FieldError(path=("pools", layers.pool, key), message=message)
    if pool.launch == "bulk" and (pool.infiniband or layers.whole.identity == "system"):
        lacking = "InfiniBand" if pool.infiniband else "system-assigned identity"
        yield FieldError(path=("pools", layers.pool, "launch"), message=f"a Flexible scale set has no {lacking}")
    if layers.whole.proximity_group and len(pool.zones) > 1 and not pool.infiniband:
        message = "a proximity group lies in one data centre, so name at most one zone"
        yield FieldError(path=("pools", layers.pool, "zones"), message=message)
    yield from _in_security(layers)
    yield from _beside_reservation(layers, pool)


def _in_security(layers: Layers) -> Iterator[FieldError]:
    kind, secure_boot = layers.whole.security_type, layers.whole.secure_boot
    if (kind is None and secure_boot is not None) or (kind == "standard" and layers.own.secure_boot):
        yield FieldError(path=layers.where("secure_boot"), message="counts only with `security_type: trusted-launch`")


def _beside_reservation(layers: Layers, pool: Pool) -> Iterator[FieldError]:
    conflicts = {
        ("pools", layers.pool, "priority"): pool.priority != "regular" and "spot VMs",
        ("pools", layers.pool, "infiniband"): pool.infiniband and "availability set, which an InfiniBand pool is",
        layers.where("proximity_group"): layers.whole.proximity_group and "proximity group",
    }
    for path, conflict in conflicts.items():
        if layers.whole.capacity_reservation_group and conflict:
            yield FieldError(path=path, message=f"a capacity reservation takes no {conflict}")


def _in_mix(name: str, pool: Pool, given: dict[str, Any], scheduler: object) -> Iterator[FieldError]:
    def field_error(message: str, *path: str | int) -> FieldError:
        return FieldError(path=("pools", name, *path), message=message)

    if pool.mixes and scheduler == "slurm":
        key = "strategy" if pool.strategy else "sizes"
        yield field_error("Slurm asks for nodes by name, so slots and a strategy have no meaning there", key)
        return
    for index, size in enumerate(pool.sizes):
        if pool.has_slots and not size.slots:
            yield field_error("needs slots, as the pool's other sizes have: {name: SIZE, slots: 16}", "sizes", index)
        if pool.mixes and size.name in (earlier.name for earlier in pool.sizes[:index]):
            yield field_error("is already in the list", "sizes", index)
    if pool.drain_outdated and scheduler in HOSTFACTORY_SCHEDULERS:
        yield field_error("Symphony and LSF take a host back by force, which would end its jobs", "drain_outdated")
    if pool.max and not pool.most_nodes:
        yield field_error(f"counts slots here, and the smallest size has {pool.fewest_slots}", "max")
    if pool.shares and (pool.strategy or "strategy" not in given) and pool.strategy != "weighted":
        yield field_error("count only with `strategy: weighted`", "shares")


def _sound_part(shape: type[SectionT], given: dict[str, Any], required: dict[str, Any]) -> SectionT:
    """Without the keys that have an error of their own."""
    keys = {key: value for key, value in given.items() if key in shape.model_fields}
    while True:
        try:
            return shape.model_validate(required | keys)
        except ValidationError as error:
            invalid = {detail["loc"][0] for detail in error.errors()}
            keys = {key: value for key, value in keys.items() if key not in invalid}


def _pools(document: Any) -> list[tuple[str, dict[str, Any]]]:
    pools = _mapping(_mapping(document).get("pools"))
    return [(str(name), _mapping(pool)) for name, pool in pools.items()][:MAX_POOLS]


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
