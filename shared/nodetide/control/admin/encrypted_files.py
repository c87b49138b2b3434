"""The files that nodes get after enrolment. One row holds them encrypted, and the cluster only their digests."""

import base64
import json
from collections.abc import Iterator
from typing import TypeVar

from cryptography.fernet import Fernet, InvalidToken

from nodetide.control.engine.store import ClusterRecords
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.setup import File, Setup
from nodetide.model.errors import OperationFailed
from nodetide.model.keys import derive_key
from nodetide.model.records import rows
from nodetide.model.records.cluster import SealedFiles
from nodetide.model.validation import FieldError, Invalid, KeyPath

SetupT = TypeVar("SetupT", bound=Setup)


class EncryptedFiles:
    def __init__(self, records: ClusterRecords) -> None:
        self._records = records
        self._key = derive_key(records.context.secret, "digests", records.name)
        cipher_key = bytes.fromhex(derive_key(records.context.secret, "files", records.name))
        self._cipher = Fernet(base64.urlsafe_b64encode(cipher_key))

    def contents(self) -> dict[str, str]:
        """In base64, by digest."""
        sealed = self._records.get(rows.FILES, SealedFiles)
        if sealed is None:
            return {}
        try:
            found: dict[str, str] = json.loads(self._cipher.decrypt(sealed.token))
        except InvalidToken:
            raise OperationFailed("The cluster's files were sealed under another secret. Apply it again.") from None
        return found

    def take_contents(self, spec: ClusterSpec) -> tuple[ClusterSpec, SealedFiles | None]:
        """The cluster without its files' content, and the row for that content if any is needed."""
        files = list(_files_of(spec))
        is_whole = all(file.content is not None for _, file in files)
        stored = {} if is_whole else self.contents()
        if lacking := [at for at, file in files if file.content is None and file.digest not in stored]:
            raise Invalid(
                [FieldError(path=at, message="has a digest of no content that the cluster holds") for at in lacking]
            )
        wanted = {self._digest(f): stored[f.digest or ""] if f.content is None else f.content for _, f in files}
        pools = {name: self._with_digests(pool) for name, pool in spec.pools.items()}
        spec = self._with_digests(spec).model_copy(update={"pools": pools})
        # Read even if it is empty, since the write that follows rests on the row's ETag.
        if self._records.get(rows.FILES, SealedFiles) is None and not wanted:
            return spec, None
        return spec, SealedFiles(token=self._cipher.encrypt(json.dumps(wanted).encode()).decode())

    def _with_digests(self, part: SetupT) -> SetupT:
        files = [file.model_copy(update={"content": None, "digest": self._digest(file)}) for file in part.files]
        return part.model_copy(update={"files": files})

    def _digest(self, file: File) -> str:
        # Keyed, so that a short password cannot be guessed from it.
        return (file.digest or "") if file.content is None else derive_key(self._key, file.content)[:16]


def _files_of(spec: ClusterSpec) -> Iterator[tuple[KeyPath, File]]:
    parts: list[tuple[KeyPath, Setup]] = [((), spec), *((("pools", name), pool) for name, pool in spec.pools.items())]
    return (((*at, "files", index), file) for at, part in parts for index, file in enumerate(part.files))
