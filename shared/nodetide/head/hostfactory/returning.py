"""Returns of machines, and the hosts that the scheduler should return."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from nodetide.head.head_api import HeadApi
from nodetide.head.hostfactory import answers
from nodetide.head.hostfactory.answers import Answer, Status, about
from nodetide.head.hostfactory.inputs import Host, HostsReturned
from nodetide.head.hostfactory.tickets import Returning, Ticket, Tickets
from nodetide.head.outbox import Outbox
from nodetide.head.returns import return_event, returns_of
from nodetide.model.api.head_views import MachineView
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.messages import events
from nodetide.model.names import pool_of

_SEND_AGAIN_AFTER = timedelta(minutes=1)


class Returns:
    def __init__(self, cluster: str, api: HeadApi, tickets: Tickets) -> None:
        self._cluster, self._api, self._tickets, self._outbox = cluster, api, tickets, Outbox(cluster)

    def return_machines(self, returned: HostsReturned) -> Answer:
        """Through the queue alone, since a thousand nodes take the function app some seconds."""
        now, hosts = self._outbox.stamp(), list(map(self._returning, returned.machines))
        ticket = Ticket(id=f"ret-{uuid.uuid4()}", time=now, sent_at=now, returning=hosts)
        ours = sum(host.holding is not None for host in hosts)
        if returned.dry_run:
            return about(ticket.id, "complete", f"Dry run, so nothing was changed. {ours} would be returned.")
        self._send(ticket)
        return (
            about(ticket.id, "running", f"Returning {ours}.{_strangers(hosts)}") if ours else self._status(ticket, {})
        )

    def statuses(self, tickets: Sequence[Ticket]) -> list[Answer]:
        by_node = defaultdict(list)
        try:
            overview = self._api.overview(machines=True)
        except (OperationFailed, BadInput) as trouble:
            return [about(ticket.id, "running", f"The return is stored. {trouble}") for ticket in tickets]
        for machine in overview.machines:
            by_node[machine.node].append(machine)
        for host in (host for ticket in tickets for host in ticket.returning or ()):
            if host.holding and pool_of(self._cluster, host.holding.node) not in overview.known_pools:
                host.holding = None
        return [self._status(ticket, by_node) for ticket in tickets]

    def wanted_back(self, hosts: Sequence[Host]) -> Answer:
        """Any failure is raised, so silence never reads as hosts that are gone."""
        held = [(holding, host.name) for host in hosts if (holding := host.in_cluster(self._cluster))]
        names = {holding.node: name for holding, name in held}
        asked = [holding for holding, _ in held]
        recalls = self._api.recalls(asked) if held or not hosts else []
        requests = [
            {
                "machine": names.get(recall.node) or recall.host,
                "machineId": recall.vm or "",
                "gracePeriod": recall.seconds_left,
                "message": f"{recall.reason.code}: {recall.reason.message}" if recall.reason else "",
            }
            for recall in recalls
        ]
        return {"status": "complete", "message": f"{len(requests)} to return.", "requests": requests}

    def _returning(self, host: Host) -> Returning:
        holding = host.in_cluster(self._cluster)
        return Returning(name=host.name or (holding.node if holding else ""), id=host.id or "", holding=holding)

    def _send(self, ticket: Ticket) -> None:
        """Always with the ticket's first time, which spares a later machine of the same name."""
        holdings = [host.holding for host in ticket.returning or () if host.holding]
        sent = list(returns_of(self._cluster, ticket.time, {holding.vm for holding in holdings if holding.vm}))
        if nodes := {holding.node for holding in holdings if not holding.vm}:
            sent.append(return_event(self._cluster, ticket.time, events.ScaleDown(returned=True, nodes=nodes)))
        for event in sent:
            self._outbox.keep(events.event_bytes(event).decode())
        self._tickets.keep(ticket.model_copy(update={"sent_at": datetime.now(UTC)}))

    def _status(self, ticket: Ticket, by_node: dict[str, list[MachineView]]) -> Answer:
        hosts = ticket.returning or []
        meant = [_meant(host, ticket.time, by_node) for host in hosts]
        is_unheard = any(m and m.phase != "leaving" and (m.lent or m.phase in ("starting", "ready")) for m in meant)
        if is_unheard and datetime.now(UTC) > ticket.sent_at + _SEND_AGAIN_AFTER and not self._outbox.waiting():
            self._send(ticket)
        machines = list(map(answers.of_returned_machine, hosts, meant))
        results = [machine["result"] for machine in machines]
        status: Status = (
            "running" if "executing" in results else "complete_with_error" if "fail" in results else "complete"
        )
        return about(
            ticket.id, status, f"{results.count('succeed')} of {len(hosts)} gone.{_strangers(hosts)}", machines
        )


def _meant(host: Returning, time: datetime, by_node: dict[str, list[MachineView]]) -> MachineView | None:
    if (holding := host.holding) is None:
        return None
    candidates = by_node.get(holding.node, [])
    return next((m for m in candidates if (m.vm == holding.vm if holding.vm else m.asked_at <= time)), None)


def _strangers(hosts: Sequence[Returning]) -> str:
    names = ", ".join(
        host.name or host.id or "one that needs a name or a machineId" for host in hosts if host.holding is None
    )
    return f" Left alone, since this cluster has no such host: {shortened(names, 300)}." if names else ""
