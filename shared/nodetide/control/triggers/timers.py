"""The two timers. They finish whatever a lost message or a crash left undone."""

import logging

from nodetide.control.api.idempotency import remove_old_receipts
from nodetide.control.cloud.watch import pages_for_each
from nodetide.control.context import Plane
from nodetide.control.engine.executor import Worker
from nodetide.control.engine.retention import remove_expired
from nodetide.control.reports.alerts import raise_alerts
from nodetide.control.triggers.poison_messages import collect_given_up
from nodetide.model.messages.work import PassMessage
from nodetide.model.names import WORK_QUEUE
from nodetide.model.records import rows

log = logging.getLogger(__name__)


def reconcile_clusters(plane: Plane) -> None:
    """One message each, so that a slow or broken cluster holds up no other."""
    clusters = plane.store.partitions_with(rows.CLUSTER)
    for name in clusters:
        message = PassMessage(cluster=name, reconcile=True, watch_next=pages_for_each(len(clusters)))
        plane.queues.send(WORK_QUEUE, message.model_dump_json())


def reap_requests(plane: Plane) -> None:
    """Needs no queue to end a request, so it works when the work queue does not."""
    clusters = plane.store.partitions_with(rows.CLUSTER)
    for name in clusters:
        try:
            _reap(Worker(plane, name))
        except Exception:
            log.exception("Reaping %s failed. Going on with the other clusters.", name)
    collect_given_up(plane)
    raise_alerts(plane, clusters)
    if plane.runtime.now().minute == 0:
        remove_old_receipts(plane)


def _reap(worker: Worker) -> None:
    now = worker.plane.runtime.now()
    for request in worker.records.running_requests():
        if now >= request.deadline:
            worker.advance(request.key)
    if worker.has_changed_rows:
        worker.finish()
    # This reads a week of requests, so it runs once an hour.
    if now.minute == 0:
        remove_expired(worker.records, now)
