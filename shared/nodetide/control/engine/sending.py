"""The messages that an invocation sends: replies to the head node, and the next reconcile to itself."""

from contextlib import suppress
from datetime import timedelta

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.model.errors import OperationFailed
from nodetide.model.messages.replies import Reply
from nodetide.model.messages.signing import MAX_PAYLOAD_BYTES, sign
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE, reply_queue
from nodetide.model.records import rows
from nodetide.model.records.cluster import NextReconcile

# A head that was away has no use for old replies: its next snapshot gets new ones.
_REPLY_LIFETIME = 600


def send_reply(records: ClusterRecords, reply: Reply) -> None:
    payload = reply.model_dump_json(exclude_defaults=True).encode()
    if len(payload) > MAX_PAYLOAD_BYTES:
        for part in reply.halves():
            send_reply(records, part)
        return
    # While two keys count, the head may have either.
    for number, key in records.context.head_keys(records.cluster()).items():
        message = sign(payload, "reply", records.name, key, key_number=number)
        records.context.queues.send(reply_queue(records.name), message, lifetime=_REPLY_LIFETIME)


def schedule_reconcile(records: ClusterRecords, delay: int) -> None:
    """Each reconcile arranges the next. Only whoever writes its time sends it, or such chains would multiply."""
    now, own = records.context.runtime.now, records.context.runtime.unique_id()

    def claim() -> bool:
        coming, due_at = records.get(rows.NEXT_RECONCILE, NextReconcile), now() + timedelta(seconds=delay)
        if coming and now() < coming.due_at <= due_at:
            # A write whose answer was lost conflicts with itself.
            return coming.id == own
        records.write({rows.NEXT_RECONCILE: NextReconcile(due_at=due_at, id=own)})
        return True

    # After a crash between the two, the timer's reconcile takes its place.
    if records.retrying(claim):
        try:
            records.context.queues.send(WORK_QUEUE, WorkMessage(cluster=records.name).model_dump_json(), delay=delay)
        except OperationFailed:
            with suppress(Conflict, OperationFailed):
                records.write({}, [rows.NEXT_RECONCILE])
            raise
