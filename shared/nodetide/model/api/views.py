"""What the HTTP API takes and gives. The CLI's `--json` prints the same shapes."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, IPvAnyAddress, field_validator

from nodetide.model.api.callers import Signature
from nodetide.model.api.status import BackOffView, ClusterSummary
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.values import Duration
from nodetide.model.hostlist import Hosts
from nodetide.model.hostlist_syntax import MAX_HOSTS
from nodetide.model.reasons import Reason, Unmet
from nodetide.model.records.cluster import SizeFacts
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import RequestState


class ClusterView(ClusterSummary):
    spec: ClusterSpec
    sizes: dict[str, SizeFacts]
    cores: int
    head_heard_at: datetime | None
    head_is_silent: bool
    orphans: list[str]
    set_aside: list[BackOffView]
    alarms: list[Reason]
    unmet: list[Unmet] = []
    applied: Signature | None = None
    etag: str = ""


class Change(BaseModel):
    path: str
    before: Any
    after: Any


class Applied(BaseModel):
    name: str
    revision: int
    created: bool
    changes: list[Change]
    # Nodes whose machines will be replaced, and nodes that the file no longer has.
    outdated: Hosts = set()
    surplus: Hosts = set()
    # Slurm's lines that go, each after "- ", and that come, each after "+ ".
    slurm_lines: list[str] = []
    warnings: list[str] = []


class Plan(BaseModel):
    """What applying a file would change."""

    changes: list[Change]
    # For `If-Match`. None if there is no such cluster yet.
    etag: str | None
    # Set if the present file is someone else's.
    overwrites: Signature | None
    # As `Applied` would have them.
    outdated: Hosts = set()
    surplus: Hosts = set()
    slurm_lines: list[str] = []
    warnings: list[str] = []


class NodeView(BaseModel):
    name: str
    pool: str
    state: MachineState
    size: str
    priority: str
    zone: str | None
    address: str | None
    vm: str
    reason: Reason | None
    busy: bool
    timeline: dict[MachineState, datetime]
    kept_until: datetime | None
    # The keys of the cluster file that have changed since the machine was made.
    outdated: list[str] = []
    slots: int = 1
    resource_group_id: str | None = None


class RequestView(BaseModel):
    id: str
    state: RequestState
    asked: int
    ready: int
    reason: Reason | None
    nodes: Hosts
    origin: str
    created_at: datetime
    finished_at: datetime | None
    tags: dict[str, str] = {}
    environment: dict[str, str] = {}
    pools: list[str] = []


class MetricsToken(BaseModel):
    token: str


class OrphanView(BaseModel):
    vm: str
    node: str | None
    size: str
    priority: str
    zone: str | None
    status: str
    resource_group: str


class Chosen(BaseModel):
    """VMs, or dead letters."""

    names: list[str] = Field(min_length=1, max_length=MAX_HOSTS)


class Settled(BaseModel):
    done: list[str]
    # With the cause for each.
    refused: dict[str, str]


class Keep(BaseModel):
    nodes: Hosts
    duration: Duration

    @field_validator("duration")
    @classmethod
    def _is_some_time(cls, duration: timedelta) -> timedelta:
        if not duration:
            raise ValueError("must be at least 1s")
        return duration


class Up(BaseModel):
    id: str = Field(min_length=1, max_length=256)
    pool: str
    count: int = Field(ge=1, le=MAX_HOSTS)
    all_or_nothing: bool = False


class Down(BaseModel):
    nodes: Hosts
    force: bool = False


class _Strict(BaseModel):
    # The first release's bodies pass unknown fields over, and have to go on so.
    model_config = ConfigDict(extra="forbid")


class Replace(_Strict):
    nodes: Hosts


class Cancel(_Strict):
    id: str = Field(min_length=1, max_length=256)


class Pause(_Strict):
    note: str = Field("", max_length=200)


class Rotate(_Strict):
    overlap: Duration = Field(timedelta(hours=1), json_schema_extra={"default": "1h"})


class Rotated(BaseModel):
    key_number: int
    old_key_until: datetime


class Pass(BaseModel):
    """A ticket for the web page, or the session that the page gets for it."""

    token: str = Field(repr=False)
    expires_at: datetime


class Claim(BaseModel):
    """An instance of a scale set says which it is, as its metadata service tells it."""

    name: Annotated[str, Field(max_length=64)]
    vm_id: Annotated[str, Field(max_length=64)]


class InstanceSlot(BaseModel):
    """With `proceed`, what a single VM has in its custom data."""

    next: Literal["proceed", "wait", "stop"]
    node: str | None = None
    url: str | None = None
    token: str | None = None


class Enrolment(BaseModel):
    credential_digest: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    address: IPvAnyAddress
    # Both end up in other machines' files, one to a line.
    host_key: Annotated[str, Field(pattern=r"^(ssh|ecdsa)-[a-z0-9-]{1,40} [A-Za-z0-9+/]{4,3000}={0,3}$")] | None = None
    listens: bool = False
    checks_signatures: bool = False

    @field_validator("address")
    @classmethod
    def _has_no_zone(cls, address: IPvAnyAddress) -> IPvAnyAddress:
        if "%" in str(address):
            raise ValueError("must be a plain address")
        return address


class Report(BaseModel):
    # `started`: the daemon runs. The answer is `wait` until the scheduler has seen it.
    status: Literal["ready", "started", "failed", "evicted", "unhealthy", "healthy"]
    # With `ready`: the agent has a daemon to start, and can wait for its registration.
    has_daemon: bool = False
    step: str = Field("", pattern=r"^[\w -]{0,40}$")
    detail: str = ""
    output: str = Field("", max_length=100_000)
    # When a scheduled event is due.
    due: datetime | None = None

    @field_validator("due", mode="before")
    @classmethod
    def _as_azure_writes_it(cls, text: Any) -> datetime | None:
        """An event that has begun has no date, and no report is to be lost for an odd one."""
        try:
            return parsedate_to_datetime(str(text)).astimezone(UTC)
        except (ValueError, OverflowError):
            return None


class Verdict(BaseModel):
    """What an agent is to do next: go on, ask again in a moment, or give up."""

    next: Literal["proceed", "wait", "stop"]
    # The scheduler has yet to see the daemon, so the agent is to report `started` until it has.
    awaits_registration: bool = False
