"""Requests for machines. Each is on disk, and on its way to the queue, before the function app is asked directly."""

import logging
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nodetide.head.head_api import HeadApi
from nodetide.head.hostfactory import answers
from nodetide.head.hostfactory.answers import Answer, about
from nodetide.head.hostfactory.inputs import MachinesWanted
from nodetide.head.hostfactory.tickets import Ticket, Tickets
from nodetide.head.outbox import Outbox
from nodetide.head.returns import return_event
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.messages import events

log = logging.getLogger(__name__)

# After this the function app refuses the request. We wait longer by as much as our clock may be ahead.
GOOD_FOR = timedelta(minutes=10)
TIMED_OUT_AFTER = GOOD_FOR + events.MAX_CLOCK_LEAD + timedelta(minutes=1)
_TIMED_OUT = f"The request did not reach the function app within {GOOD_FOR.seconds // 60} minutes, and was withdrawn."


class Asking:
    def __init__(self, cluster: str, api: HeadApi, tickets: Tickets) -> None:
        self._cluster, self._api, self._tickets, self._outbox = cluster, api, tickets, Outbox(cluster)

    def ask(self, wanted: MachinesWanted, pool: str) -> Answer:
        event = self._event(wanted, pool)
        if wanted.dry_run:
            return answers.of_plan(self._api.ask(event, dry_run=True))
        ticket = Ticket(id=event.id, time=event.time, sent_at=event.time)
        self._tickets.remove_old()
        entry = self._outbox.keep(events.event_bytes(event).decode())
        try:
            self._tickets.keep(ticket.model_copy(update={"entry": str(entry)}))
        except OSError:
            entry.unlink(missing_ok=True)
            raise
        try:
            answer = answers.of_request(self._api.ask(event))
        except BadInput as refusal:
            answer = self._refuse(ticket, str(refusal))
        except Exception as trouble:
            # It may have been admitted, and the scheduler must keep its id in any case.
            log.warning("%s", trouble, exc_info=not isinstance(trouble, OperationFailed))
            return about(event.id, "running", f"The request is stored, and will be delivered. {trouble}")
        entry.unlink(missing_ok=True)
        return answer

    def refuse(self, cause: str) -> Answer:
        """With an id of its own, in case the scheduler asks about it."""
        now = datetime.now(UTC)
        return self._refuse(Ticket(id=f"req-{uuid.uuid4()}", time=now, sent_at=now), cause)

    def statuses(self, tickets: dict[str, Ticket | None]) -> Iterator[Answer]:
        open_ids = [request_id for request_id, ticket in tickets.items() if not (ticket and ticket.refusal)]
        known, trouble = {}, None
        try:
            found = self._api.progress(open_ids) if open_ids else []
            known = {progress.id: progress for progress in found}
        except (OperationFailed, BadInput) as error:
            trouble = str(error)
        for request_id, ticket in tickets.items():
            if request_id in known:
                yield answers.of_request(known[request_id])
            elif ticket:
                yield self._of_unheard(ticket, trouble)
            elif trouble:
                yield about(request_id, "running", f"This machine knows no such request id, and cannot ask. {trouble}")
            else:
                yield about(request_id, "complete_with_error", "Unknown request id. Ids are kept for seven days.")

    def _of_unheard(self, ticket: Ticket, trouble: str | None) -> Answer:
        if ticket.refusal:
            return about(ticket.id, "complete_with_error", ticket.refusal)
        now, entry = datetime.now(UTC), Path(ticket.entry or "")
        # One that has left the outbox may have its machines, for all that we can tell while the app is away.
        if now < ticket.time + TIMED_OUT_AFTER or (trouble and not entry.is_file()):
            return about(ticket.id, "running", trouble or "The request is still in the queue.")
        # An attempt to send it may have got through unacknowledged.
        undoing = return_event(self._cluster, now, events.ScaleDown(returned=True, request=ticket.id))
        self._outbox.keep(events.event_bytes(undoing).decode())
        if entry.is_file():
            entry.unlink(missing_ok=True)
        return self._refuse(ticket, _TIMED_OUT)

    def _refuse(self, ticket: Ticket, cause: str) -> Answer:
        self._tickets.keep(ticket.model_copy(update={"refusal": cause}))
        return about(ticket.id, "complete_with_error", cause)

    def _event(self, wanted: MachinesWanted, pool: str) -> events.ScaleUpEvent:
        now, account = self._outbox.stamp(), {"rc_account": wanted.rc_account} if wanted.rc_account else {}
        data = {
            "pool": pool,
            "count": wanted.template.count,
            "tags": account,
            "environment": wanted.user_data | account | {"template_id": pool},
            "lend": True,
            "expires_at": now + GOOD_FOR,
        }
        document = {"id": f"req-{uuid.uuid4()}", "type": "nodetide.scale-up", "data": data}
        event = events.complete_event(document, self._cluster, now)
        assert isinstance(event, events.ScaleUpEvent)
        return event
