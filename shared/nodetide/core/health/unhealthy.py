"""A machine that turns unhealthy takes no new job. It is replaced, unless much of its pool fails too."""

from collections.abc import Iterable, Iterator, Set
from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.facts import Fact, MarkedForReplacement, MassFailureSeen, Recovered, ReportedUnhealthy
from nodetide.core.machines.release import replace
from nodetide.core.state import Draft, State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.setup import Health
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import BackOff, Ledger, Scope
from nodetide.model.records.nodes import HealthFailure, Machine, MachineState, Node

FEWEST_IN_A_MASS_FAILURE = 3
# Machines that were given up as unhealthy this recently count as unhealthy together with those that are now.
TOGETHER = timedelta(minutes=10)
# After this, new nodes may start. If they stay healthy, the unhealthy ones become the few and are replaced.
LAUNCH_PAUSE = timedelta(minutes=10)
_LONGEST_CHECK = timedelta(seconds=30)


def mark_unhealthy(draft: Draft, machine: Machine, reason: Reason, event_time: datetime | None = None) -> None:
    failure = machine.illness
    if machine.state is not MachineState.READY:
        return
    if failure is None:
        machine.illness, machine.reason = HealthFailure(since=draft.now, event_time=event_time), reason
        draft.tell_head()
    elif bool(event_time) != bool(failure.event_time):
        failure.event_time, failure.also_by_agent = failure.event_time or event_time, True


def recover(draft: Draft, machine: Machine, event_time: datetime | None = None) -> None:
    """Only whoever found it unhealthy can call it healthy: the agent, or the sender of events."""
    failure = machine.illness
    if machine.state is not MachineState.READY or failure is None:
        return
    ends_event = event_time is not None and failure.event_time is not None and event_time > failure.event_time
    if failure.also_by_agent and (ends_event or event_time is None):
        failure.event_time, failure.also_by_agent = None if ends_event else failure.event_time, False
    elif ends_event or (event_time is None and failure.event_time is None):
        machine.illness = machine.reason = None
        draft.tell_head()


def on_reported_unhealthy(draft: Draft, fact: ReportedUnhealthy) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.asked_at < fact.at and not _has_recovered_since(node.machine, fact.at):
            mark_unhealthy(draft, node.machine, fact.reason, fact.at)


def on_recovered(draft: Draft, fact: Recovered) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and not _has_recovered_since(node.machine, fact.at):
            node.machine.healthy_as_of = fact.at
            recover(draft, node.machine, fact.at)


def on_mass_failure_seen(draft: Draft, fact: MassFailureSeen) -> None:
    pool, scope = draft.pool(fact.pool), Scope(pool=fact.pool)
    if fact.alarm and not pool.outbreak:
        pause = BackOff(scope=scope, reason=fact.alarm, failed_at=draft.now, until=draft.now + LAUNCH_PAUSE)
        draft.ledger.set_aside.append(pause)
    elif pool.outbreak and not fact.alarm:
        pool.outbreak_ended_at = draft.now
        ours = [entry for entry in draft.ledger.set_aside if entry.scope == scope and entry.reason.kind == "unhealthy"]
        draft.ledger.set_aside = [entry for entry in draft.ledger.set_aside if entry not in ours]
    pool.outbreak = fact.alarm
    draft.tell_head()


def on_marked_for_replacement(draft: Draft, fact: MarkedForReplacement) -> None:
    for node in draft.known_nodes(fact.nodes):
        machine = node.machine
        if machine and machine.illness and is_unhealthy(node) and not draft.pool(node.pool).outbreak:
            # The sender of an event asks for its nodes itself.
            replace(draft, node, machine.reason, ask_again=machine.illness.event_time is None)


def is_unhealthy(node: Node) -> bool:
    return node.machine is not None and node.machine.state is MachineState.READY and node.machine.illness is not None


def mass_failures(state: State, unhealthy: Set[str], now: datetime) -> Iterator[MassFailureSeen]:
    """Where the alarm has to change. The state must hold some of each pool's unhealthy nodes."""
    for name, pool in state.ledger.pools.items():
        own = unhealthy & pool.occupied
        known = [n.machine for n in state.nodes.values() if n.machine and n.name in own and is_unhealthy(n)]
        count = len(own) + sum(now < time + TOGETHER for time in pool.given_up_ill)
        alarm = None
        if known and count >= max(FEWEST_IN_A_MASS_FAILURE, len(pool.occupied) / 2):
            alarm = reasons.mass_failure(name, [*own], min(known, key=_unhealthy_since).reason)
        if alarm != pool.outbreak:
            yield MassFailureSeen(pool=name, alarm=alarm)


def due_for_replacement(state: State, now: datetime) -> Fact:
    due = ((node.name, patience_ends(state.cluster.spec, state.ledger, node)) for node in state.nodes.values())
    return MarkedForReplacement(nodes=[name for name, time in due if time and now >= time])


def patience_ends(spec: ClusterSpec, ledger: Ledger, node: Node) -> datetime | None:
    """By then every other node has run its checks, and we know whether this one is alone."""
    pool = ledger.of_pool(node.pool)
    if node.machine is None or not is_unhealthy(node) or pool.outbreak or node.pool not in spec.pools:
        return None
    interval = (spec.setup_of(node.pool).health or Health()).interval
    # The same wait follows a mass failure, for those that have yet to notice that it is over.
    since = max(filter(None, (_unhealthy_since(node.machine), pool.outbreak_ended_at)))
    return since + interval + min(interval, _LONGEST_CHECK) if len(pool.occupied) >= FEWEST_IN_A_MASS_FAILURE else since


def not_spared(state: State, names: Iterable[str], at: datetime) -> list[str]:
    """Of the nodes that an event calls unhealthy, those to release at once."""

    def is_spared(node: Node) -> bool:
        in_mass_failure = is_unhealthy(node) and state.ledger.of_pool(node.pool).outbreak is not None
        return in_mass_failure or (node.machine is not None and _has_recovered_since(node.machine, at))

    return [name for name in names if not (name in state.nodes and is_spared(state.nodes[name]))]


def _unhealthy_since(machine: Machine) -> datetime:
    assert machine.illness is not None
    return machine.illness.since


def _has_recovered_since(machine: Machine, at: datetime) -> bool:
    return machine.healthy_as_of is not None and machine.healthy_as_of > at
