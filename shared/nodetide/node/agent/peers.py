"""Nodes learn each other's names and host keys without polling.

A machine listens, enrols, and is then told of all that enrolled before it. It introduces itself to each of those, with
a seal that the control plane made for that one reader. So of any two machines, the later brings both up to date.
In a large cluster one signature takes the place of the seals, which would cost the control plane too much.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import re
import socket
import threading
import time
from contextlib import suppress

from . import host_list
from .blocks import replace_file, write_block
from .host import Failed, Host
from .plan import BootstrapConfig, HostEntry, Plan

PORT = 6821
# A seal, or the start of a signature.
_ANSWER_LENGTH = 64
RSA_EXPONENT = 65537
# From RFC 8017, section 9.2.
_SHA256_INFO = bytes.fromhex("3031300d060960864801650304020105000420")
_LONGEST_MESSAGE = 8192
# The boot waits this long for answers. Those who stay silent are tried again in the background.
_FIRST_ROUNDS = (0.1, 0.3)
_LATER_ROUNDS = (1, 2, 4, 8, 15, 30, 60, 120, 240, 480)
_KEY, _PUBLIC_KEY = "peer-key", "peer-public-key"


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
        replace_file(self._host.mark(_PUBLIC_KEY), (bootstrap_config["public_key"] or "").encode(), 0o600)
        replace_file(self._host.mark(_KEY), bootstrap_config["key"].encode(), 0o600)
        self._learn([json.loads(bootstrap_config["card"]), *(peer["card"] for peer in bootstrap_config["peers"])])
        self.listen()
        signature = (bootstrap_config["signature"] or "").encode()
        proofs = (
            (peer["card"]["address"], signature if peer["checks_signatures"] else (peer["seal"] or "").encode())
            for peer in bootstrap_config["peers"]
        )
        waiting = {(address, proof[:_ANSWER_LENGTH]): proof for address, proof in proofs if proof}
        self._introduce(bootstrap_config["card"].encode(), waiting, _FIRST_ROUNDS)
        later = bootstrap_config["card"].encode(), waiting, _LATER_ROUNDS
        threading.Thread(target=self._introduce, args=later, daemon=True).start()
        found = self._host.attempt(["getent", "ahostsv4", self._plan["node"]]).output
        if self._address not in found.split():
            raise Failed(f"{self._plan['node']} does not resolve to {self._address} through /etc/hosts", found)

    def listen(self) -> None:
        key = self._host.mark(_KEY).read_bytes()
        self._host.transcript.hide(key)
        modulus = int(self._host.mark(_PUBLIC_KEY).read_bytes() or b"0", 16)
        threading.Thread(target=self._welcome, args=[key, modulus], daemon=True).start()

    def _introduce(self, entry: bytes, waiting: dict[tuple[str, bytes], bytes], rounds: tuple[float, ...]) -> None:
        """Removes from `waiting` each peer that answers."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as outward:
            outward.bind((self._address, 0))
            for seconds in rounds:
                for (address, _), proof in list(waiting.items()):
                    with suppress(OSError):
                        outward.sendto(proof + entry, (address, PORT))
                    # Answers are taken as they come, or a large cluster's would overflow the socket.
                    for answer, sender in _received(outward, 0):
                        waiting.pop((sender[0], answer), None)
                give_up_at = time.monotonic() + seconds
                while waiting and (left := give_up_at - time.monotonic()) > 0:
                    for answer, sender in _received(outward, left):
                        waiting.pop((sender[0], answer), None)

    def _welcome(self, key: bytes, modulus: int) -> None:
        while True:
            proven = [
                (text, sender) for text, sender in _received(self._socket, None) if _is_proven(text, key, modulus)
            ]
            if not proven:
                continue
            try:
                self._learn([json.loads(text[text.index(b"{") :]) for text, _ in proven])
                # Only now, so that an answer means that the name resolves here.
                for text, sender in proven:
                    self._socket.sendto(text[:_ANSWER_LENGTH], sender)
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


def _is_proven(text: bytes, key: bytes, modulus: int) -> bool:
    proof, brace, rest = text.partition(b"{")
    entry = brace + rest
    return hmac.compare_digest(proof, seal_of(entry, key).encode()) or _is_signature(proof, entry, modulus)


def _is_signature(proof: bytes, entry: bytes, modulus: int) -> bool:
    """RSASSA-PKCS1-v1_5. It builds the one block that is right and compares, so that nothing is parsed."""
    length = (modulus.bit_length() + 7) // 8
    if not (length and re.fullmatch(rb"[0-9a-f]{%d}" % (2 * length), proof)):
        return False
    block = b"\x01" + (b"\x00" + _SHA256_INFO + hashlib.sha256(entry).digest()).rjust(length - 2, b"\xff")
    return pow(int(proof, 16), RSA_EXPONENT, modulus) == int.from_bytes(block, "big")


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
