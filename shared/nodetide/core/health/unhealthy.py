"""A machine that turns unhealthy takes no new job. It is replaced, unless so many are ill that the cause is shared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from nodetide.core import reasons
from nodetide.core.facts import Condemned, Fact, OutbreakSeen, Recovered, Sickened
from nodetide.core.machines.release import replace
from nodetide.core.state import Draft, State
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.setup import Health
from nodetide.model.reasons import Reason
from nodetide.model.records.ledger import Ledger, PoolLedger, Scope, SetAside
from nodetide.model.records.nodes import Illness, Machine, MachineState, Node

FEWEST_IN_AN_OUTBREAK = 3
# Machines that were given up as ill this recently count as ill together with those that are now.
TOGETHER = timedelta(minutes=10)
# After this, new nodes may start. If they stay healthy, the ill ones become the few and are replaced.
LAUNCH_PAUSE = timedelta(minutes=10)
_LONGEST_CHECK = timedelta(seconds=30)


def fall_ill(draft: Draft, machine: Machine, reason: Reason, event_time: datetime | None = None) -> None:
    illness = machine.illness
    if machine.state is not MachineState.READY:
        return
    if illness is None:
        machine.illness, machine.reason = Illness(since=draft.now, event_time=event_time), reason
        draft.tell_head()
    elif bool(event_time) != bool(illness.event_time):
        illness.event_time, illness.also_by_agent = illness.event_time or event_time, True


def recover(draft: Draft, machine: Machine, event_time: datetime | None = None) -> None:
    """Only whoever found the illness can end it: the agent, or the sender of events."""
    illness = machine.illness
    if machine.state is not MachineState.READY or illness is None:
        return
    ends_event = event_time is not None and illness.event_time is not None and event_time > illness.event_time
    if illness.also_by_agent and (ends_event or event_time is None):
        illness.event_time, illness.also_by_agent = None if ends_event else illness.event_time, False
    elif ends_event or (event_time is None and illness.event_time is None):
        machine.illness = machine.reason = None
        draft.tell_head()


def on_sickened(draft: Draft, fact: Sickened) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and node.machine.asked_at < fact.at and not _has_recovered_since(node.machine, fact.at):
            fall_ill(draft, node.machine, fact.reason, fact.at)


def on_recovered(draft: Draft, fact: Recovered) -> None:
    for node in draft.known_nodes(fact.nodes):
        if node.machine and not _has_recovered_since(node.machine, fact.at):
            node.machine.healthy_as_of = fact.at
            recover(draft, node.machine, fact.at)


def on_outbreak_seen(draft: Draft, fact: OutbreakSeen) -> None:
    pool, scope = draft.pool(fact.pool), Scope(pool=fact.pool)
    if fact.alarm and not pool.outbreak:
        pause = SetAside(scope=scope, reason=fact.alarm, failed_at=draft.now, until=draft.now + LAUNCH_PAUSE)
        draft.ledger.set_aside.append(pause)
    elif pool.outbreak and not fact.alarm:
        pool.outbreak_ended_at = draft.now
        ours = [entry for entry in draft.ledger.set_aside if entry.scope == scope and entry.reason.kind == "unhealthy"]
        draft.ledger.set_aside = [entry for entry in draft.ledger.set_aside if entry not in ours]
    pool.outbreak = fact.alarm
    draft.tell_head()


def on_condemned(draft: Draft, fact: Condemned) -> None:
    for node in draft.known_nodes(fact.nodes):
        machine = node.machine
        if machine and machine.illness and is_ill(node) and not draft.pool(node.pool).outbreak:
            # The sender of an event asks for its nodes itself.
            replace(draft, node, machine.reason, ask_again=machine.illness.event_time is None)


def is_ill(node: Node) -> bool:
    return node.machine is not None and node.machine.state is MachineState.READY and node.machine.illness is not None


def outbreaks(state: State, now: datetime) -> Iterator[OutbreakSeen]:
    """Where the alarm has to change. The state must hold all nodes."""
    ill = defaultdict(list)
    for node in filter(is_ill, state.nodes.values()):
        ill[node.pool].append(node)
    for name, pool in state.ledger.pools.items():
        count = len(ill[name]) + sum(now < time + TOGETHER for time in pool.given_up_ill)
        alarm = None
        if ill[name] and count >= max(FEWEST_IN_AN_OUTBREAK, len(pool.occupied) / 2):
            first = min((node.machine for node in ill[name] if node.machine), key=_ill_since)
            alarm = reasons.outbreak(name, [node.name for node in ill[name]], first.reason)
        if alarm != pool.outbreak:
            yield OutbreakSeen(pool=name, alarm=alarm)


def condemnations(state: State, now: datetime) -> Fact:
    due = ((node.name, patience_ends(state.cluster.spec, state.ledger, node)) for node in state.nodes.values())
    return Condemned(nodes=[name for name, time in due if time and now >= time])


def patience_ends(spec: ClusterSpec, ledger: Ledger, node: Node) -> datetime | None:
    """By then every other node has run its checks, and we know whether this one is alone."""
    pool = ledger.pools.get(node.pool, PoolLedger())
    if node.machine is None or not is_ill(node) or pool.outbreak or node.pool not in spec.pools:
        return None
    interval = (spec.setup_of(node.pool).health or Health()).interval
    # The same wait follows an outbreak, for those that have yet to notice that it is over.
    since = max(filter(None, (_ill_since(node.machine), pool.outbreak_ended_at)))
    return since + interval + min(interval, _LONGEST_CHECK) if len(pool.occupied) >= FEWEST_IN_AN_OUTBREAK else since


def not_spared(state: State, names: Iterable[str], at: datetime) -> list[str]:
    """Of the nodes that an event calls unhealthy, those to give back at once."""

    def is_spared(node: Node) -> bool:
        in_outbreak = is_ill(node) and state.ledger.pools[node.pool].outbreak is not None
        return in_outbreak or (node.machine is not None and _has_recovered_since(node.machine, at))

    return [name for name in names if not (name in state.nodes and is_spared(state.nodes[name]))]


def _ill_since(machine: Machine) -> datetime:
    assert machine.illness is not None
    return machine.illness.since


def _has_recovered_since(machine: Machine, at: datetime) -> bool:
    return machine.healthy_as_of is not None and machine.healthy_as_of > at
