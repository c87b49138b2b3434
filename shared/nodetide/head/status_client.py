"""The two calls that `status` and completion need, apart from the rest, whose models take a while to import."""

from nodetide.head.api import Api
from nodetide.model.api.status import ClusterSummary, Status
from nodetide.model.names import checked_name


class StatusClient(Api):
    def clusters(self) -> list[ClusterSummary]:
        return self.listed(list[ClusterSummary], "/clusters")

    def status(self, name: str, afresh: bool) -> Status:
        return self.call(Status, "GET", f"/clusters/{checked_name(name)}/status", params={"afresh": afresh})
