"""Counting a cluster's nodes, so that a report need not read them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from nodetide.core import reasons
from nodetide.core.capacity.quotas import vm_counts
from nodetide.core.reports.alarms import alarms
from nodetide.core.reports.usage import HOUR, billed_since, floor, has_jobs, kind_of, late_prices, meter, tariffs
from nodetide.core.state import State
from nodetide.model.hostlist import fold
from nodetide.model.messages.events import OutOfService
from nodetide.model.names import pool_of
from nodetide.model.reasons import Reason
from nodetide.model.records.index import Label, NodeIndex
from nodetide.model.records.jobs import Kind
from nodetide.model.records.nodes import MachineState as S
from nodetide.model.records.nodes import Node
from nodetide.model.records.summary import CONDITIONS, Billed, Condition, Hour, Nodes, Summary, Trouble

_MOST_TROUBLES = 5
_OUT_OF_SERVICE: dict[S, Condition] = {S.DRAINING: "draining", S.KEPT: "kept"}


def summarise(state: State, before: Summary | None, now: datetime) -> tuple[Summary, list[Hour]]:
    """The state must hold all nodes. Also returns the hours that have ended."""
    machines = [machine for node in state.nodes.values() for machine in node.machines if billed_since(machine)]
    prices = tariffs(state.cluster.spec, map(kind_of, machines), before.billed if before else [])
    since = before.metered_until if before else min(filter(None, map(billed_since, machines)), default=now)
    hour = before.hour if before else Hour(start=floor(since, HOUR))
    (*ended, hour), until = meter(machines, prices, hour, since, now)
    running = Counter(kind_of(machine) for machine in machines if machine.state is not S.GONE)
    deleting = Counter(kind_of(machine) for machine in machines if machine.state is S.DELETING)
    summary = Summary(
        uid=state.cluster.uid,
        currency=state.cluster.spec.currency,
        taken_at=now,
        rows=len(state.nodes),
        pools=_by_condition(state, _conditions_of(state), out_of_service(state)),
        billed=[
            Billed(**dict(prices[kind]), machines=count, deleting=deleting[kind])
            for kind, count in sorted(running.items())
        ],
        late_prices=late_prices(state.cluster.spec, before.late_prices if before else [], prices.values()),
        troubles=list(_troubles(state))[:_MOST_TROUBLES],
        alarms=list(alarms(state, now)),
        metered_until=until,
        hour=hour,
    )
    return summary, ended


def brought_up_to_date(summary: Summary, state: State, index: NodeIndex) -> Summary:
    """With the counts of the index and the ledger, which do not wait for the next scan."""
    # Of the VMs that are being deleted, the ledger does not say which Azure had refused, and never billed.
    deleting, counts = Counter({(b.pool, b.size, b.priority): b.deleting for b in summary.billed}), dict[Kind, int]()
    for pool, size, priority, count in vm_counts(state.ledger):
        staying = count.machines - count.launching - count.deleting
        if billed := staying + min(count.deleting, deleting[pool, size, priority]):
            counts[pool, size, priority] = billed
    prices = tariffs(state.cluster.spec, counts, summary.billed)
    running = [Billed(**dict(prices[kind]), machines=count) for kind, count in sorted(counts.items())]
    labelled = {condition: index.having(condition) for condition in CONDITIONS}
    # Also those whose daemon has yet to register.
    ready = index.having("busy", "idle") | (index.having("booting") & index.having(Label.AWAITS_SNAPSHOT))
    pools = _by_condition(state, labelled, ready) if index.last_scan else summary.pools
    return summary.model_copy(update={"pools": pools, "billed": running})


def out_of_service(state: State) -> dict[str, OutOfService]:
    """By node, of those that would otherwise pass for being in service."""
    entries = state.head.out_of_service if state.head else []
    machines = ((entry, state.nodes[name].machine) for entry in entries for name in entry.nodes & state.nodes.keys())
    return {m.node: entry for entry, m in machines if m and m.state is S.READY and not m.illness}


def condition_of(node: Node) -> Condition | None:
    """By its own row."""
    machine = node.machine
    if machine is None:
        is_deleting = any(each.state is S.DELETING for each in node.machines)
        return "waiting" if node.wanted else "deleting" if is_deleting else None
    if machine.is_on_its_way:
        return "booting"
    if machine.state is S.READY:
        return "unhealthy" if machine.illness else "busy" if has_jobs(node, machine) else "idle"
    return _OUT_OF_SERVICE[machine.state]


def _conditions_of(state: State) -> dict[Condition, set[str]]:
    names: dict[Condition, set[str]] = {condition: set() for condition in CONDITIONS}
    for node in state.nodes.values():
        if condition := condition_of(node):
            names[condition].add(node.name)
    return names


def _by_condition(
    state: State, by_rows: Mapping[Condition, set[str]], ready: Collection[str]
) -> dict[str, dict[Condition, Nodes]]:
    """Adds what the ledger and the scheduler say."""
    found: dict[str, Condition] = {name: "waiting" for each in state.ledger.grants for name in each.nodes}
    found |= {name: condition for condition, names in by_rows.items() for name in names}
    for entry in state.head.out_of_service if state.head else []:
        closed: Condition = "unhealthy" if entry.state in ("down", "invalid") else "draining"
        found |= {name: closed for name in entry.nodes if name in ready}
    names: dict[str, dict[Condition, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, condition in found.items():
        names[pool_of(state.cluster.spec.name, name) or ""][condition].append(name)
    return {pool: {each: _nodes(own[each]) for each in CONDITIONS if each in own} for pool, own in names.items()}


def _troubles(state: State) -> Iterator[Trouble]:
    """Of machines that are still there. The cause that most nodes share comes first."""
    names, examples = defaultdict(list), dict[str, Reason]()
    closed = out_of_service(state)
    for node in state.nodes.values():
        refusal = next((machine.deletion_refusal for machine in node.machines if machine.state is S.DELETING), None)
        reason = refusal or (node.machine.reason if node.machine else None)
        if entry := None if reason else closed.get(node.name):
            # An admin's reasons differ from node to node.
            reason = reasons.out_of_service(entry)
        if reason and not reasons.is_intended(reason):
            names[cause := reason.message if entry else reason.code].append(node.name)
            examples.setdefault(cause, reason)
    for cause in sorted(names, key=lambda cause: -len(names[cause])):
        yield Trouble(nodes=_nodes(names[cause]), reason=examples[cause])


def _nodes(names: Collection[str]) -> Nodes:
    return Nodes(count=len(names), names=fold(names))
