"""Messages travel as compact JWS, whose `kid` names the cluster and whose `typ` names the purpose."""

from contextlib import suppress
from typing import Literal

import jwt

from nodetide.model.errors import BadInput
from nodetide.model.names import is_name

# A Storage queue message holds 64 KiB, and signing adds a third.
MAX_PAYLOAD_BYTES = 45 * 1024
MAX_MESSAGE_BYTES = 64 * 1024

Purpose = Literal["event", "reply"]

_ALGORITHM = "HS256"


def sign(payload: bytes, purpose: Purpose, cluster: str, key: str, **notes: float) -> str:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise BadInput(f"The {purpose} is larger than {MAX_PAYLOAD_BYTES // 1024} KiB. Send it in parts.")
    return jwt.api_jws.encode(payload, key, _ALGORITHM, headers={"kid": cluster, "typ": f"nodetide-{purpose}", **notes})


def note_on(message: bytes, name: Literal["sent", "key_number"]) -> float | None:
    """`sent` is when an event was queued, in Unix seconds. `key_number` says which key signed a reply."""
    with suppress(jwt.InvalidTokenError):
        value = jwt.get_unverified_header(message).get(name)
        return value if isinstance(value, int | float) else None
    return None


def unverified_payload(message: bytes) -> bytes:
    with suppress(jwt.InvalidTokenError, RecursionError):
        payload: bytes = jwt.api_jws.decode(message, options={"verify_signature": False})
        return payload
    return b""


def claimed_cluster(message: bytes) -> str:
    """Whose key to check the message with. Nothing is proven yet."""
    if len(message) > MAX_MESSAGE_BYTES:
        raise BadInput(f"The message is too large: {len(message):,} bytes, over {MAX_MESSAGE_BYTES:,}.")
    try:
        cluster = jwt.get_unverified_header(message).get("kid")
    except (jwt.InvalidTokenError, RecursionError):
        raise BadInput("The message is malformed: it is not a signed event. Use `nodetide post`.") from None
    if not isinstance(cluster, str) or not is_name(cluster):
        raise BadInput("The message is malformed: its `kid` header is not a cluster's name.")
    return cluster


def verify(message: bytes, purpose: Purpose, key: str, *other_keys: str) -> bytes:
    try:
        opened = jwt.api_jws.decode_complete(message, key, [_ALGORITHM])
    except jwt.InvalidTokenError:
        if other_keys:
            return verify(message, purpose, *other_keys)
        raise BadInput("The signature does not match the cluster's key.") from None
    if opened["header"].get("typ") != f"nodetide-{purpose}":
        raise BadInput(f"The message's `typ` header is not nodetide-{purpose}.")
    payload: bytes = opened["payload"]
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise BadInput(f"The {purpose} is too large: over {MAX_PAYLOAD_BYTES // 1024} KiB.")
    return payload
