"""The metrics that Prometheus scrapes. They come from each cluster's summary, so a scrape reads no node's row."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords, UnknownCluster
from nodetide.control.jobs.queue import waiting_jobs
from nodetide.control.reports.status import status_of
from nodetide.control.reports.summary import current_summary
from nodetide.model.api.callers import Caller
from nodetide.model.api.status import Topic
from nodetide.model.records import rows
from nodetide.model.records.summary import CONDITIONS

log = logging.getLogger(__name__)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OF_A_BUDGET = ("account", "user", "per", "currency")
# Each with its labels besides `cluster`.
_METRICS: dict[str, tuple[tuple[str, ...], str]] = {
    "cluster_readable": ((), "1 if the cluster's records could be read. With 0, it has no other metric."),
    "nodes": (("pool", "state"), "Nodes in each state."),
    "pool_min": (("pool",), "The pool's min, as its schedule has it now."),
    "pool_max": (("pool",), "The pool's max."),
    "cost_per_hour": (("pool", "currency"), "What the machines that have a price cost per hour."),
    "unpriced_machines": (("pool",), "Machines that the cost leaves out."),
    "backed_off_offerings": ((), "Sizes, zones and quotas that are not tried for now."),
    "problems": (("topic",), "The problems that `nodetide status` lists."),
    "waiting_jobs": ((), "Jobs and array tasks that have not started."),
    "waiting_jobs_by_cause": (("cause",), "The same, by the code of their cause."),
    "budget_amount": (_OF_A_BUDGET, "What may be spent in the period."),
    "budget_spent": (_OF_A_BUDGET, "What has been spent in the period."),
    "last_scan_timestamp_seconds": ((), "When the nodes were last scanned."),
    "head_heard_timestamp_seconds": ((), "When the head service was last heard."),
}

_Sample = tuple[str, tuple[str, ...], float]


def metrics_text(context: Context, caller: Caller) -> bytes:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(f"nodetide_{name}", meaning, ("cluster", *labels), registry=registry)
        for name, (labels, meaning) in _METRICS.items()
    }
    clusters = [name for name in context.store.partitions_with(rows.CLUSTER) if caller.may("viewer", name)]
    found = context.runtime.each(lambda name: _samples_or_none(ClusterRecords(context, name)), clusters)
    for cluster, samples in zip(clusters, found, strict=True):
        for name, labels, value in samples:
            gauges[name].labels(cluster, *labels).set(value)
    return generate_latest(registry)


def _samples_or_none(records: ClusterRecords) -> list[_Sample]:
    """One cluster's damaged row must not blank the others."""
    try:
        return [*_samples(records), ("cluster_readable", (), 1)]
    except UnknownCluster:
        return []
    except rows.UnreadableRow as error:
        log.warning("%s", error)
        return [("cluster_readable", (), 0)]


def _samples(records: ClusterRecords) -> Iterator[_Sample]:
    summary = current_summary(records, afresh=False)
    status, currency = status_of(records, summary=summary), records.cluster().spec.currency
    for pool in status.pools:
        for state in CONDITIONS:
            yield "nodes", (pool.name, state), pool.nodes[state].count if state in pool.nodes else 0
        yield "pool_min", (pool.name,), pool.schedule.min if pool.schedule else pool.min
        yield "pool_max", (pool.name,), pool.max
        # A rate that is unknown is not zero.
        if pool.cost_per_hour.at_least is not None:
            yield "cost_per_hour", (pool.name, currency), pool.cost_per_hour.at_least
        unpriced = (each.machines for each in summary.billed if each.pool == pool.name and each.price is None)
        yield "unpriced_machines", (pool.name,), sum(unpriced)
    yield "backed_off_offerings", (), len(status.set_aside)
    # The budgets have metrics of their own.
    topics = Counter(problem.topic for problem in status.problems if not problem.budget)
    yield from (("problems", (topic,), topics[topic]) for topic in get_args(Topic))
    causes = Counter[str]()
    for jobs in waiting_jobs(records):
        causes[jobs.reason.code] += jobs.count
    yield "waiting_jobs", (), causes.total()
    yield from (("waiting_jobs_by_cause", (code,), count) for code, count in causes.items())
    for budget in status.budgets:
        labels = budget.account or "", budget.user or "", budget.per, currency
        yield from (("budget_amount", labels, budget.amount), ("budget_spent", labels, budget.spent))
    yield "last_scan_timestamp_seconds", (), summary.taken_at.timestamp()
    if status.head_heard_at:
        yield "head_heard_timestamp_seconds", (), status.head_heard_at.timestamp()
