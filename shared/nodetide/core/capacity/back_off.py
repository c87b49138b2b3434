"""Offerings that have failed: what each error rules out, for how long, and who may probe them afterwards."""

from datetime import datetime, timedelta

from nodetide.core.azure.errors import Reach, cores_left, reach_of
from nodetide.core.capacity import quotas
from nodetide.core.capacity.offerings import facts_of, is_large_enough, offerings_of, region_of
from nodetide.core.facts import QuotasRead
from nodetide.core.state import Draft, State
from nodetide.model.reasons import Reason
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.ledger import BackOff, Offering, Scope
from nodetide.model.records.nodes import Machine

# An admin mends rights or a subnet in Azure, where we do not see it, and then tries again.
_LONGEST_PAUSE_FOR_SETTINGS = timedelta(minutes=1)
# A probe that hangs must not keep every other node waiting.
_PROBE_PATIENCE = timedelta(minutes=2)
_FORGET_AFTER = timedelta(hours=1)
# A pause or a limit has no end. A head's hold has one, and each reply renews it.
LONGEST_HOLD = timedelta(minutes=5)


def is_breaker(entry: BackOff) -> bool:
    return entry.reason.kind == "boot"


def covering(view: Draft | State, pool: str, offering: Offering) -> list[BackOff]:
    return [entry for entry in view.ledger.set_aside if _covers(view.cluster, entry.scope, pool, offering)]


def obstacle(view: Draft | State, pool: str, offering: Offering, now: datetime, since: datetime) -> BackOff | None:
    """What rules the offering out, for a node that has been trying `since` then."""
    if reason := view.ledger.why_none_starts:
        return BackOff(scope=Scope(), reason=reason, failed_at=now, until=now + LONGEST_HOLD)
    found = [entry for entry in covering(view, pool, offering) if now < entry.until or entry.failed_at >= since]
    return max(found, key=lambda entry: entry.until, default=None)


def pool_obstacle(state: State, pool: str, now: datetime) -> BackOff | None:
    """If every offering of the pool is backed off, the one that comes back first."""
    offerings = [o for o in offerings_of(state.cluster, pool) if is_large_enough(state.cluster, state.head, pool, o)]
    found = [obstacle(state, pool, offering, now, since=now) for offering in offerings]
    return min(filter(None, found), key=lambda entry: entry.until, default=None) if all(found) else None


def back_off(draft: Draft, machine: Machine, reason: Reason) -> bool:
    """Returns whether the error rules anything out."""
    reach = reach_of(reason)
    if reach is None or machine.pool not in draft.spec.pools:
        return False
    quotas.note_refusal(draft, machine, reason)
    # One capacity reservation is full, and the pool may have others.
    is_reserved = draft.spec.reservation_group_of(machine.pool) and reach != "pool"
    scope = _scope(draft.cluster, machine, "offering" if is_reserved else reach, reason)
    if reason.kind == "capacity" and _is_pinned(draft.cluster, machine.pool):
        scope = scope.model_copy(update={"pool": machine.pool})
    pause = draft.spec.capacity_timeout_of(machine.pool)
    if reason.kind not in ("capacity", "quota"):
        pause = min(pause, _LONGEST_PAUSE_FOR_SETTINGS)
    others = [entry for entry in draft.ledger.set_aside if entry.scope != scope or is_breaker(entry)]
    draft.ledger.set_aside = [
        *others,
        BackOff(scope=scope, reason=reason, failed_at=draft.now, until=draft.now + pause),
    ]
    return True


def awaits_probe(draft: Draft, pool: str, offering: Offering) -> bool:
    return any(entry.probe_until and draft.now < entry.probe_until for entry in covering(draft, pool, offering))


def send_as_probe(draft: Draft, machine: Machine) -> None:
    for entry in covering(draft, machine.pool, machine.offering):
        entry.probe = machine.vm
        entry.probe_until = machine.boot_deadline if is_breaker(entry) else draft.now + _PROBE_PATIENCE


def prolong_probe(draft: Draft, machine: Machine) -> None:
    """An outage or a backlog can keep a machine starting past its first deadline. It is still the one probe."""
    for entry in filter(is_breaker, draft.ledger.set_aside):
        if entry.probe == machine.vm and machine.is_starting and entry.probe_until and draft.now >= entry.probe_until:
            entry.probe_until = max(machine.boot_deadline, draft.now + _PROBE_PATIENCE)


def end_probe(draft: Draft, machine: Machine) -> None:
    for entry in draft.ledger.set_aside:
        if entry.probe == machine.vm:
            entry.probe = entry.probe_until = None


def note_provisioned(draft: Draft, machine: Machine) -> None:
    """A machine that was planned before the pause ended proves nothing about now."""
    for entry in covering(draft, machine.pool, machine.offering):
        if machine.planned_at >= entry.until and not is_breaker(entry):
            draft.ledger.set_aside.remove(entry)


def note_gone(draft: Draft, machine: Machine) -> None:
    """What a deleted VM frees of a quota can be used at once. One that failed for want of it held none."""
    held_any = quotas.was_created(machine) and not (machine.reason and machine.reason.kind == "quota")
    if not (held_any and machine.pool in draft.spec.pools):
        return
    if draft.spec.reservation_group_of(machine.pool):
        # It has left a place in its reservation, unless it never had one.
        own = (e for e in covering(draft, machine.pool, machine.offering) if e.reason.kind in ("quota", "capacity"))
        _end(draft, [] if machine.reason and machine.reason.kind == "capacity" else list(own))
    else:
        region, names = region_of(draft.cluster, machine.pool), quotas.names_for(draft.cluster, machine.offering)
        _end(draft, [e for e in draft.ledger.set_aside if e.scope.region == region and _quota_of(e) in names])


def on_quotas_read(draft: Draft, fact: QuotasRead) -> None:
    for name in quotas.names_in_use(draft.cluster, fact.region):
        if usage := fact.usages.get(name.lower()):
            quotas.note_usage(draft, fact.region, name, usage.limit, usage.used)
            refusals = [e for e in draft.ledger.set_aside if (e.scope.region, _quota_of(e)) == (fact.region, name)]
            _end(draft, [entry for entry in refusals if _has_more_now(entry, usage.limit - usage.used, fact.asked_at)])


def is_stale(entry: BackOff, now: datetime) -> bool:
    return not is_breaker(entry) and now > entry.until + _FORGET_AFTER


def _quota_of(entry: BackOff) -> str | None:
    return quotas.refused_quota(entry.reason, entry.scope.family)


def _has_more_now(entry: BackOff, left: int, asked_at: datetime) -> bool:
    left_then = cores_left(entry.reason)
    return left_then is not None and left > left_then and asked_at > entry.failed_at


def _end(draft: Draft, entries: list[BackOff]) -> None:
    if entries:
        draft.ledger.set_aside = [entry for entry in draft.ledger.set_aside if entry not in entries]
        draft.tell_head()


def _scope(cluster: Cluster, machine: Machine, reach: Reach, reason: Reason) -> Scope:
    offering, region = machine.offering, region_of(cluster, machine.pool)
    facts, left = facts_of(cluster, offering.size), cores_left(reason)
    # A smaller size may still fit into a quota.
    cores = offering.room.cores
    match reach:
        case "size+zone":
            return Scope(region=region, size=offering.size, zone=offering.zone)
        case "size+zone+priority":
            return Scope(region=region, size=offering.size, zone=offering.zone, priority=offering.priority)
        case "size":
            return Scope(region=region, size=offering.size)
        case "size+priority":
            return Scope(region=region, size=offering.size, priority=offering.priority)
        case "family" if facts and facts.family:
            fitting = min(cores if left is None else left, cores - 1)
            return Scope(region=region, family=facts.family, priority=offering.priority, above_cores=fitting)
        case "all regular" | "all spot" if reach == f"all {offering.priority}":
            return Scope(region=region, priority=offering.priority, above_cores=min(left or 0, cores - 1))
        case "pool":
            return Scope(pool=machine.pool)
    return Scope(pool=machine.pool, size=offering.size, zone=offering.zone, priority=offering.priority)


def _covers(cluster: Cluster, scope: Scope, pool: str, offering: Offering) -> bool:
    if pool not in cluster.spec.pools or offering.room.cores <= scope.above_cores:
        return False
    if scope.pool is None and cluster.spec.reservation_group_of(pool):
        # Its capacity and quota are set apart from what other pools have run out of.
        return False
    facts = facts_of(cluster, offering.size) if scope.family else None
    return (
        scope.pool in (None, pool)
        and scope.size in (None, offering.size)
        and scope.zone in (None, offering.zone)
        and scope.priority in (None, offering.priority)
        and scope.family in (None, facts and facts.family)
        and scope.region in (None, region_of(cluster, pool))
    )


def _is_pinned(cluster: Cluster, pool: str) -> bool:
    """Its VMs must fit on one set of racks. That these are full says nothing about the rest of the region."""
    return cluster.spec.pools[pool].infiniband or bool(cluster.spec.setup_of(pool).proximity_group)
