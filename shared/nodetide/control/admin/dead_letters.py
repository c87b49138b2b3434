"""An admin lists dead letters, sends them again, or throws them away."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from nodetide.control.context import Context
from nodetide.control.ports import Conflict
from nodetide.control.triggers.events import open_event
from nodetide.control.triggers.retries import NeverSucceeds
from nodetide.model.api.views import Settled
from nodetide.model.errors import NotFound
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.messages.retried import as_retry
from nodetide.model.messages.work import WorkMessage
from nodetide.model.names import WORK_QUEUE
from nodetide.model.records import rows
from nodetide.model.records.history import DeadLetter


def replay(context: Context, ids: Sequence[str]) -> Settled:
    """One that would only be refused again stays where it is."""
    done, refused = [], {}
    for row in sorted(_rows_of(context, ids), key=lambda row: row.open(DeadLetter).time):
        letter = row.open(DeadLetter)
        try:
            _check(context, letter)
        except (NeverSucceeds, rows.UnreadableRow) as error:
            refused[letter.id] = str(error)
            continue
        context.queues.send(letter.queue, as_retry(letter.body, letter.queued_at))
        # One that protects busy nodes stays until it has been handled.
        if not letter.busy:
            _remove(context, row)
        done.append(letter.id)
    return Settled(done=done, refused=refused)


def discard(context: Context, ids: Sequence[str]) -> Settled:
    for row in _rows_of(context, ids):
        _remove(context, row)
    return Settled(done=sorted(set(ids)), refused={})


def dead_letters(context: Context) -> list[DeadLetter]:
    found = rows.sound_records(context.history.scan(rows.NO_CLUSTER, rows.DEAD_LETTERS), DeadLetter)
    return sorted(found, key=lambda letter: letter.time)


def _rows_of(context: Context, ids: Sequence[str]) -> list[rows.Row]:
    kept = {
        row.key.removeprefix(rows.DEAD_LETTERS): row for row in context.history.scan(rows.NO_CLUSTER, rows.DEAD_LETTERS)
    }
    if unknown := sorted(set(ids) - kept.keys()):
        raise NotFound(
            f"{shortened(', '.join(unknown))}: no such dead letter, so nothing was done. See `nodetide dead-letters`."
        )
    return [kept[letter_id] for letter_id in sorted(set(ids))]


def _check(context: Context, letter: DeadLetter) -> None:
    if letter.queue != WORK_QUEUE:
        open_event(context, letter.queue, letter.body.encode())
        return
    try:
        WorkMessage.model_validate_json(letter.body)
    except ValidationError:
        raise NeverSucceeds(letter.cause) from None


def _remove(context: Context, row: rows.Row) -> None:
    # If the row has changed, the message has failed again already.
    with suppress(Conflict):
        context.history.commit(rows.NO_CLUSTER, [], [row])
