"""Messages that were refused or kept failing, each with its cause."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nodetide.control.context import Context
from nodetide.control.ports import Conflict, QueueUnreachable
from nodetide.model import names
from nodetide.model.errors import BadInput
from nodetide.model.messages.signing import MAX_MESSAGE_BYTES, claimed_cluster
from nodetide.model.reasons import without_secrets
from nodetide.model.records import rows
from nodetide.model.records.history import DeadLetter

log = logging.getLogger(__name__)

# `maxDequeueCount` in host.json. A Service Bus queue must allow at least as many.
LAST_DELIVERY = 5

_MAX_CAUSE_LENGTH = 1000
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_COLLECTED_AT_ONCE = 32
_NO_CAUSE = "No delivery of it ended well: the function died, ran out of time, or could not reach its tables."


def keep_dead_letter(context: Context, queue: str, message: bytes, cluster: str | None, cause: str) -> None:
    letter = DeadLetter(
        # From the content, so that a redelivery is kept once.
        id=hashlib.sha256(queue.encode() + message).hexdigest()[:16],
        time=context.runtime.now(),
        queue=queue,
        cluster=cluster,
        cause=_UNPRINTABLE.sub(" ", without_secrets(cause)[:_MAX_CAUSE_LENGTH]),
        size=len(message),
        body=message[:MAX_MESSAGE_BYTES].decode(errors="replace"),
    )
    log.warning("Dead-lettered message %s on %s: %s", letter.id, queue, letter.cause, extra={"cluster": cluster})
    key = rows.DEAD_LETTERS + letter.id
    # Written over an earlier one, so that a replay which is still under way cannot remove it.
    for _ in range(2):
        earlier = context.history.read(rows.NO_CLUSTER, [key]).get(key)
        with suppress(Conflict):
            context.history.commit(
                rows.NO_CLUSTER, [rows.Row(key, letter.model_dump_json(), etag=earlier.etag if earlier else None)]
            )
            return


@contextmanager
def kept_if_poison(context: Context, queue: str, message: bytes, cluster: str | None, delivery: int) -> Iterator[None]:
    """The transport would dead-letter the message too, but without the cause."""
    try:
        yield
    except Exception as error:
        if delivery < LAST_DELIVERY:
            raise
        log.exception("A message on %s failed on its last delivery.", queue)
        cause = f"It failed {delivery} times. Last: {type(error).__name__}: {error}"
        keep_dead_letter(context, queue, message, cluster, cause)


def collect_given_up(context: Context) -> None:
    """Moves messages from the transport's own poison or dead-letter queues to our list."""

    def collect(queue: str) -> None:
        try:
            while deliveries := context.queues.receive_given_up(queue, _COLLECTED_AT_ONCE):
                for delivery in deliveries:
                    cause = f"{_NO_CAUSE} {delivery.given_up_for or ''}".strip()
                    keep_dead_letter(context, queue, delivery.body, sender_of(delivery.body), cause)
                    delivery.complete()
        except QueueUnreachable as error:
            log.warning("%s", error)

    context.runtime.each(collect, (*names.EVENT_QUEUES, names.WORK_QUEUE))


def sender_of(message: bytes) -> str | None:
    with suppress(BadInput):
        return claimed_cluster(message)
    return None


def letters_by_sender(context: Context) -> Counter[str | None]:
    """A letter's key follows from its content, so each is read only once."""
    keys = context.history.keys(rows.NO_CLUSTER, rows.DEAD_LETTERS)
    if unread := [key for key in keys if key not in context.senders]:
        found = context.history.read(rows.NO_CLUSTER, unread)
        context.senders.update((key, row.open(DeadLetter).cluster) for key, row in found.items())
    return Counter(context.senders[key] for key in keys if key in context.senders)
