"""Tells the webhook when a grave problem begins, and when it has ended. What it does not take is told again."""

import hashlib
import logging
from contextlib import suppress
from datetime import timedelta

from nodetide.control.cloud.groups import deleted_clusters, watch_of
from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords, UnknownCluster
from nodetide.control.ports import Conflict, Webhook, put_one
from nodetide.control.reports.status import status_of
from nodetide.control.triggers.poison_messages import letters_by_sender
from nodetide.core.jobs.budgets import budget_problems
from nodetide.core.reasons import unreadable_rows
from nodetide.core.reports.problems import dead_letter_problem, orphan_problem
from nodetide.model.api.status import Problem, Topic
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.reasons import Reason
from nodetide.model.records import rows
from nodetide.model.records.history import Incident

log = logging.getLogger(__name__)

ALERTED: tuple[Topic, ...] = (
    *("breaker", "head-silent", "capacity", "quota", "orphans", "dead-letters", "cost-limit"),
    *("stalled", "outbreak", "overdue"),
)
# A cluster at its limit is below it each time that a node goes.
_CALM = timedelta(minutes=15)


def raise_alerts(context: Context, clusters: list[str]) -> None:
    present, unread = _present(context, clusters)
    for cluster, problem in present.values():
        # An alert rule in infra/ looks for these words, and fires once for each kind in each cluster.
        kind = problem.reason.code.lower() if problem.budget else problem.topic
        log.warning("Grave problem: %s in %s. %s", kind, cluster or "no cluster", problem.reason.message)
    if context.webhook is None:
        return
    found, now = context.history.scan(rows.NO_CLUSTER, rows.INCIDENTS), context.runtime.now()
    kept = {row.key: row for row in found if row.open_if_sound(Incident)}
    # All are on record before any is told, so that a webhook which is down misses none.
    for key, (cluster, problem) in present.items():
        if key not in kept:
            incident = Incident(id=context.runtime.unique_id(), cluster=cluster, problem=problem, began_at=now)
            with suppress(Conflict):
                kept[key] = _keep(context, rows.Row(key, ""), incident)
    for key, row in kept.items():
        incident = row.open(Incident)
        if (key in present) == bool(incident.ended_at) and incident.cluster not in unread:
            incident.ended_at = None if key in present else now
            with suppress(Conflict):
                kept[key] = _keep(context, row, incident)
    try:
        for row in sorted(kept.values(), key=lambda row: row.open(Incident).began_at):
            with suppress(Conflict):
                _tell(context, context.webhook, row)
    except OperationFailed as error:
        log.error("An alert was not delivered, and is tried again in a minute. %s", error)


def send_test_alert(context: Context) -> None:
    if context.webhook is None:
        raise BadInput("No webhook is set. Set one with `nodetide deploy --webhook FILE`.")
    reason = Reason(code="TestAlert", kind="unknown", message="Alerts arrive here.", advice="Nothing is needed.")
    problem = Problem(topic="request", reason=reason)
    incident = Incident(id=context.runtime.unique_id(), cluster=None, problem=problem, began_at=context.runtime.now())
    context.webhook.tell(incident)


def _tell(context: Context, webhook: Webhook, row: rows.Row) -> None:
    incident = row.open(Incident)
    if not incident.is_told:
        webhook.tell(incident.model_copy(update={"ended_at": None}))
        incident.is_told = True
        row = _keep(context, row, incident)
    calm = _CALM if incident.problem.topic == "cost-limit" and not incident.problem.budget else timedelta()
    if incident.ended_at and context.runtime.now() >= incident.ended_at + calm:
        webhook.tell(incident)
        context.history.commit(rows.NO_CLUSTER, [], [row])


def _present(context: Context, clusters: list[str]) -> tuple[dict[str, tuple[str | None, Problem]], set[str]]:
    """The problems by their incidents' keys, and the clusters of which nothing can be said now."""
    found, unread = list[tuple[str | None, Problem]](), set()
    for name in clusters:
        try:
            status = status_of(ClusterRecords(context, name))
        except UnknownCluster:
            continue
        except rows.UnreadableRow as error:
            found.append((name, Problem(topic="stalled", reason=unreadable_rows([str(error)], ()))))
            continue
        except Exception:
            log.exception("The problems of %s could not be read.", name)
            unread.add(name)
            continue
        # A head that is yet to be set up has not fallen silent.
        skipped = "head-silent" if status.head_heard_at is None else None
        found += [(name, each) for each in status.problems if each.topic in ALERTED and each.topic != skipped]
        # That a budget is nearly used up has not ended when it is used up.
        found += [(name, each) for budget in status.budgets for each in budget_problems(budget)[:-1]]
    for name in deleted_clusters(context, clusters):
        if orphans := watch_of(context, name).orphans:
            found.append((name, orphan_problem(name, orphans)))
    if unknown := sum(count for sender, count in letters_by_sender(context).items() if sender not in clusters):
        found.append((None, dead_letter_problem(unknown, "of no known cluster")))
    return {_key(cluster, problem): (cluster, problem) for cluster, problem in found}, unread


def _key(cluster: str | None, problem: Problem) -> str:
    # Alarms share a topic, and one must not hide the next.
    which = problem.reason.code if problem.topic == "overdue" else problem.pool
    if problem.budget:
        which = f"{problem.budget}/{problem.reason.code}"
    return rows.INCIDENTS + hashlib.sha256(f"{cluster}/{problem.topic}/{which}".encode()).hexdigest()[:16]


def _keep(context: Context, row: rows.Row, incident: Incident) -> rows.Row:
    return put_one(context.history, rows.NO_CLUSTER, row, incident)
