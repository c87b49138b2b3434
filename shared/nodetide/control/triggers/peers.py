"""The other machines, as a booting one is told of them, and its proof of who it is to each."""

import json
from contextlib import suppress
from functools import lru_cache

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from nodetide.control.context import PeerTexts
from nodetide.control.engine.hosts import enrolled_hosts
from nodetide.control.engine.store import ClusterRecords
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.keys import derive_key
from nodetide.model.records import rows
from nodetide.model.records.hosts import Host, SigningKey
from nodetide.model.records.nodes import Machine
from nodetide.node.agent.peers import RSA_EXPONENT, seal_of
from nodetide.node.agent.plan import HostEntry, Peer

_KEY_BITS = 2048


def host_entry(spec: ClusterSpec, host: Host) -> HostEntry:
    return {
        "names": list(dict.fromkeys([spec.full_name(host.node), host.node])),
        "address": host.address,
        "host_key": host.host_key,
        "since": host.since,
    }


def peers_as_json(records: ClusterRecords, machine: Machine, entry: bytes) -> str:
    """Those that check signatures read the same to every machine that has one, so their text is made once."""
    context, cluster, hosts = records.context, records.cluster(), enrolled_hosts(records)
    hosts.pop(machine.vm, None)
    kept = context.peer_texts.get(records.name)
    if kept is None or kept.version != (cluster.uid, cluster.revision) or len(kept.by_vm) > 2 * len(hosts):
        kept = context.peer_texts[records.name] = PeerTexts((cluster.uid, cluster.revision))
    texts = list(map((kept.by_vm if machine.checks_signatures else {}).get, hosts))
    vms, place = list(hosts), -1
    for _ in range(texts.count(None)):
        place = texts.index(None, place + 1)
        vm, host = vms[place], hosts[vms[place]]
        is_signed = machine.checks_signatures and host.checks_signatures and host.listens
        needs_seal = host.listens and not is_signed
        seal = seal_of(entry, derive_key(context.secret, "peer", vm).encode()) if needs_seal else None
        text = texts[place] = json.dumps(
            Peer(card=host_entry(cluster.spec, host), seal=seal, checks_signatures=is_signed)
        )
        if machine.checks_signatures and seal is None:
            kept.by_vm[vm] = text
    return f"[{','.join(filter(None, texts))}]"


def public_key_and_signature(records: ClusterRecords, entry: bytes) -> tuple[str, str]:
    password = derive_key(records.context.secret, "signing", records.name).encode()

    def stored() -> rsa.RSAPrivateKey:
        found = records.get(rows.SIGNING_KEY, SigningKey)
        # One that is damaged, or from before the secret was changed, is replaced.
        with suppress(ValueError):
            if found:
                return _opened(found.pem, password)
        key, encryption = (
            rsa.generate_private_key(RSA_EXPONENT, _KEY_BITS),
            serialization.BestAvailableEncryption(password),
        )
        pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
        records.write({rows.SIGNING_KEY: SigningKey(pem=pem.decode())})
        return key

    key = records.retrying(stored)
    return f"{key.public_key().public_numbers().n:x}", key.sign(entry, padding.PKCS1v15(), hashes.SHA256()).hex()


@lru_cache(64)
def _opened(pem: str, password: bytes) -> rsa.RSAPrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), password)
    assert isinstance(key, rsa.RSAPrivateKey)
    return key
