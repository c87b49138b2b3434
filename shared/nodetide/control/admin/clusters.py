"""An admin's changes to clusters."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from nodetide.control.admin.encrypted_files import Vault
from nodetide.control.context import Plane
from nodetide.control.engine.executor import Worker
from nodetide.control.engine.store import ClusterRecords, UnknownCluster
from nodetide.control.reports.queries import etag_of
from nodetide.core.capacity.admission import taken_nodes
from nodetide.core.capacity.breaker import with_a_fresh_start
from nodetide.core.capacity.offerings import unfit_sizes
from nodetide.core.capacity.pool_size import surplus
from nodetide.core.facts import Released, Unstamped
from nodetide.core.health.drift import Recipes
from nodetide.core.reasons import clock
from nodetide.model.api.callers import SHARED_ADMIN, Caller, Signature
from nodetide.model.api.views import Applied, Change, Plan, Rotated
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import fold
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster, SizeFacts
from nodetide.model.records.ledger import Ledger
from nodetide.model.validation import Fault, Faulty, did_you_mean
from nodetide.node.cloud_init import oversize_faults


class Refused(OperationFailed):
    """The cluster's present state does not allow this."""


class Overtaken(Refused):
    """The cluster is no longer as the caller saw it."""


class Unseen(Refused):
    """The change would undo someone else's, which the caller has not said that they saw."""


def plan_for(plane: Plane, given: ClusterSpec, caller: Caller) -> Plan:
    records = ClusterRecords(plane, given.name)
    before = records.get(rows.CLUSTER, Cluster)
    changes = _changes_from(before, Vault(records).take_contents(given)[0])
    overwrites = _others_work(before, caller) if changes else None
    return Plan(changes=changes, etag=etag_of(before) if before else None, overwrites=overwrites)


def apply_cluster(
    plane: Plane, given: ClusterSpec, caller: Caller = SHARED_ADMIN, if_match: str | None = None, is_new: bool = False
) -> Applied:
    sizes = _look_up_sizes(plane, given)
    if faults := [*oversize_faults(given), *unfit_sizes(given, sizes)]:
        raise Faulty(faults)
    if given.head_decides:
        _check_names_differ(plane, given)
    worker = Worker(plane, given.name)
    records = worker.records
    with suppress(UnknownCluster):
        machines = (node.machine for node in records.whole_state().nodes.values())
        worker.tell_in_batches(Unstamped(nodes=[m.node for m in machines if m and m.recipe is None]))
    records.forget()

    def attempt() -> Applied:
        ledger = records.get(rows.LEDGER, Ledger) or Ledger()
        before = records.get(rows.CLUSTER, Cluster)
        spec, sealed = Vault(records).take_contents(given)
        changes = _changes_from(before, spec)
        _check_seen(before, caller, if_match, is_new, bool(changes))
        if before is None:
            after = Cluster(spec=spec, uid=plane.runtime.unique_id(), revision=0, sizes=sizes)
        else:
            _check_change(before, spec, ledger)
            after = before.model_copy(update={"spec": spec, "sizes": sizes})
        if after != before:
            after.revision += 1
            after.applied = caller.signs(plane.runtime.now()) if changes else after.applied
            ledger = with_a_fresh_start(ledger, plane.runtime.now()).model_copy(update={"revision": after.revision})
            records.write({rows.CLUSTER: after, rows.LEDGER: ledger} | ({rows.FILES: sealed} if sealed else {}))
        return Applied(name=spec.name, revision=after.revision, created=before is None, changes=changes)

    applied = records.retrying(attempt)
    # It may be holding nodes back that can now start.
    worker.wants_snapshot = given.head_decides and bool(applied.changes) and not applied.created
    worker.finish(pass_in=0)
    state = records.whole_state()
    recipes, alive = Recipes(state.cluster), [node.machine for node in state.nodes.values() if node.machine]
    applied.surplus = {machine.node for machine in alive if not state.cluster.spec.defines(machine.node)}
    applied.surplus.update(surplus(state).nodes)
    applied.outdated = {machine.node for machine in alive if recipes.changes_since(machine)} - applied.surplus
    return applied


def delete_cluster(plane: Plane, name: str, force: bool, if_match: str | None = None) -> None:
    """Starts the deletion. A pass removes the cluster when its last machine is gone."""
    worker = Worker(plane, name)
    records = worker.records

    def attempt() -> None:
        state = records.whole_state()
        _check_match(state.cluster, if_match)
        busy = [node.name for node in state.nodes.values() if node.machine and node.busy]
        if busy and not force:
            raise Refused(f"Jobs are running on {fold(busy)}. Wait for them, or end them with --force.")
        revision = state.cluster.revision + 1
        records.write(
            {
                rows.CLUSTER: state.cluster.model_copy(update={"deleting": True, "revision": revision}),
                rows.LEDGER: state.ledger.model_copy(update={"revision": revision}),
            }
        )

    records.retrying(attempt)
    alive = [name for name, node in records.whole_state().nodes.items() if node.machine]
    worker.tell_in_batches(Released(nodes=alive, at=None, force=force))
    worker.finish(pass_in=0)


def rotate_key(plane: Plane, name: str, overlap: timedelta) -> Rotated:
    records, until = ClusterRecords(plane, name), plane.runtime.now() + overlap
    first = records.cluster().key_number

    def attempt() -> Rotated:
        cluster = records.cluster()
        # A write whose answer was lost reads as a conflict. A second rotation would cut the overlap short.
        if cluster.key_number > first and cluster.old_key_until == until:
            return Rotated(key_number=cluster.key_number, old_key_until=until)
        rotated = Rotated(key_number=cluster.key_number + 1, old_key_until=until)
        records.write({rows.CLUSTER: cluster.model_copy(update=dict(rotated))})
        return rotated

    return records.retrying(attempt)


def _check_seen(before: Cluster | None, caller: Caller, if_match: str | None, is_new: bool, differs: bool) -> None:
    _check_match(before, if_match)
    if is_new and before:
        raise Overtaken(f"The cluster was applied{_by_whom(before)} meanwhile, so nothing was done. Look at it first.")
    # Programs from before there were roles have the shared token, and send no condition.
    if if_match is None and differs and caller != SHARED_ADMIN and _others_work(before, caller):
        raise Unseen(f"The cluster was last applied{_by_whom(before)}. Read it, and send its ETag as If-Match.")


def _check_match(cluster: Cluster | None, if_match: str | None) -> None:
    if if_match is None:
        return
    if cluster is None:
        raise Overtaken("There is no such cluster now, so nothing was done. To create it, leave If-Match out.")
    if {"*", etag_of(cluster)}.isdisjoint(map(str.strip, if_match.split(","))):
        raise Overtaken(
            f"The cluster was changed{_by_whom(cluster)} since you read it, so nothing was done. Look again."
        )


def _by_whom(cluster: Cluster | None) -> str:
    return f" by {cluster.applied.name} at {clock(cluster.applied.at)}" if cluster and cluster.applied else ""


def _others_work(cluster: Cluster | None, caller: Caller) -> Signature | None:
    return cluster.applied if cluster and cluster.applied and cluster.applied.caller != caller.id else None


def _changes_from(before: Cluster | None, spec: ClusterSpec) -> list[Change]:
    return list(_changes("", _to_show(before.spec) if before else {}, _to_show(spec)))


def _check_change(before: Cluster, spec: ClusterSpec, ledger: Ledger) -> None:
    if before.deleting:
        raise Refused(f"Cluster {spec.name} is being deleted. Wait until it is gone.")
    if before.spec.scheduler != spec.scheduler and (ledger.held.cores or ledger.grants):
        raise Refused("The scheduler cannot change while the cluster has nodes. Give them back first.")
    for name in before.spec.pools.keys() & spec.pools.keys():
        if before.spec.pools[name].has_slots != spec.pools[name].has_slots and taken_nodes(ledger, name):
            raise Refused(f"Pool {name} cannot gain or lose `slots` while it has nodes. Give them back first.")


def _check_names_differ(plane: Plane, spec: ClusterSpec) -> None:
    """A hook gives a node to the cluster with the longest name that the node's own starts with."""
    for name in plane.store.partitions_with(rows.CLUSTER):
        is_related = name.startswith(f"{spec.name}-") or spec.name.startswith(f"{name}-")
        other = ClusterRecords(plane, name).get(rows.CLUSTER, Cluster) if is_related else None
        if other is None or not other.spec.head_decides:
            continue
        shorter, longer = sorted([spec, other.spec], key=lambda each: len(each.name))
        for pool in shorter.pools:
            if f"{shorter.name}-{pool}".startswith(f"{longer.name}-"):
                clash = f"the nodes of pool {pool} in cluster {shorter.name} would be taken for cluster {longer.name}'s"
                raise Faulty([Fault(path=("name",), message=f"{clash}. Rename the pool or a cluster")])


def _look_up_sizes(plane: Plane, spec: ClusterSpec) -> dict[str, SizeFacts]:
    catalogues: dict[tuple[str, str], dict[str, SizeFacts]] = {}
    sizes, faults = {}, []
    for name, pool in spec.pools.items():
        place = spec.placement(name)
        region = place.subscription, place.location
        if region not in catalogues:
            catalogues[region] = {size.name.lower(): size for size in plane.cloud.sizes(*region)}
        for index, size in enumerate(pool.sizes):
            if found := catalogues[region].get(size.name.lower()):
                sizes[size.name] = found
            else:
                hint = did_you_mean(size.name, (known.name for known in catalogues[region].values()))
                message = f"Azure has no size {size.name} in {place.location}.{hint}"
                faults.append(Fault(path=("pools", name, "sizes", index), message=message))
    if faults:
        raise Faulty(faults)
    return sizes


def _to_show(spec: ClusterSpec) -> dict[str, Any]:
    """The name comes first, and a changed script is shown by its digest."""
    document = spec.model_dump(mode="json", include={"name", "scheduler", "azure"}) | spec.model_dump(mode="json")
    for section in (document, *document["pools"].values()):
        for script in (*section.get("pre_install", []), *section.get("post_install", [])):
            script["content"] = f"sha256:{hashlib.sha256(script['content'].encode()).hexdigest()[:12]}"
    return document


def _changes(path: str, before: Any, after: Any) -> Iterator[Change]:
    if isinstance(before or {}, dict) and isinstance(after or {}, dict) and (before or after):
        for key in {**(before or {}), **(after or {})}:
            yield from _changes(f"{path}.{key}".lstrip("."), (before or {}).get(key), (after or {}).get(key))
    elif before != after and not (before is None and after == []):
        yield Change(path=path, before=before, after=after)
