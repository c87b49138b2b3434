"""The host list: the enrolled machines, kept together so that a booting node need not read every node's row."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.model.records.nodes import Machine, Node


class Host(NamedTuple):
    node: str
    address: str
    host_key: str | None
    # When it enrolled, in Unix seconds.
    since: float
    listens: bool
    checks_signatures: bool


class HostChanges(BaseModel):
    """What one transaction changed, by `vm`. None is for a machine that has left."""

    hosts: dict[str, Host | None]


class HostList(BaseModel):
    """Most of a long list is in its parts, which are seldom written."""

    version: str
    parts: int = 0
    since_parts: dict[str, Host | None] = {}


class HostListPart(BaseModel):
    version: str
    hosts: dict[str, Host]


class SigningKey(BaseModel):
    """It signs host entries. RSA, since an agent can check that with Python alone."""

    # PKCS #8, encrypted under a key from the deployment's secret.
    pem: str


def host_of(machine: Machine) -> Host:
    since = (machine.enrolled_at or machine.planned_at).timestamp()
    return Host(
        machine.node, machine.address or "", machine.host_key, since, machine.listens, machine.checks_signatures
    )


def hosts_of(nodes: Iterable[Node]) -> dict[str, Host]:
    return {machine.vm: host_of(machine) for node in nodes if (machine := node.machine) and machine.address}


def host_changes(stored: Mapping[str, Node], changed: list[Node]) -> dict[str, Host | None]:
    before, after = hosts_of(stored[node.name] for node in changed if node.name in stored), hosts_of(changed)
    return {vm: after.get(vm) for vm in before | after if before.get(vm) != after.get(vm)}
