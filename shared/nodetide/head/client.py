"""The HTTP API, as an admin calls it."""

from typing import Any

from pydantic import BaseModel

from nodetide.head.api import Answer
from nodetide.head.status_client import StatusClient
from nodetide.head.why_client import WhyClient
from nodetide.model.api import views
from nodetide.model.api.callers import Caller
from nodetide.model.api.head_views import HeadIdentity, Polled
from nodetide.model.api.reports import CostReport, HistoryEntry
from nodetide.model.api.status import BudgetView, ClusterSummary, PoolView
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.setup import WITH_CONTENT
from nodetide.model.errors import BadInput
from nodetide.model.names import checked_name, is_name
from nodetide.model.records import backups
from nodetide.model.records.history import AuditEntry, DeadLetter
from nodetide.model.records.logs import Log


class Client(StatusClient, WhyClient):
    def cluster(self, name: str) -> views.ClusterView:
        return self.call(views.ClusterView, "GET", _under(name))

    def plan(self, spec: ClusterSpec) -> views.Plan:
        return self.call(views.Plan, "POST", _under(spec.name, "/plan"), json=_document(spec))

    def apply(self, spec: ClusterSpec, plan: views.Plan | None = None) -> views.Applied:
        """With a plan, only if the cluster is still as the plan found it."""
        condition = {} if plan is None else {"If-Match": plan.etag} if plan.etag else {"If-None-Match": "*"}
        return self.change(views.Applied, "PUT", _under(spec.name), json=_document(spec), headers=condition)

    def delete(self, name: str, force: bool) -> None:
        self.change(object, "DELETE", _under(name), params={"force": force})

    def pause(self, name: str, command: views.Pause) -> ClusterSummary:
        return self._post(ClusterSummary, _under(name, "/pause"), command)

    def resume(self, name: str) -> ClusterSummary:
        return self.change(ClusterSummary, "POST", _under(name, "/resume"))

    def reset(self, name: str, pool: str) -> PoolView:
        if not is_name(pool):
            raise BadInput(f"{pool[:60]!r} is not a pool's name. See `nodetide status {name}`.")
        return self.change(PoolView, "POST", _under(name, f"/pools/{pool}/reset"))

    def identity(self, name: str) -> HeadIdentity:
        return self.call(HeadIdentity, "GET", _under(name, "/identity"))

    def rotate_key(self, name: str, command: views.Rotate) -> views.Rotated:
        return self._post(views.Rotated, _under(name, "/rotate-key"), command)

    def nodes(self, name: str, every_machine: bool = False, **filters: object) -> list[views.NodeView]:
        return self.listed(list[views.NodeView], _under(name, "/nodes"), every_machine=every_machine, **filters)

    def requests(self, name: str, only_id: str | None = None, **filters: object) -> list[views.RequestView]:
        return self.listed(list[views.RequestView], _under(name, "/requests"), id=only_id, **filters)

    def up(self, name: str, command: views.Up) -> views.RequestView:
        return self._post(views.RequestView, _under(name, "/up"), command)

    def cancel(self, name: str, command: views.Cancel) -> views.RequestView:
        return self._post(views.RequestView, _under(name, "/cancel"), command)

    def down(self, name: str, command: views.Down) -> list[views.NodeView]:
        return self._post(list[views.NodeView], _under(name, "/down"), command)

    def keep(self, name: str, command: views.Keep) -> list[views.NodeView]:
        return self._post(list[views.NodeView], _under(name, "/keep"), command)

    def replace(self, name: str, command: views.Replace) -> list[views.NodeView]:
        return self._post(list[views.NodeView], _under(name, "/replace"), command)

    def poll_queues(self, name: str) -> Polled:
        return self.call(Polled, "POST", _under(name, "/poll-queues"))

    def logs(self, name: str, node: str, every_machine: bool) -> list[Log]:
        return self.call(list[Log], "GET", _under(name, "/logs"), params={"node": node, "every_machine": every_machine})

    def history(self, name: str, **filters: object) -> list[HistoryEntry]:
        return self.listed(list[HistoryEntry], _under(name, "/history"), **filters)

    def cost(self, name: str | None, **filters: object) -> CostReport:
        return self.call(CostReport, "GET", "/cost" if name is None else _under(name, "/cost"), params=filters)

    def budgets(self, name: str) -> list[BudgetView]:
        return self.call(list[BudgetView], "GET", _under(name, "/budgets"))

    def metrics_token(self, name: str | None) -> views.MetricsToken:
        return self.call(views.MetricsToken, "GET", "/metrics/token", params={"cluster": name and checked_name(name)})

    def rotate_metrics_token(self, name: str | None) -> None:
        self.change(object, "POST", "/metrics/rotate-token", params={"cluster": name and checked_name(name)})

    def audit(self, **filters: object) -> list[AuditEntry]:
        return self.listed(list[AuditEntry], "/audit", **filters)

    def orphans(self, name: str) -> list[views.OrphanView]:
        return self.listed(list[views.OrphanView], _under(name, "/orphans"))

    def settle_orphans(self, name: str, verb: str, vms: list[str]) -> views.Settled:
        return self.change(views.Settled, "POST", _under(name, f"/orphans/{verb}"), json={"names": vms})

    def settle_dead_letters(self, verb: str, ids: list[str]) -> views.Settled:
        return self.change(views.Settled, "POST", f"/dead-letters/{verb}", json={"names": ids})

    def dead_letters(self) -> list[DeadLetter]:
        return self.listed(list[DeadLetter], "/dead-letters")

    def origin(self) -> backups.Origin:
        return self.call(backups.Origin, "GET", "/backup")

    def rows_after(self, table: backups.Table, last: backups.SavedRow | None) -> list[backups.SavedRow]:
        place = {"partition": last.partition, "key": last.key} if last else {}
        return self.call(list[backups.SavedRow], "GET", "/backup/rows", params={"table": table} | place)

    def restore_rows(self, rows: list[backups.SavedRow]) -> backups.Added:
        return self.change(backups.Added, "PUT", "/restore/rows", json=backups.SavedRows(rows=rows).model_dump())

    def restore(self, name: str) -> backups.Restored:
        return self.change(backups.Restored, "POST", _under(name, "/restore"))

    def me(self) -> Caller:
        return self.call(Caller, "GET", "/me")

    def ticket(self) -> views.Pass:
        return self.call(views.Pass, "POST", "/tickets")

    def test_alert(self) -> None:
        self.change(object, "POST", "/alerts/test")

    def _post(self, shape: type[Answer], route: str, command: BaseModel) -> Answer:
        return self.change(shape, "POST", route, json=command.model_dump(mode="json"))


def _under(cluster: str, rest: str = "") -> str:
    return f"/clusters/{checked_name(cluster)}{rest}"


def _document(spec: ClusterSpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", context={WITH_CONTENT: True})
