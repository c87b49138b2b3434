"""Dead letters: messages that were refused or kept failing, each with its cause."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError

from nodetide.control.context import Context
from nodetide.control.ports import Conflict, put_one
from nodetide.model.errors import BadInput
from nodetide.model.messages.events import busy_nodes_of
from nodetide.model.messages.retried import Received
from nodetide.model.messages.signing import MAX_MESSAGE_BYTES, claimed_cluster, unverified_payload
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import is_name
from nodetide.model.reasons import without_secrets
from nodetide.model.records import rows
from nodetide.model.records.history import DeadLetter

log = logging.getLogger(__name__)

_MAX_CAUSE_LENGTH = 1000
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def keep_dead_letter(
    context: Context,
    queue: str,
    message: Received,
    cause: str,
    retry_at: datetime | None = None,
    busy: Collection[str] = (),
) -> None:
    key, cluster = _key_of(queue, message.body), sender_of(message.body)
    letter = DeadLetter(
        id=key.removeprefix(rows.DEAD_LETTERS),
        time=context.runtime.now(),
        queue=queue,
        cluster=cluster,
        cause=_UNPRINTABLE.sub(" ", without_secrets(cause)[:_MAX_CAUSE_LENGTH]),
        size=len(message.body),
        body=message.body[:MAX_MESSAGE_BYTES].decode(errors="replace"),
        queued_at=message.queued_at,
        retry_at=retry_at,
        busy=set(busy),
    )
    log.warning("Dead-lettered message %s on %s: %s", letter.id, queue, letter.cause, extra={"cluster": cluster})
    # Written over an earlier one, so that a replay which is still under way cannot remove it.
    for _ in range(2):
        row = context.history.read(rows.NO_CLUSTER, [key]).get(key)
        earlier = row.open_if_sound(DeadLetter) if row else None
        if earlier and earlier.retry_at and retry_at:
            letter.time, letter.retry_at = earlier.time, max(earlier.retry_at, retry_at)
        with suppress(Conflict):
            put_one(context.history, rows.NO_CLUSTER, row or rows.Row(key, ""), letter)
            return


def forget_dead_letter(context: Context, queue: str, body: bytes) -> None:
    """Its message has been handled after all."""
    if row := context.history.read(rows.NO_CLUSTER, [key := _key_of(queue, body)]).get(key):
        with suppress(Conflict):
            context.history.commit(rows.NO_CLUSTER, [], [row])


def sender_of(message: bytes) -> str | None:
    with suppress(BadInput):
        return claimed_cluster(message)
    with suppress(ValidationError):
        return name if is_name(name := WorkMessage.model_validate_json(message).cluster) else None
    return None


def busy_nodes_in(message: bytes) -> set[str]:
    with suppress(ValueError):
        return busy_nodes_of(unverified_payload(message))
    return set()


def letters_by_sender(context: Context) -> Counter[str | None]:
    return Counter(_senders(context).values())


def letters_of(context: Context, cluster: str) -> list[DeadLetter]:
    keys = [key for key, sender in _senders(context).items() if sender == cluster]
    return rows.sound_records(context.history.read(rows.NO_CLUSTER, keys).values(), DeadLetter) if keys else []


def _senders(context: Context) -> dict[str, str | None]:
    """By each letter's key. That follows from its content, so each is read only once."""
    keys = context.history.keys(rows.NO_CLUSTER, rows.DEAD_LETTERS)
    if unread := [key for key in keys if key not in context.senders]:
        found = rows.sound_records(context.history.read(rows.NO_CLUSTER, unread).values(), DeadLetter)
        context.senders.update((rows.DEAD_LETTERS + letter.id, letter.cluster) for letter in found)
    return {key: context.senders[key] for key in keys if key in context.senders}


def _key_of(queue: str, body: bytes) -> str:
    """From the content, so that a redelivery is kept once."""
    return rows.DEAD_LETTERS + hashlib.sha256(queue.encode() + body).hexdigest()[:16]
