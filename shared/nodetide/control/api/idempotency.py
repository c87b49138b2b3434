"""Idempotency keys. A change that is sent again under its key is not made again, and gets its first answer."""

import base64
import hashlib
import zlib
from contextlib import suppress
from datetime import timedelta

from nodetide.control.admin.clusters import Refused
from nodetide.control.context import Plane
from nodetide.control.ports import Conflict, in_transactions
from nodetide.model.errors import OperationFailed
from nodetide.model.keys import derive_key
from nodetide.model.records import rows
from nodetide.model.records.history import Receipt
from nodetide.model.validation import Fault, Faulty

KEPT_FOR = timedelta(days=1)
# By then the host has ended the function that began the change.
_ABANDONED_AFTER = timedelta(minutes=5)
# A row holds about 500,000.
_MOST_CHARACTERS = 400_000


class Claim:
    def __init__(self, plane: Plane, owner: str, key: str, content: bytes = b"") -> None:
        self._plane = plane
        self._key = rows.RECEIPTS + hashlib.sha256(f"{owner}/{key}".encode()).hexdigest()[:32]
        # Keyed, because the content may hold a short password.
        fingerprint = derive_key(plane.secret, "receipt", hashlib.sha256(content).hexdigest())
        self._receipt = Receipt(fingerprint=fingerprint, at=plane.runtime.now())
        self._etag: str | None = None

    def begin(self) -> tuple[int, bytes] | None:
        """Returns the first answer, if the change has been made already."""
        row = self._plane.history.read(rows.NO_CLUSTER, [self._key]).get(self._key)
        earlier, now = row.open(Receipt) if row else None, self._receipt.at
        if earlier and now < earlier.at + KEPT_FOR:
            return self._repeat(earlier)
        self._etag = row.etag if row else None
        try:
            self._write()
        except Conflict:
            return self._repeat(self._receipt)
        return None

    def finish(self, status: int, answer: bytes) -> None:
        packed = base64.b64encode(zlib.compress(answer)).decode()
        self._receipt.status, self._receipt.answer = status, packed if len(packed) <= _MOST_CHARACTERS else None
        # The change is made, and its caller is to hear so.
        with suppress(Conflict, OperationFailed):
            self._write()

    def give_up(self) -> None:
        """A change that failed may be sent again under the same key."""
        with suppress(Conflict):
            self._plane.history.commit(rows.NO_CLUSTER, [], [rows.Row(self._key, "", etag=self._etag)])

    def _repeat(self, earlier: Receipt) -> tuple[int, bytes]:
        if earlier.fingerprint != self._receipt.fingerprint:
            raise Faulty([Fault(path=("Idempotency-Key",), message="was used for another change. Make a new one")])
        if earlier.status is None and self._receipt.at > earlier.at + _ABANDONED_AFTER:
            raise Refused("The change with this Idempotency-Key may have been made. Look, and then use a new key.")
        if earlier.status is None:
            raise Refused("The change with this Idempotency-Key is still under way. Send it again in a moment.")
        if earlier.answer is None:
            raise Refused("The change with this Idempotency-Key has been made. Its answer was too large to keep.")
        return earlier.status, zlib.decompress(base64.b64decode(earlier.answer))

    def _write(self) -> None:
        row = rows.Row(self._key, self._receipt.model_dump_json(), etag=self._etag)
        self._etag = self._plane.history.commit(rows.NO_CLUSTER, [row])[self._key]


def remove_old_receipts(plane: Plane) -> None:
    cutoff = plane.runtime.now() - KEPT_FOR
    old = [row for row in plane.history.scan(rows.NO_CLUSTER, rows.RECEIPTS) if row.open(Receipt).at < cutoff]
    with suppress(Conflict):
        for batch in in_transactions(old):
            plane.history.commit(rows.NO_CLUSTER, [], batch)
