"""Nodes learn each other's names and host keys without polling.

A machine listens, enrols, and is then told of all that enrolled before it. It introduces itself to each of those, with
a seal that the control plane made for that one reader. So of any two machines, the later brings both up to date.
"""

from __future__ import annotations

import hmac
import json
import socket
import threading
import time
from contextlib import suppress

from . import host_list
from .blocks import replace_file, write_block
from .host import Failed, Host
from .plan import BootstrapConfig, HostEntry, Plan

PORT = 6821
_SEAL_LENGTH = 64
_LONGEST_MESSAGE = 8192
# The boot waits this long for answers. Those who stay silent are tried again in the background.
_FIRST_ROUNDS = (0.1, 0.3)
_LATER_ROUNDS = (1, 2, 4, 8, 15, 30, 60, 120, 240, 480)
_KEY = "peer-key"


class Peers:
    def __init__(self, host: Host, plan: Plan, address: str) -> None:
        self._host, self._plan, self._address = host, plan, address
        self._writing = threading.Lock()
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        # Introductions queue up here until we can check them.
        self._is_bound = False
        with suppress(OSError):
            self._socket.bind((address, PORT))
            self._is_bound = True

    def meet(self, bootstrap_config: BootstrapConfig) -> None:
        if not self._is_bound:
            raise Failed(f"UDP port {PORT} of {self._address} is in use, or that address is not this node's")
        replace_file(self._host.mark(_KEY), bootstrap_config["key"].encode(), 0o600)
        self._learn([json.loads(bootstrap_config["card"]), *(peer["card"] for peer in bootstrap_config["peers"])])
        self.listen()
        waiting = {peer["seal"].encode(): peer["card"]["address"] for peer in bootstrap_config["peers"] if peer["seal"]}
        self._introduce(bootstrap_config["card"].encode(), waiting, _FIRST_ROUNDS)
        later = bootstrap_config["card"].encode(), waiting, _LATER_ROUNDS
        threading.Thread(target=self._introduce, args=later, daemon=True).start()
        found = self._host.attempt(["getent", "ahostsv4", self._plan["node"]]).output
        if self._address not in found.split():
            raise Failed(f"{self._plan['node']} does not resolve to {self._address} through /etc/hosts", found)

    def listen(self) -> None:
        key = self._host.mark(_KEY).read_bytes()
        self._host.transcript.hide(key)
        threading.Thread(target=self._welcome, args=[key], daemon=True).start()

    def _introduce(self, entry: bytes, waiting: dict[bytes, str], rounds: tuple[float, ...]) -> None:
        """Removes from `waiting` each peer that answers."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as outward:
            outward.bind((self._address, 0))
            for seconds in rounds:
                for seal, address in list(waiting.items()):
                    with suppress(OSError):
                        outward.sendto(seal + entry, (address, PORT))
                    # Answers are taken as they come, or a large cluster's would overflow the socket.
                    for answer, _ in _received(outward, 0):
                        waiting.pop(answer, None)
                give_up_at = time.monotonic() + seconds
                while waiting and (left := give_up_at - time.monotonic()) > 0:
                    for answer, _ in _received(outward, left):
                        waiting.pop(answer, None)

    def _welcome(self, key: bytes) -> None:
        while True:
            sealed = [(text, sender) for text, sender in _received(self._socket, None) if _is_sealed(text, key)]
            if not sealed:
                continue
            try:
                self._learn([json.loads(text[_SEAL_LENGTH:]) for text, _ in sealed])
                # Only now, so that an answer means that the name resolves here.
                for text, sender in sealed:
                    self._socket.sendto(text[:_SEAL_LENGTH], sender)
            except OSError as error:
                self._host.transcript.note(f"nodetide: a new node could not be noted: {error}")

    def _learn(self, new: list[HostEntry]) -> None:
        """The entries stay on disk, so that an idle agent is as small in a large cluster as in a small one."""
        with self._writing:
            host, store = self._host, self._host.folder / "peers.json"
            entries = host_list.newest([*(json.loads(store.read_bytes()) if store.exists() else []), *new])
            replace_file(store, json.dumps(entries).encode(), 0o600)
            entries = host_list.reachable(entries)
            write_block(host.path("/etc/hosts"), host_list.hosts_lines(entries))
            write_block(host.path("/etc/ssh/ssh_known_hosts"), host_list.known_hosts_lines(entries))
            if self._plan["ssh_between_nodes"]:
                trusted = (name for entry in entries if entry["host_key"] for name in entry["names"])
                write_block(host.path("/etc/ssh/shosts.equiv"), trusted)


def seal_of(entry: bytes, key: bytes) -> str:
    return hmac.new(key, entry, "sha256").hexdigest()


def _is_sealed(text: bytes, key: bytes) -> bool:
    return hmac.compare_digest(text[:_SEAL_LENGTH], seal_of(text[_SEAL_LENGTH:], key).encode())


def _received(source: socket.socket, patience: float | None) -> list[tuple[bytes, tuple[str, int]]]:
    """Waits for one message, and takes those that are queued behind it."""
    found: list[tuple[bytes, tuple[str, int]]] = []
    source.settimeout(patience)
    with suppress(OSError):
        while len(found) < 1000:
            found.append(source.recvfrom(_LONGEST_MESSAGE))
            source.settimeout(0)
    source.settimeout(None)
    return found
