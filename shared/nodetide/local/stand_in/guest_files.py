"""What the stand-in hands a VM's process, through the VM's folder. Each VM imports this, so it stays light."""

import base64
import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple

# The exit code of a VM's process that asks to be started again.
REBOOTING = 75


class GuestFacts(NamedTuple):
    name: str
    address: str
    is_isolated: bool
    admin: str
    admin_key: str
    data_luns: list[int]
    # scsi, nvme or None.
    local_disk: str | None
    has_rebooted: bool = False


class GuestFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.console, self.meminfo = folder / "console.log", folder / "meminfo"
        self._facts, self._custom_data = folder / "facts.json", folder / "custom-data"

    def write(self, facts: GuestFacts, custom_data: str) -> None:
        self._facts.write_text(json.dumps(facts._asdict()))
        self._custom_data.write_text(custom_data, encoding="utf-8")

    def set_memory(self, kib: int) -> None:
        """In place and at one width, since a running VM has this very file and may be reading it."""
        self.meminfo.touch()
        with self.meminfo.open("r+") as file:
            file.write(f"MemTotal: {kib:>14} kB\n")

    def facts(self) -> GuestFacts:
        return GuestFacts(**json.loads(self._facts.read_bytes()))

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._custom_data.read_bytes().partition(b"\n")[2])
        return document


def write_files(root: Path, entries: list[dict[str, Any]]) -> None:
    """As cloud-init's module of that name does."""
    for entry in entries:
        path, encoding = root / entry["path"].lstrip("/"), entry.get("encoding", "")
        content = entry.get("content", "").encode()
        content = base64.b64decode(content) if "64" in encoding else content
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if entry.get("append") else "wb") as file:
            file.write(gzip.decompress(content) if "gz" in encoding else content)
        path.chmod(int(entry.get("permissions", "0644"), 8))
