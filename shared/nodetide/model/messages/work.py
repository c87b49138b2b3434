"""The message on the `work` queue, with which the function app asks itself to reconcile a cluster."""

from datetime import datetime

from pydantic import BaseModel


class WorkMessage(BaseModel):
    """On the work queue: look after this cluster."""

    cluster: str
    # Also compare machines at rest with the cloud, and look for VMs without a record.
    reconcile: bool = False
    # Only the running requests have news.
    focused: bool = False
    # Only list the VMs, in at most so many pages, and make a reconcile if one is missing.
    watch: int = 0
    # With `reconcile`: that allowance, for the minute to come.
    watch_next: int = 0
    # With `reconcile`: when it first found that another reconcile had the turn.
    waits_since: datetime | None = None
