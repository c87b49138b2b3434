"""The two timers. They finish whatever a lost message or a crash left undone."""

import logging

from nodetide.control.cloud.groups import deleted_clusters
from nodetide.control.cloud.watch import pages_for_each
from nodetide.control.context import Context
from nodetide.control.engine.executor import Executor
from nodetide.control.reports.alerts import raise_alerts
from nodetide.control.reports.pruning import prune_history
from nodetide.control.triggers.retries import collect_given_up, retry_dead_letters
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE
from nodetide.model.records import rows

log = logging.getLogger(__name__)


def reconcile_clusters(context: Context) -> None:
    """One message each, so that a slow or broken cluster holds up no other."""
    clusters = context.store.partitions_with(rows.CLUSTER)
    for name in clusters:
        message = WorkMessage(cluster=name, reconcile=True, watch_next=pages_for_each(len(clusters)))
        context.queues.send(WORK_QUEUE, message.model_dump_json())
    for name in deleted_clusters(context, clusters):
        context.queues.send(WORK_QUEUE, WorkMessage(cluster=name, reconcile=True).model_dump_json())


def reap_requests(context: Context) -> None:
    """Needs no queue to end a request, so it works when the work queue does not."""
    clusters = context.store.partitions_with(rows.CLUSTER)
    for name in clusters:
        try:
            _reap(Executor(context, name))
        except Exception:
            log.exception("Reaping %s failed. Going on with the other clusters.", name)
    try:
        # First, so that a message which the next steps deliver raises no alert.
        raise_alerts(context, clusters)
    finally:
        collect_given_up(context)
        retry_dead_letters(context)
    prune_history(context)


def _reap(executor: Executor) -> None:
    now = executor.context.runtime.now()
    for request in executor.records.running_requests():
        if now >= request.deadline:
            executor.advance(request.key)
    if executor.has_changed_rows:
        executor.finish()
