"""The message on the `work` queue, with which the function app asks itself to reconcile a cluster."""

from datetime import datetime

from pydantic import BaseModel


class WorkMessage(BaseModel):
    """On the work queue: look after this cluster."""

    cluster: str
    # From the timer: also compare machines at rest with the cloud, and scan all rows if it is time to.
    reconcile: bool = False
    # Only list the VMs, in at most so many pages, and make a reconcile if one is missing.
    watch: int = 0
    # With `reconcile`: that allowance, for the minute to come.
    watch_next: int = 0
    # The key of a request that came through the API, to be begun first.
    request: str | None = None
    # Only earlier releases set these.
    focused: bool = False
    waits_since: datetime | None = None
