"""One pass of a cluster at a time, in this process.

Passes that overlap are safe. But once a pass outlasts the pause between two, they pile up and spoil each other's
commits. So one that finds another at work leaves it a note, and that one queues the next when it ends.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

# A pass that is busy creating VMs must not keep a shortage unnoticed for longer.
_LONGEST_TURN = timedelta(seconds=15)


@dataclass
class Turn:
    began_at: datetime
    # Whether each pass that was turned away would have reconciled.
    turned_away: set[bool]


class Turnstile:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns: dict[str, Turn] = {}

    @contextmanager
    def turn(self, cluster: str, is_full: bool, now: datetime) -> Iterator[Turn | None]:
        """None if another pass is at work. A turn's notes are complete once it has ended."""
        with self._lock:
            other, own = self._turns.get(cluster), None
            if other and now < other.began_at + _LONGEST_TURN:
                other.turned_away.add(is_full)
            else:
                own = self._turns[cluster] = Turn(now, set())
        try:
            yield own
        finally:
            with self._lock:
                if own and self._turns.get(cluster) is own:
                    del self._turns[cluster]
