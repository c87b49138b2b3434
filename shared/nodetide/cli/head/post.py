"""`post`."""

from pathlib import Path
from typing import Annotated

import typer

from nodetide.cli.files import read_limited
from nodetide.cli.output import AsJson, ClusterName, note, print_json, say
from nodetide.head.outbox import Outbox
from nodetide.head.posting import forget_if_unused, post_event
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.messages import events
from nodetide.model.messages.signing import MAX_PAYLOAD_BYTES


def post(
    cluster: ClusterName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One event as JSON, or - for standard input.")],
    as_json: AsJson = False,
) -> None:
    """Sign one event and put it on its queue. If the queue is away, it is delivered later."""
    outbox = Outbox(cluster)
    try:
        event = _read_event(file, outbox)
        trouble = post_event(outbox, event)
    except (BadInput, OperationFailed):
        forget_if_unused(outbox)
        raise
    if trouble:
        note(f"{trouble}\nThe event is kept in the outbox, and will be delivered later.")
    if as_json:
        print_json({"id": event.id, "type": event.type, "delivered": trouble is None})
    else:
        say(event.id)


def _read_event(file: Path, outbox: Outbox) -> events.Event:
    content, now = read_limited(file, MAX_PAYLOAD_BYTES), outbox.stamp()
    try:
        if len(content) > MAX_PAYLOAD_BYTES:
            raise BadInput(f"The event is too large: over {MAX_PAYLOAD_BYTES // 1024} KiB.")
        event = events.complete_event(events.read_json(content), outbox.cluster, now)
        events.check_time(event.time, now)
    except BadInput as error:
        raise BadInput(f"{'Standard input' if str(file) == '-' else file}: {error}") from None
    return event
