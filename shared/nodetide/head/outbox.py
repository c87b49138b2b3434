"""Events on disk, waiting for the queue: one unsigned CloudEvents JSON file each. Hooks import this."""

import json
import os
import sys
from datetime import datetime
from pathlib import Path

from nodetide.head.background import start_in_background
from nodetide.head.home import Lock, head_folder, private_folder, write_atomically
from nodetide.head.stamps import next_stamp


class Outbox:
    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.folder = head_folder(cluster)
        self.service_lock = Lock(self.folder / "service.lock")
        self.shipper_lock = Lock(self.folder / "shipper.lock")
        self.refused = self.folder / "refused"
        self._waiting = private_folder(self.folder / "outbox")

    def add(self, kind: str, data: dict[str, object], jobs: list[str]) -> str:
        """Stamp and keep an event of a hook's. Returns its id. `jobs` are host lists to start all or nothing."""
        event_id = os.urandom(12).hex()
        envelope = {"specversion": "1.0", "id": event_id, "source": f"/clusters/{self.cluster}"}
        content = {"type": kind, "time": self.stamp().isoformat(), "data": data}
        self.keep(json.dumps(envelope | content | ({"jobs": jobs} if jobs else {})))
        return event_id

    def stamp(self) -> datetime:
        return next_stamp(self.folder / "last-stamp")

    def keep(self, event: str) -> Path:
        # In nanoseconds, as earlier releases named them.
        entry = self._waiting / f"{round(self.stamp().timestamp() * 1e6)}000-{os.getpid()}.json"
        write_atomically(entry, event)
        return entry

    def waiting(self) -> list[Path]:
        return sorted(self._waiting.glob("[0-9]*.json"))

    def set_aside(self, entry: Path) -> None:
        entry.replace(private_folder(self.refused) / entry.name)

    def see_it_shipped(self) -> None:
        """Start a shipper, unless one or the service is at work."""
        if not (self.service_lock.is_held_elsewhere() or self.shipper_lock.is_held_elsewhere()):
            start_in_background(sys.executable, "-P", "-m", "nodetide.head.shipper", self.cluster)
