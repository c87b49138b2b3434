"""How nodes are set up, checked and placed. The cluster and each pool take these keys."""

import base64
from datetime import timedelta
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from nodetide.model.config import setup_values as kinds
from nodetide.model.config import values

MAX_CUSTOM_DATA_BYTES = 65_535
# Azure allows 50, and four are ours.
MAX_TAGS = 46
# Sealed and encoded, they must fit one table row.
MAX_FILES_BYTES = 160 * 1024
# In a serialisation's context. Only the call that applies a cluster file sets it.
WITH_CONTENT = "with_content"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def unless_given(default: Any, description: str, **limits: Any) -> Any:
    """Left out of the JSON while it has its default, so that a release which lacks the key can read the rest."""
    return Field(default, description=description, exclude_if=lambda value: value == default, **limits)


def short_for(key: str, long_form: Any) -> BeforeValidator:
    def lengthen(value: Any) -> Any:
        return {key: value} if isinstance(value, str) else value

    return BeforeValidator(lengthen, json_schema_input_type=str | long_form)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | None) else [value]


class Group(Section):
    name: kinds.NewAccountName
    gid: kinds.AccountId


class User(Section):
    name: kinds.NewAccountName
    uid: kinds.AccountId
    gid: kinds.AccountId | None = Field(None, description="The user's first group. By default, the uid.")
    groups: Annotated[list[kinds.AccountName], BeforeValidator(values.as_list)] = []
    ssh_keys: Annotated[list[kinds.UserKey], BeforeValidator(_listed)] = []
    sudo: bool = False
    shell: kinds.AccountPath = "/bin/bash"
    home: kinds.AccountPath | None = Field(None, description="By default, /home/NAME.")


class Mount(Section):
    source: kinds.Line
    path: kinds.NodePath
    type: kinds.FsType = "nfs"
    options: kinds.MountOptions = "defaults"


class DataDisk(Section):
    path: kinds.NodePath
    size_gb: Annotated[values.Count, Field(ge=1, le=32_767)]
    type: kinds.DiskType = "StandardSSD_LRS"
    filesystem: kinds.Filesystem = "ext4"


class Scratch(Section):
    path: kinds.NodePath
    encrypt: bool = False
    filesystem: kinds.Filesystem = "ext4"


class OsDisk(Section):
    size_gb: Annotated[values.Count, Field(ge=1, le=4095)] | None = None
    type: kinds.DiskType | None = None
    ephemeral: bool = False


class Proxy(Section):
    url: kinds.ProxyUrl
    no_proxy: Annotated[list[kinds.ProxyException], BeforeValidator(values.as_list)] = []


class Script(Section):
    path: kinds.Line = Field(description="Relative to the cluster file.")
    args: Annotated[list[kinds.Text], Field(max_length=100)] = []
    timeout: kinds.SomeTime | None = Field(None, description="By default, what is left of boot_timeout.")
    content: kinds.Text | None = Field(None, description="The script itself. The command line reads it from `path`.")


class File(Section):
    source: kinds.Line = Field(description="Relative to the cluster file.")
    path: kinds.FilePath
    owner: kinds.Owner = "root"
    mode: kinds.Mode = "600"
    restart: kinds.Unit | None = Field(None, description="A systemd unit that must read the file.")
    content: str | None = Field(None, repr=False, description="In base64. The command line reads it from `source`.")
    digest: str | None = Field(None, description="Stands for content that the cluster already holds.")

    @field_validator("content")
    @classmethod
    def _is_base64(cls, content: str | None) -> str | None:
        base64.b64decode(content or "", validate=True)
        return content

    @model_serializer(mode="wrap")
    def _hide_content(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        is_shown = (info.context or {}).get(WITH_CONTENT)
        return {key: value for key, value in dump(self).items() if key != "content" or is_shown}


class Check(Section):
    command: Annotated[
        list[kinds.Text],
        Field(min_length=1, description="A line for the shell, or a program with its arguments."),
        BeforeValidator(lambda value: ["sh", "-c", value] if isinstance(value, str) else value, str | list[str]),
    ]
    timeout: kinds.SomeTime = Field(timedelta(seconds=30), json_schema_extra={"default": "30s"})


class Health(Section):
    interval: kinds.SomeTime = Field(timedelta(minutes=1), json_schema_extra={"default": "1m"})
    min_free_mb: values.Count = Field(200, description="On the OS disk, the data disks and the scratch disk.")
    memory: bool = True
    gpus: bool = True
    checks: Annotated[list[Annotated[Check, short_for("command", Check)]], BeforeValidator(_listed)] = []

    @model_serializer(mode="wrap")
    def _only_given(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A pool overrides only the keys that it names, so which those are must be stored."""
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}

    def under(self, pool: "Health") -> "Health":
        own = {key: getattr(pool, key) for key in pool.model_fields_set}
        return self.model_copy(update=own | {"checks": self.checks + pool.checks})


class Plan(Section):
    publisher: kinds.Line
    product: kinds.Line
    name: kinds.Line


ScriptOrPath = Annotated[Script, short_for("path", Script)]
Scripts = Annotated[list[ScriptOrPath], BeforeValidator(_listed, ScriptOrPath | list[ScriptOrPath])]
CloudInit = dict[str, JsonValue]


class Setup(Section):
    domain: kinds.Domain | None = unless_given(None, "Makes each node's full name NODE.DOMAIN.")
    groups: list[Group] = unless_given([], "Groups with fixed ids.")
    users: list[User] = unless_given([], "Users with fixed ids.")
    directory_user: kinds.Line | None = unless_given(None, "A user whom the directory service must resolve.")
    mounts: list[Mount] = unless_given([], "Shared folders, as in fstab.")
    data_disks: list[DataDisk] = unless_given([], "Empty disks that come and go with each VM.", max_length=64)
    scratch: Annotated[Scratch, short_for("path", Scratch)] | None = unless_given(None, "The size's local disks.")
    os_disk: OsDisk | None = unless_given(None, "By default, as the image and Azure have it.")
    proxy: Annotated[Proxy, short_for("url", Proxy)] | None = unless_given(None, "An HTTP proxy.")
    pre_install: Scripts = unless_given([], "Runs before users, files and disks are set up.")
    post_install: Scripts = unless_given([], "Runs after them.")
    cloud_init: Annotated[list[CloudInit], BeforeValidator(_listed, str | CloudInit | list[str | CloudInit])] = (
        unless_given([], "Your own cloud-config: a path relative to the cluster file, or a mapping.")
    )
    files: list[File] = unless_given([], "Delivered after enrolment, and never in custom data.", max_length=100)
    health: Health | None = unless_given(None, "Checked before the first job, and from then on.")
    ssh_between_nodes: bool | None = unless_given(None, "Users log in from node to node. By default, true.")
    daemon: kinds.Unit | None = unless_given(None, "The scheduler's systemd unit, which is started last.")

    proximity_group: kinds.ProximityGroup | None = unless_given(None, "True for one of the pool's own, or an id.")
    accelerated_networking: bool | None = unless_given(None, "By default, false.")
    identity: kinds.Identity | None = unless_given(None, "The VMs' managed identity: system, or an id.")
    tags: dict[kinds.TagName, kinds.TagValue] = unless_given({}, "For each VM and NIC.", max_length=MAX_TAGS)

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in Setup.model_fields}

    def under(self, pool: "Setup") -> "Setup":
        """A pool adds to the cluster's lists and tags, and overrides the rest."""
        merged: dict[str, Any] = {}
        for key in Setup.model_fields:
            general, own = getattr(self, key), getattr(pool, key)
            if isinstance(general, list):
                merged[key] = general + own
            elif isinstance(general, dict):
                merged[key] = general | own
            elif isinstance(general, Health) and own:
                merged[key] = general.under(own)
            else:
                merged[key] = general if own is None else own
        return Setup.model_construct(**merged)
