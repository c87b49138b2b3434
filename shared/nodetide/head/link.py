"""A head node's way to the function app: signs and sends events, and receives replies."""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from nodetide.adapters.transports import open_queues
from nodetide.control.ports import Queues
from nodetide.head.head_api import HeadApi
from nodetide.head.home import head_folder, write_atomically
from nodetide.head.outbox import Outbox
from nodetide.head.profile import profile_path, read_profile
from nodetide.head.splitting import by_job, parts_of
from nodetide.model.api.layout import Layout
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.messages import events, signing
from nodetide.model.messages.replies import Reply
from nodetide.model.names import reply_queue

log = logging.getLogger(__name__)

ECHO_FILE = "echo"

_REPLIES_AT_ONCE = 32


class Link(HeadApi):
    """After a failure, `reset` it: it then reads the profile again, which may name other ports."""

    def send(self, event: events.Event) -> None:
        key = self.identity().key
        for part in parts_of(event):
            message = signing.sign(events.event_bytes(part), "event", self._cluster, key, sent=round(time.time(), 3))
            self._queues.send(part.queue, message)

    def ship(self, outbox: Outbox) -> None:
        """Empty the outbox, oldest first. A crash between sending and removing only sends an event twice."""
        for entry in outbox.waiting():
            # Another shipper may be ahead of us.
            with suppress(FileNotFoundError):
                try:
                    document = events.read_json(entry.read_bytes())
                    event = events.parse_event(document, self._cluster)
                    events.check_time(event.time, datetime.now(UTC))
                    for part in by_job(event, document.get("jobs", [])):
                        self.send(part)
                except BadInput as error:
                    log.error("Cannot send %s: %s", outbox.set_aside(entry), error)
                else:
                    entry.unlink()
                    log.info("Sent %s %s", event.type, event.id)

    def replies(self) -> list[Reply]:
        """Each is settled at once. If it is then lost, the next snapshot brings it again."""
        found = []
        for delivery in self._queues.receive(reply_queue(self._cluster), _REPLIES_AT_ONCE):
            identity = self.identity()
            try:
                # During a rotation, each reply comes once for each key.
                if signing.note_on(delivery.body, "key_number") in (None, identity.key_number):
                    found.append(Reply.model_validate_json(signing.verify(delivery.body, "reply", identity.key)))
            except ValueError as error:
                log.warning("Dropped a reply: %s", str(error).splitlines()[0])
            delivery.complete()
        # `doctor` waits for an echo, and the service may be the one to get it.
        for echo in filter(None, (reply.echo for reply in found)):
            write_atomically(head_folder(self._cluster) / ECHO_FILE, echo)
        return found

    def layout(self) -> Layout:
        return self._call(Layout, "GET", "layout")

    def reset(self) -> None:
        if "_queues" in vars(self):
            vars(self).pop("_queues").close()

    @cached_property
    def _queues(self) -> Queues:
        profile = read_profile()
        try:
            return open_queues(profile.transport, profile.queues)
        except ValueError:
            raise OperationFailed(f"The queues' connection string in {profile_path()} is malformed.") from None


def post_event(event: events.Event) -> str | None:
    """Send it now, or keep it for later and say why."""
    link = Link(event.cluster)
    try:
        link.send(event)
    except OperationFailed as trouble:
        if not profile_path().exists():
            raise
        outbox = Outbox(event.cluster)
        outbox.keep(events.event_bytes(event).decode())
        outbox.see_it_shipped()
        return str(trouble)
    finally:
        link.reset()
    return None
