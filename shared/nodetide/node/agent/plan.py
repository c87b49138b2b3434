"""What agent.json holds, and what the control plane answers. Times are in seconds."""

from __future__ import annotations

from typing import TypedDict


class Group(TypedDict):
    name: str
    gid: int


class User(TypedDict):
    name: str
    uid: int
    gid: int
    groups: list[str]
    ssh_keys: list[str]
    sudo: bool
    shell: str
    home: str


class Mount(TypedDict):
    source: str
    path: str
    type: str
    options: str


class DataDisk(TypedDict):
    lun: int
    path: str
    filesystem: str


class Scratch(TypedDict):
    path: str
    encrypt: bool
    filesystem: str


class Proxy(TypedDict):
    url: str
    no_proxy: list[str]


class Script(TypedDict):
    name: str
    # In the agent's folder.
    file: str
    args: list[str]
    timeout: float | None


class Check(TypedDict):
    command: list[str]
    timeout: float


class Health(TypedDict):
    interval: float
    min_free_mb: int
    # 0 where it is not checked.
    memory_mib: int
    gpus: int
    checks: list[Check]


class Plan(TypedDict):
    url: str
    token: str
    metadata_url: str
    vm: str
    node: str
    admin: str
    daemon: str | None
    events_interval: float
    groups: list[Group]
    users: list[User]
    directory_user: str | None
    mounts: list[Mount]
    data_disks: list[DataDisk]
    scratch: Scratch | None
    proxy: Proxy | None
    pre_install: list[Script]
    post_install: list[Script]
    has_files: bool
    has_cloud_init: bool
    ssh_between_nodes: bool
    health: Health


class File(TypedDict):
    path: str
    owner: str
    mode: str
    restart: str | None
    # In base64.
    content: str


class HostEntry(TypedDict):
    """How to reach a machine. The first name is the full one, and the last is the node's."""

    names: list[str]
    address: str
    host_key: str | None
    since: float


class Peer(TypedDict):
    card: HostEntry
    # Proves our own host entry to this peer, and to no other. None if it takes the signature, or does not listen.
    seal: str | None
    checks_signatures: bool


class BootstrapConfig(TypedDict):
    # Until the boot deadline. None once the machine has been ready.
    seconds_left: float | None
    files: list[File]
    # The values that the machine's request came with.
    environment: dict[str, str]
    # Our own, as the exact text that the seals are about.
    card: str
    # Checks the seals that others send us.
    key: str
    # In a large cluster: an RSA modulus that checks others' signatures, and our own entry's. Both are in hex.
    public_key: str | None
    signature: str | None
    peers: list[Peer]


def local_paths(plan: Plan) -> list[str]:
    return [disk["path"] for disk in plan["data_disks"]] + ([plan["scratch"]["path"]] if plan["scratch"] else [])


def mount_points(plan: Plan) -> list[str]:
    return local_paths(plan) + [mount["path"] for mount in plan["mounts"]]
