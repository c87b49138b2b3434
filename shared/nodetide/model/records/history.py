"""What the history table holds besides past machines and logs: dead letters, the audit log and open alerts."""

from datetime import datetime

from pydantic import BaseModel

from nodetide.model.api.reports import HistoryEntry
from nodetide.model.api.status import Problem
from nodetide.model.hostlist import Hosts


class DeadLetter(BaseModel):
    id: str
    time: datetime
    queue: str
    cluster: str | None
    cause: str
    size: int
    body: str
    # When it first reached its queue, and when it is next sent again. One that can never succeed is not.
    queued_at: datetime | None = None
    retry_at: datetime | None = None
    # It says that these nodes have jobs, so none of them is deleted while it is here.
    busy: Hosts = set()


class WatchedGroup(BaseModel):
    subscription: str
    name: str
    # When the cluster file last named it, or something of the cluster was last found there.
    used_at: datetime


class WatchedGroups(BaseModel):
    """The resource groups in which a cluster's VMs may still appear. This row outlives the cluster."""

    groups: list[WatchedGroup] = []
    # What is left there, once the cluster is gone.
    orphans: list[str] = []


class AuditEntry(BaseModel):
    id: str
    time: datetime
    who: str
    who_id: str
    action: str
    cluster: str | None
    detail: str
    # The answer's HTTP status. None while the change is under way, or if the function died during it.
    status: int | None


class IdempotencyRecord(BaseModel):
    """A change that came with an idempotency key, or a ticket that has been used."""

    fingerprint: str
    at: datetime
    status: int | None = None
    # Deflated, in base64. None if it was too large to keep.
    answer: str | None = None


class MetricsTokenRecord(BaseModel):
    """The token derives from this and the deployment's secret. It has no row until it is first rotated."""

    nonce: str = ""


class Incident(BaseModel):
    id: str
    cluster: str | None
    problem: Problem
    began_at: datetime
    # The webhook has taken the news of its beginning.
    is_told: bool = False
    ended_at: datetime | None = None


class PastMachines(BaseModel):
    """Some of those that existed on one day, or in one month."""

    machines: list[HistoryEntry]


class Pruning(BaseModel):
    """The walk through the history table that removes what is too old."""

    began_at: datetime | None = None
    # The partition and the key that it has got to. None once it has reached the end.
    after: tuple[str, str] | None = None
    # One walk has ended, and has filed the machines of earlier releases under their days.
    has_filed_all: bool = False
    idempotency_pruned_at: datetime | None = None
