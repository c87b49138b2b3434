"""What the provider has promised, on disk: one ticket for each request that it has answered."""

import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nodetide.head.home import head_folder, private_folder, write_atomically
from nodetide.model.api.head_views import Holding
from nodetide.model.messages.events import MAX_EVENT_AGE

_ID = re.compile(r"(req|ret)-[0-9a-f-]{36}")


class Returning(BaseModel):
    # As the scheduler wrote them.
    name: str
    id: str
    # None for a host that is not ours.
    holding: Holding | None


class Ticket(BaseModel):
    id: str
    time: datetime
    sent_at: datetime
    # The outbox's file with the event that asks for machines.
    entry: str | None = None
    # Set once it is certain that no machine will come of it.
    refusal: str | None = None
    returning: list[Returning] | None = None


class Tickets:
    def __init__(self, cluster: str) -> None:
        self._folder = private_folder(head_folder(cluster) / "tickets")

    def keep(self, ticket: Ticket) -> None:
        write_atomically(self._path(ticket.id), ticket.model_dump_json())

    def find(self, request_id: str) -> Ticket | None:
        with suppress(FileNotFoundError, ValidationError):
            if _ID.fullmatch(request_id):
                return Ticket.model_validate_json(self._path(request_id).read_bytes())
        return None

    def remove_old(self) -> None:
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - MAX_EVENT_AGE.total_seconds():
                    path.unlink()

    def _path(self, request_id: str) -> Path:
        return self._folder / f"{request_id}.json"
