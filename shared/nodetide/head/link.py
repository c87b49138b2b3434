"""A head node's way to the function app: signs and sends events, and receives replies."""

import json
import logging
import socket
import stat
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from pydantic import TypeAdapter

from nodetide.adapters.transports import open_queues
from nodetide.control.ports import Queues
from nodetide.head.head_api import HeadApi
from nodetide.head.home import head_folder, write_atomically
from nodetide.head.outbox import Outbox
from nodetide.head.profile import profile_path, read_profile
from nodetide.head.queue_polls import want_poll
from nodetide.head.splitting import by_job, parts_of
from nodetide.model.api.jobs import BudgetNews, JobNews
from nodetide.model.api.layout import Layout
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.hostlist import fold
from nodetide.model.messages import events, signing
from nodetide.model.messages.replies import Reply
from nodetide.model.names import NODE_HEALTH_QUEUE, reply_queue
from nodetide.model.patience import in_background

log = logging.getLogger(__name__)

ECHO_FILE = "echo"

_REPLIES_AT_ONCE = 32
# In seconds. Two functions that begin the same request at once spoil each other's commits.
_API_LEAD = 0.25
# Longer than from one of the service's snapshots to the next.
_QUEUE_TRUSTED_FOR = 90
# In characters. That leaves room for the rest of a message.
_LONGEST_LIST = 40_000
_HOST_LISTS = TypeAdapter(list[str])


class Link(HeadApi):
    """After a failure, `reset` it: it then reads the profile again, which may name other ports."""

    # For any link of this process, so the service's snapshots count. None after a failure.
    _queue_worked_at: ClassVar[float | None] = None

    def send(self, event: events.Event) -> None:
        for part in parts_of(event):
            self._send(part.queue, events.event_bytes(part))

    def ship(self, outbox: Outbox, withheld: Callable[[set[str]], set[str]] = lambda _: set()) -> None:
        """
        Empty the outbox, oldest first. A crash between sending and removing only sends an event twice.

        `withheld` says which of a scale-up's nodes are to get no VM.
        """
        for entry in (entries := outbox.waiting()):
            # Another shipper may be ahead of us.
            with suppress(FileNotFoundError):
                try:
                    parts = _events_in(entry, self._cluster)
                except BadInput as error:
                    self._refuse(outbox, entry, str(error))
                    continue
                first, parts = parts[0], _without(parts, withheld)
                # So that no other event waits for the API.
                if entry == entries[-1]:
                    self._call_ahead([part for part in parts if isinstance(part, events.ScaleUpEvent)])
                for part in parts:
                    self.send(part)
                entry.unlink()
                log.info("%s %s %s", "Sent" if parts else "Withheld", first.type, first.id)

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

    def report_jobs(self, news: JobNews) -> BudgetNews:
        return self._call(BudgetNews, "POST", "jobs", json=news.model_dump(mode="json"))

    def reset(self) -> None:
        if "_queues" in vars(self):
            vars(self).pop("_queues").close()

    def _call_ahead(self, scale_ups: list[events.ScaleUpEvent]) -> None:
        """The API needs no poll to notice them. Its answer does not matter, since the queue gets them too."""
        worked_at = Link._queue_worked_at
        # Without the queue, this machine could neither protect the VMs nor release them.
        if scale_ups and worked_at is not None and time.monotonic() < worked_at + _QUEUE_TRUSTED_FOR:
            wait([in_background(partial(HeadApi(self._cluster).scale_up, scale_ups))], _API_LEAD)

    def _send(self, queue: str, payload: bytes) -> None:
        key, sent = self.identity().key, round(time.time(), 3)
        Link._queue_worked_at = None
        self._queues.send(queue, signing.sign(payload, "event", self._cluster, key, sent=sent))
        Link._queue_worked_at = time.monotonic()
        want_poll(self._cluster)

    def _refuse(self, outbox: Outbox, entry: Path, why: str) -> None:
        """The function app is told first, so that `status` shows it, and the nodes that it calls busy stay."""
        cause = f"{outbox.refused / entry.name} on {socket.gethostname()}: {why[:500]}"
        notice: dict[str, object] = {"type": events.UNSENDABLE, "cause": cause}
        with suppress(OSError):
            if entry.is_file() and 0 < len(busy := fold(events.busy_nodes_of(entry.read_bytes()))) < _LONGEST_LIST:
                notice["data"] = {"busy": busy}
        self._send(NODE_HEALTH_QUEUE, json.dumps(notice).encode())
        outbox.set_aside(entry)
        log.error("Cannot send %s", cause)

    @cached_property
    def _queues(self) -> Queues:
        profile = read_profile()
        try:
            return open_queues(profile.transport, profile.queues)
        except ValueError:
            raise OperationFailed(f"The queues' connection string in {profile_path()} is malformed.") from None


def _without(parts: list[events.Event], withheld: Callable[[set[str]], set[str]]) -> list[events.Event]:
    scale_ups = [part for part in parts if isinstance(part, events.ScaleUpEvent) and part.data.nodes]
    left_out = withheld(set[str]().union(*(part.data.nodes for part in scale_ups))) if scale_ups else set()
    for part in scale_ups:
        part.data.nodes = part.data.nodes - left_out
    return [part for part in scale_ups if part.data.nodes] if scale_ups else parts


def _events_in(entry: Path, cluster: str) -> list[events.Event]:
    try:
        if not stat.S_ISREG(entry.lstat().st_mode):
            raise BadInput("it is not a file.")
        document = events.read_json(entry.read_bytes())
    except FileNotFoundError:
        raise
    except OSError as error:
        raise BadInput(f"it cannot be read: {error.strerror}.") from None
    event = events.parse_event(document, cluster)
    try:
        by_jobs = by_job(event, _HOST_LISTS.validate_python(document.get("jobs", [])))
    except ValueError:
        log.warning("The `jobs` of %s are no host lists, so each node starts by itself.", entry)
        by_jobs = [event]
    return [part for each in by_jobs for part in parts_of(each)]
