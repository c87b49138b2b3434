"""Errors that lie between the parts of a set-up: each part is sound, and together they cannot work."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Any

from nodetide.model.config.setup import MAX_FILES_BYTES, MAX_TAGS, Setup
from nodetide.model.config.values import duration_text
from nodetide.model.names import AGENT_FOLDER
from nodetide.model.validation import FieldError, KeyPath

# A mount on one of these, or above it, would hide what the node runs on.
_VITAL = (
    *("/bin", "/boot", "/dev", "/etc/ssh", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr/bin", "/usr/lib"),
    *(AGENT_FOLDER, f"{AGENT_FOLDER}-admin"),
)
_MAX_DATA_DISKS = 64
# The node's name, the hosts file, the modules that start the agent, and the admin.
_OUR_CLOUD_INIT_KEYS = (
    *("hostname", "fqdn", "preserve_hostname", "prefer_fqdn_over_hostname", "manage_etc_hosts"),
    *("cloud_init_modules", "cloud_config_modules", "cloud_final_modules", "merge_how", "merge_type"),
    *("user", "system_info"),
)
_CLOUD_INIT_LISTS = ("bootcmd", "runcmd", "write_files", "mounts", "users")

Located = tuple[KeyPath, Any]


@dataclass(frozen=True)
class Layers:
    """One pool's set-up, as the cluster's part and its own."""

    pool: str
    general: Setup
    own: Setup

    def each(self, key: str) -> list[Located]:
        parts: list[tuple[KeyPath, Setup]] = [((), self.general), (("pools", self.pool), self.own)]
        return [((*at, key, index), item) for at, part in parts for index, item in enumerate(getattr(part, key))]

    def where(self, key: str) -> KeyPath:
        return (key,) if getattr(self.own, key) in (None, [], {}) else ("pools", self.pool, key)

    @property
    def whole(self) -> Setup:
        return self.general.under(self.own)


def setup_errors(layers: Layers, boot_timeout: timedelta) -> Iterator[FieldError]:
    yield from _accounts(layers)
    yield from _paths(layers)
    yield from _sources(layers)
    yield from _scripts(layers, boot_timeout)
    yield from _cloud_init(layers)
    whole = layers.whole
    if len({name.lower() for name in whole.tags}) < len(whole.tags):
        yield FieldError(
            path=layers.where("tags"), message="has names that differ only in case, which Azure takes as one"
        )
    for key, most in (("tags", MAX_TAGS), ("data_disks", _MAX_DATA_DISKS)):
        if len(getattr(whole, key)) > most:
            yield FieldError(path=layers.where(key), message=f"with the cluster's, these are more than {most}")


def files_errors(files: Iterable[Located]) -> Iterator[FieldError]:
    contents, total = set(), 0
    for at, file in files:
        if file.content is None and file.digest is None:
            yield FieldError(path=at, message="has no content. `nodetide cluster apply` reads it from `source`")
        elif file.content and file.content not in contents:
            contents.add(file.content)
            if (total := total + len(base64.b64decode(file.content))) > MAX_FILES_BYTES:
                yield FieldError(
                    path=at, message=f"takes the cluster's files past {MAX_FILES_BYTES // 1024} KiB in all"
                )
                return


def _accounts(layers: Layers) -> Iterator[FieldError]:
    users, groups = layers.each("users"), layers.each("groups")
    yield from _repeats(users, "name", lambda first: f"there is already a user {first.name}")
    yield from _repeats(users, "uid", lambda first: f"{first.uid} is already the id of user {first.name}")
    yield from _repeats(groups, "name", lambda first: f"there is already a group {first.name}")
    yield from _repeats(groups, "gid", lambda first: f"{first.gid} is already the id of group {first.name}")
    gids = {group.name: group.gid for _, group in groups}
    for at, user in users:
        gid = user.gid or user.uid
        if user.name in gids and gid not in gids.values():
            clash = f"would get a group {user.name} with id {gid}, and `groups` gives that id {gids[user.name]}"
            yield FieldError(path=at, message=f"{clash}. Set the user's gid")


def _paths(layers: Layers) -> Iterator[FieldError]:
    points = layers.each("data_disks") + layers.each("mounts")
    if scratch := layers.whole.scratch:
        points.insert(0, (layers.where("scratch"), scratch))
    taken: list[str] = []
    for at, point in points:
        if hidden := next((vital for vital in _VITAL if _is_within(vital, point.path)), None):
            yield FieldError(path=(*at, "path"), message=f"would hide {hidden}, which the node needs")
        elif other := next((p for p in taken if _is_within(p, point.path) or _is_within(point.path, p)), None):
            yield FieldError(path=(*at, "path"), message=f"{point.path} overlaps the mount at {other}")
        else:
            taken.append(point.path)
    files = layers.each("files")
    yield from _repeats(files, "path", lambda first: f"another file already goes to {first.path}")
    for at, file in files:
        if cover := next((path for path in taken if _is_within(file.path, path)), None):
            yield FieldError(path=(*at, "path"), message=f"would be hidden by the mount at {cover}, which comes later")
        elif _is_within(file.path, AGENT_FOLDER):
            yield FieldError(path=(*at, "path"), message="lies in the agent's own folder")


def _scripts(layers: Layers, boot_timeout: timedelta) -> Iterator[FieldError]:
    for at, script in layers.each("pre_install") + layers.each("post_install"):
        if script.content is None:
            yield FieldError(path=at, message="has no content. `nodetide cluster apply` reads it from `path`")
        if script.timeout and script.timeout > boot_timeout:
            limit = f"pool {layers.pool}'s boot_timeout of {duration_text(boot_timeout)}"
            yield FieldError(path=(*at, "timeout"), message=f"is longer than {limit}, which would end it first")


def _cloud_init(layers: Layers) -> Iterator[FieldError]:
    for at, document in layers.each("cloud_init"):
        for key in document.keys() & _OUR_CLOUD_INIT_KEYS:
            hint = "For more users, use `users`" if key == "user" else "For a full host name, use `domain`"
            yield FieldError(path=(*at, key), message=f"is set by nodetide. {hint}")
        for key in document.keys() & _CLOUD_INIT_LISTS:
            if not isinstance(document[key], list):
                yield FieldError(path=(*at, key), message="must be a list")
                continue
            for index, item in enumerate(document[key]):
                if complaint := _complaint_about(key, item):
                    yield FieldError(path=(*at, key, index), message=complaint)


def _complaint_about(key: str, item: Any) -> str | None:
    """One such item makes cloud-init drop its whole list, and with it the agent."""
    if key in ("bootcmd", "runcmd"):
        is_words = isinstance(item, list) and not any(isinstance(word, dict | list) for word in item)
        return None if isinstance(item, str) or is_words else "must be a command. Put it in quotes"
    if key == "write_files" and not (isinstance(item, dict) and isinstance(item.get("path"), str)):
        return "must be a mapping with a path"
    return None


def _sources(layers: Layers) -> Iterator[FieldError]:
    for at, mount in layers.each("mounts"):
        if re.search(r":[^/\s]+@(?!tcp|o2ib)", mount.source) and mount.type != "lustre":
            yield FieldError(path=(*at, "source"), message="must hold no password, since it travels in custom data")
        elif mount.type in ("nfs", "nfs4") and mount.source.startswith("/"):
            yield FieldError(path=(*at, "source"), message="must be SERVER:/PATH for NFS. Otherwise, give its `type`")
    for at, file in layers.each("files"):
        if file.content == "" and file.path.endswith(".key"):
            yield FieldError(path=(*at, "source"), message="is empty, so it is no key")


def _repeats(items: list[Located], key: str, complaint: Callable[[Any], str]) -> Iterator[FieldError]:
    firsts: dict[object, Located] = {}
    for at, item in items:
        first_at, first = firsts.setdefault(getattr(item, key), (at, item))
        if first_at != at:
            yield FieldError(path=(*at, key), message=complaint(first))


def _is_within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)
