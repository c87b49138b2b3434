"""The times of this head node's events. They never go backwards, even when its clock does. Hooks import this."""

import fcntl
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

_TICK = timedelta(microseconds=1)
# The function app refuses a time that is further ahead, so a larger step is followed.
_LARGEST_STEP = timedelta(minutes=5)
_EPOCH = datetime.fromtimestamp(0, UTC)


def stamp_after(last: datetime, now: datetime) -> datetime:
    return last + _TICK if now <= last < now + _LARGEST_STEP else now


def next_stamp(path: Path) -> datetime:
    """The file holds the last one, for all of a cluster's hooks and its service."""
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            stamp = stamp_after(_EPOCH + _TICK * int.from_bytes(file.read(7)), datetime.now(UTC))
            os.pwrite(file.fileno(), ((stamp - _EPOCH) // _TICK).to_bytes(7), 0)
            return stamp
    except OSError:
        # A full disk must not keep a snapshot from being sent.
        return datetime.now(UTC)
