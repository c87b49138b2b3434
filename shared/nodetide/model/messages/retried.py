"""A message that the function app has put back on its queue. It carries the time at which it first got there."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

_MARK = re.compile(rb"retry (-|[0-9]{1,10}\.[0-9]{3}) ")


@dataclass(frozen=True)
class Received:
    body: bytes
    # None where the transport has lost it.
    queued_at: datetime | None
    is_retry: bool = False

    @classmethod
    def of(cls, message: bytes, queued_at: datetime | None) -> "Received":
        if mark := _MARK.match(message):
            first = None if mark[1] == b"-" else datetime.fromtimestamp(float(mark[1]), UTC)
            return cls(message[mark.end() :], first, is_retry=True)
        return cls(message, queued_at)


def as_retry(body: str, queued_at: datetime | None) -> str:
    return f"retry {f'{queued_at.timestamp():.3f}' if queued_at else '-'} {body}"
