"""What calls for an admin, and what a job can expect of each pool."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import get_args

from nodetide.core.capacity.admission import Limit, free_slots, limits_left, taken_nodes
from nodetide.core.capacity.back_off import covering, is_breaker, pool_obstacle
from nodetide.core.capacity.offerings import offerings_of
from nodetide.core.capacity.pool_size import unknown_to_slurm
from nodetide.core.reasons import clock
from nodetide.core.recovery.restore import awaits_adoption
from nodetide.core.state import State
from nodetide.model.api.status import Problem, Topic
from nodetide.model.hostlist import expand, in_order
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.names import pool_of
from nodetide.model.reasons import Kind, Reason
from nodetide.model.records.ledger import BackOff
from nodetide.model.records.summary import Summary

# A head and the timer each speak once a minute. One beat may go missing.
_HEAD_MISSED_AFTER = timedelta(seconds=150)
# Beyond the time between two scans.
_STALLED_AFTER = timedelta(minutes=4)
_SCANNED_IN_A_MINUTE, _MOST_MINUTES_BETWEEN_SCANS = 2000, 5
_SHORTFALL_SHOWN_FOR = timedelta(minutes=15)


def problems_of(state: State, summary: Summary, orphans: Sequence[str], now: datetime) -> list[Problem]:
    found = [*_of_cluster(state, summary, orphans, now), *_of_limits(state, now)]
    # A quota or a shortage that several pools share is one problem.
    pools_of = defaultdict(list)
    for pool in state.cluster.spec.pools:
        for topic, reason in _of_pool(state, pool, now):
            pools_of[topic, reason].append(pool)
    for (topic, reason), pools in pools_of.items():
        found.append(Problem(topic=topic, pool=None if pools[1:] else pools[0], reason=reason))
    for trouble in summary.troubles:
        reason = trouble.reason.model_copy(
            update={"message": f"{shortened(trouble.nodes.names)}: {trouble.reason.message}"}
        )
        found.append(Problem(topic="nodes", subject=in_order(expand(trouble.nodes.names))[0], reason=reason))
    told = {problem.reason.code for problem in found}
    for each in state.ledger.shortfalls:
        if now < each.at + _SHORTFALL_SHOWN_FOR and each.reason.code not in told:
            message = f"A request fell short at {clock(each.at)}. {each.reason.message}"
            reason = each.reason.model_copy(update={"message": message})
            found.append(Problem(topic="request", subject=each.request, reason=reason))
    return found


def notices_of(state: State) -> list[Reason]:
    conf = state.head.slurm_conf if state.head and state.cluster.spec.head_decides else None
    if conf and conf.revision < state.cluster.revision and not state.cluster.deleting:
        message = f"The head service has yet to give Slurm revision {state.cluster.revision}."
        return [Reason(code="SlurmConfUnderWay", kind="config", message=message, advice="That takes a few seconds.")]
    return conf.notices if conf else []


def scan_interval(rows: int) -> timedelta:
    return timedelta(minutes=min(max(math.ceil(rows / _SCANNED_IN_A_MINUTE), 1), _MOST_MINUTES_BETWEEN_SCANS))


def by_gravity(problems: Sequence[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: get_args(Topic).index(problem.topic))


def dead_letter_problem(count: int, whose: str) -> Problem:
    message = f"{count} message{'s' * (count != 1)} {whose} could not be handled."
    return _problem("dead-letters", "DeadLetters", "unknown", message, "`nodetide dead-letters` gives each cause.")


def orphan_problem(cluster: str, orphans: Sequence[str]) -> Problem:
    message = f"VMs with this cluster's tags have no record, and are billed: {shortened(', '.join(orphans), 300)}"
    advice = f"Adopt or delete them with `nodetide orphans {cluster}`."
    return _problem("orphans", "OrphansFound", "unknown", message, advice)


def outlook_of(state: State, summary: Summary, name: str, now: datetime) -> str:
    pool, counts = state.cluster.spec.pools[name], summary.pools.get(name, {})
    coming = sum(nodes.count for condition, nodes in counts.items() if condition in ("waiting", "booting"))
    free = free_slots(state.cluster.spec, state.ledger, name)
    unavailable = state.head.unavailable if state.head else set()
    barred = sum(
        pool_of(state.cluster.spec.name, node) == name for node in unavailable - taken_nodes(state.ledger, name)
    )
    unknown = len(unknown_to_slurm(state.cluster.spec, state.head, name) - taken_nodes(state.ledger, name))
    if state.cluster.deleting or state.ledger.pause:
        outlook = "no node starts: the cluster is " + ("being deleted" if state.cluster.deleting else "paused")
    elif state.ledger.over_budget:
        outlook = "no node starts: the cluster's budget is used up"
    elif awaits_adoption(state.ledger, now):
        outlook = "no node starts until the VMs of the restored table have been adopted"
    elif entry := pool_obstacle(state, name, now):
        outlook = f"no node starts before {clock(entry.until)}: {entry.reason.code}"
    elif free < pool.fewest_slots:
        outlook = f"at its max of {pool.max}"
    elif free <= unknown:
        outlook = f"no node starts: Slurm does not know {unknown} of its {pool.max}"
    elif free <= barred + unknown:
        outlook = "no node starts: the scheduler has the stopped ones out of service"
    elif limit := next((each for each in _limits(state) if not _slots_under(state, each, name)), None):
        outlook = f"at the cluster's {limit.on} limit"
    else:
        more = min([free - barred - unknown, *(_slots_under(state, each, name) for each in _limits(state))])
        outlook = f"can start {more} more" + " slots" * pool.has_slots
    return f"{coming} on the way; {outlook}" if coming else outlook


def _of_cluster(state: State, summary: Summary, orphans: Sequence[str], now: datetime) -> Iterator[Problem]:
    spec, head = state.cluster.spec, state.head
    if now > summary.taken_at + scan_interval(max(summary.rows, state.ledger.nodes)) + _STALLED_AFTER:
        message = (
            f"No reconcile has run since {clock(summary.taken_at)}, so the counts are old and nothing is cleaned up."
        )
        yield _problem("stalled", "PassesStopped", "timeout", message, "Check the app's log and its `work` queue.")
    if (spec.head_decides or spec.head_packs) and (head is None or now > head.heard_at + _HEAD_MISSED_AFTER):
        message = f"The head service was last heard at {clock(head.heard_at)}." if head else "No head service has run."
        advice = f"Run `nodetide head run {spec.name}` on the head node. If it does run, read its log."
        yield _problem("head-silent", "HeadSilent", "timeout", message, advice)
    if spec.head_decides and head and head.slurm_conf and head.slurm_conf.problem:
        yield Problem(topic="blocked", reason=head.slurm_conf.problem)
    if orphans:
        yield orphan_problem(spec.name, orphans)
    if state.ledger.pause:
        yield Problem(topic="paused", reason=state.ledger.pause)
    yield from (Problem(topic="overdue", reason=alarm) for alarm in summary.alarms if alarm.kind == "timeout")


def _of_limits(state: State, now: datetime) -> Iterator[Problem]:
    refused = {s.reason.code: s.reason for s in state.ledger.shortfalls if now < s.at + _SHORTFALL_SHOWN_FOR}
    # A job's whole need says more than the request for the nodes that it lacked.
    refused |= {
        unmet.reason.code: unmet.reason
        for unmet in (state.head.unmet if state.head else [])
        if unmet.reason.code in refused
    }
    for limit in _limits(state):
        is_full = not any(_slots_under(state, limit, pool) for pool in state.cluster.spec.pools)
        if is_full or limit.reason.code in refused:
            reason = limit.reason if is_full else refused[limit.reason.code]
            yield Problem(topic="cost-limit" if limit.on == "cost" else "core-limit", reason=reason)


def _of_pool(state: State, pool: str, now: datetime) -> Iterator[tuple[Topic, Reason]]:
    """A shortage stays a problem after its pause, until a machine has come of it or it is forgotten."""
    if mass_failure := state.ledger.pools[pool].outbreak if pool in state.ledger.pools else None:
        yield "outbreak", mass_failure
    own = state.ledger.of_pool(pool)
    if own.no_bulk_reason and own.no_bulk_before and now < own.no_bulk_before:
        message = f"Machines are launched singly until {clock(own.no_bulk_before)}. {own.no_bulk_reason.message}"
        yield "blocked", own.no_bulk_reason.model_copy(update={"message": message})
    by_offering = [covering(state, pool, offering) for offering in offerings_of(state.cluster, pool)]
    entries = sorted((entry for some in by_offering for entry in some), key=lambda entry: entry.failed_at)
    latest: dict[Topic, BackOff] = {}
    for entry in entries:
        if is_breaker(entry):
            latest["breaker"] = entry
        elif entry.reason.kind == "quota":
            latest["quota"] = entry
        elif entry.reason.kind == "capacity":
            if all(any(each.reason.kind in ("capacity", "quota") for each in some) for some in by_offering):
                latest["capacity"] = entry
        elif entry.reason.kind != "unhealthy" and now < entry.failed_at + _SHORTFALL_SHOWN_FOR:
            latest["blocked"] = entry
    yield from ((topic, entry.reason) for topic, entry in latest.items())


def _limits(state: State) -> Iterator[Limit]:
    return limits_left(state.cluster.spec.limits, state.ledger)


def _slots_under(state: State, limit: Limit, pool: str) -> float:
    """How many more the limit allows, on the offering that gets the most out of it."""
    uses = ((limit.use_of(offering.room), offering.slots) for offering in offerings_of(state.cluster, pool))
    return max((limit.left // use * slots if use else math.inf for use, slots in uses), default=0)


def _problem(topic: Topic, code: str, kind: Kind, message: str, advice: str) -> Problem:
    return Problem(topic=topic, reason=Reason(code=code, kind=kind, message=message, advice=advice))
