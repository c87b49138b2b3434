"""The story of one node, request or job, from its row and the machines that it has had."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import get_args

from nodetide.control.cloud.calls import Calls
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.jobs.queue import queue_of
from nodetide.control.reports.history import archived_under
from nodetide.control.reports.logs import log_of_failure, logs_of
from nodetide.control.reports.queries import back_off_views, shown_state, shown_timeline
from nodetide.core import reasons
from nodetide.core.capacity.back_off import covering, pool_obstacle
from nodetide.core.capacity.offerings import offerings_of
from nodetide.core.jobs.waiting import booting
from nodetide.core.reasons import clock
from nodetide.core.reports.summary import out_of_service
from nodetide.core.schedulers.snapshots import is_head_silent
from nodetide.core.state import State
from nodetide.model.api.jobs import JobGroup, JobQueue, JobState
from nodetide.model.api.status import BackOffView
from nodetide.model.api.why import Attempt, Moment, Why
from nodetide.model.errors import NotFound
from nodetide.model.hostlist import expand, fold, in_order
from nodetide.model.names import pool_of
from nodetide.model.reasons import Reason
from nodetide.model.records import rows
from nodetide.model.records.cluster import Head
from nodetide.model.records.ledger import BackOff
from nodetide.model.records.logs import Log
from nodetide.model.records.nodes import Machine, MachineState, Node
from nodetide.model.records.requests import Request

# With an array's task, or with a step, a part of a heterogeneous job or Grid Engine's task.
_JOB = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,18}))?(?:\+([0-9]{1,9}))?(?:\.[0-9]+)?")
_MACHINES_OF_A_NODE = 20
# Beyond this many nodes, reading their pools' whole history is cheaper than asking for each.
_MOST_SINGLE_READS = 20


def why(records: ClusterRecords, subject: str) -> Why:
    name = subject.strip().lower()
    state = records.state([name], rows.request_key(subject.strip()))
    if state.request:
        return _about_request(records, state.request)
    records.check_readable([name])
    if name in state.nodes or state.cluster.spec.defines(name):
        return _about_node(records, state, name)
    if state.head and (job := _JOB.fullmatch(name)):
        return _about_job(records, state.head, int(job[1]) + int(job[3] or 0), int(job[2]) if job[2] else None)
    raise NotFound(
        f"Cluster {records.name} has no node or request {subject[:60]!r}. "
        f"See `nodetide nodes {records.name}` and `nodetide requests {records.name}`."
    )


def node_logs(records: ClusterRecords, subject: str, every_machine: bool) -> list[Log]:
    """Those of the node's last machine that left any. A VM that is still there is asked for its console."""
    name = subject.strip().lower()
    state, found = records.state([name]), list[Log]()
    if name not in state.nodes and not state.cluster.spec.defines(name):
        raise NotFound(f"Cluster {records.name} has no node {subject[:60]!r}. See `nodetide nodes {records.name}`.")
    for machine in reversed(_machines_of(records, state, {name})[-_MACHINES_OF_A_NODE:]):
        logs = logs_of(records.context, records.name, machine.vm)
        if not logs and machine.landed_at and not machine.is_leaving:
            logs = Calls(records.context, records.name).consoles([machine])
        found = logs + found
        if found and not every_machine:
            break
    return found


def _about_job(records: ClusterRecords, head: Head, job: int, task: int | None) -> Why:
    subject, now = f"{job}_{task}" if task is not None else str(job), records.context.runtime.now()
    queue = queue_of(records) or JobQueue(as_of=head.heard_at)
    found = (each for state in get_args(JobState) for each in queue.groups if each.state == state)
    group = next((each for each in found if each.has(job, task)), None)
    # Of a job that a limit has turned away, the snapshot has the newer word.
    unmet = next((each for each in head.unmet if task is None and each.has(job)), None)
    if unmet and not (group and group.state != "waiting"):
        group = (group or JobGroup(state="waiting", jobs="", count=1)).model_copy(update={"reason": unmet.reason})
    if group is None:
        raise NotFound(_no_such_job(subject, head, queue, records.cluster().spec.head_decides))
    waits_for = (nodes for name, nodes in queue.booting.items() if subject in (name, name.partition("_")[0]))
    names = set[str]().union(*map(expand, waits_for)) if group.state == "starting" else set()
    state = records.state(in_order(names)[:_MOST_SINGLE_READS])
    machines = [node.machine for node in state.nodes.values() if node.machine]
    timeline = _timeline(machines)
    if is_head_silent(head, now):
        timeline.append(Moment(time=head.heard_at, what="the head service was last heard, so this may be out of date"))
    return Why(
        subject=subject,
        about="job",
        state=group.state,
        timeline=timeline,
        tried=[_attempt(each) for node in state.nodes.values() for each in node.machines],
        set_aside=_back_offs(state, group.pools, now),
        reason=booting(fold(names), group.pools, group.usual_boot_seconds) if names else group.reason,
        scheduler_reason=group.scheduler_reason,
    )


def _no_such_job(job: str, head: Head, queue: JobQueue, is_slurm: bool) -> str:
    if is_slurm:
        return (
            f"At {clock(queue.as_of)}, the head service named no job {job}. It may have ended, be newer than that, or "
            f"be in another partition. Where `squeue` works, `nodetide why {job}` asks Slurm itself."
        )
    return (
        f"At {clock(head.heard_at)}, nothing that nodetide knows of held job {job} up. It may have nodes coming, "
        "have started, or be one of too many to list: `nodetide cluster show` gives each cause."
    )


def _about_node(records: ClusterRecords, state: State, name: str) -> Why:
    node, now = state.nodes.get(name), records.context.runtime.now()
    machines = _machines_of(records, state, {name})[-_MACHINES_OF_A_NODE:]
    last, pool = machines[-1] if machines else None, pool_of(records.name, name) or ""
    blocked = pool_obstacle(state, pool, now) if pool in state.cluster.spec.pools else None
    closed = out_of_service(state).get(name)
    steps = [step.model_copy(update={"vm": each.name_in_azure}) for each in machines for step in _timeline([each])]
    is_waiting = node is not None and node.wanted and node.machine is None
    return Why(
        subject=name,
        about="node",
        state="waiting" if is_waiting else shown_state(last) if last and last.state is not MachineState.GONE else "off",
        timeline=sorted([*steps, *(_doubts(node) if node else ())], key=lambda moment: moment.time),
        tried=list(map(_attempt, machines)),
        set_aside=_back_offs(state, [pool], now),
        reason=_cause(node, last, blocked) or (reasons.out_of_service(closed) if closed else None),
        log=_log_of_failure(records, machines[-1:]),
        busy=bool(node and node.machine and node.busy),
    )


def _doubts(node: Node) -> Iterator[Moment]:
    for event in node.ignored:
        times = f"its time, {clock(event.time)}, is not after that of an event on record, {clock(event.lost_to)}"
        yield Moment(time=event.at, what=f"{node.name}: `{event.said}` ignored, since {times}")
    if node.machine and node.machine.unconfirmed_since:
        yield Moment(time=node.machine.unconfirmed_since, what=f"{node.name}: restored, so taken for busy")
    if node.machine and node.machine.held_since:
        yield Moment(time=node.machine.held_since, what=f"{node.name}: due to go, once no event can be waiting")


def _cause(node: Node | None, last: Machine | None, blocked: BackOff | None) -> Reason | None:
    """Of how things stand now. An earlier machine's failure is only history once the node has another."""
    if node and node.machine:
        return node.machine.reason
    if last and last.state is MachineState.DELETING and last.deletion_refusal:
        return last.deletion_refusal
    return (node.reason if node else None) or (last.reason if last else None) or (blocked.reason if blocked else None)


def _about_request(records: ClusterRecords, request: Request) -> Why:
    names = request.queued | request.starting | request.ready | request.dropped
    state, now = records.state(names), records.context.runtime.now()
    end = request.finished_at or now
    machines = [
        machine
        for machine in _machines_of(records, state, names)
        if machine.request == request.key or request.created_at <= machine.planned_at <= end
    ]
    timeline = [Moment(time=request.created_at, what=f"asked for {request.asked}"), *_timeline(machines)]
    if request.finished_at:
        timeline.append(Moment(time=end, what=f"{request.state}, with {request.ready_count} ready"))
    return Why(
        subject=request.id,
        about="request",
        state=request.state,
        timeline=sorted(timeline, key=lambda moment: moment.time),
        tried=list(map(_attempt, machines)),
        set_aside=_back_offs(state, request.pools_in(records.name), now),
        reason=request.reason,
        log=_log_of_failure(records, machines if request.reason else []),
    )


def _log_of_failure(records: ClusterRecords, machines: Sequence[Machine]) -> Log | None:
    failed = [machine for machine in machines if machine.reason and machine.reason.kind in ("boot", "unhealthy")]
    return log_of_failure(records.context, records.name, failed[-1].vm) if failed else None


def _machines_of(records: ClusterRecords, state: State, names: set[str]) -> list[Machine]:
    """The node rows were read first, so a machine that moves to the history meanwhile is not missed."""
    ours = {name for name in names if pool_of(records.name, name)}
    stems = ours if len(ours) <= _MOST_SINGLE_READS else {name.rpartition("-")[0] for name in ours}
    found = [machine for stem in sorted(stems) for machine in archived_under(records.context, records.name, f"{stem}-")]
    found += [machine for node in state.nodes.values() for machine in node.machines]
    by_vm = {machine.vm: machine for machine in found if machine.node in names}
    return sorted(by_vm.values(), key=lambda machine: machine.planned_at)


def _timeline(machines: Sequence[Machine]) -> list[Moment]:
    """Nodes that did the same thing in the same second share a line."""
    nodes, times = defaultdict(set), dict[tuple[datetime, str], datetime]()
    for machine in machines:
        for state, time in shown_timeline(machine).items():
            key = time.replace(microsecond=0), _step(machine, state)
            nodes[key].add(machine.node)
            times.setdefault(key, time)
    moments = [Moment(time=times[key], what=f"{fold(names)}: {key[1]}") for key, names in nodes.items()]
    return sorted(moments, key=lambda moment: moment.time)


def _step(machine: Machine, state: MachineState) -> str:
    offering = machine.offering
    if state is MachineState.PLANNED:
        return f"planned on {offering.size}, {offering.priority}" + (f", zone {offering.zone}" if offering.zone else "")
    return f"{state} ({machine.reason.code})" if state is MachineState.DELETING and machine.reason else state


def _attempt(machine: Machine) -> Attempt:
    offering = machine.offering.model_dump(include={"size", "zone", "priority"})
    state = shown_state(machine) if machine.is_on_its_way else machine.state
    return Attempt(node=machine.node, vm=machine.name_in_azure, state=state, reason=machine.reason, **offering)


def _back_offs(state: State, pools: Iterable[str], now: datetime) -> list[BackOffView]:
    known = [pool for pool in pools if pool in state.cluster.spec.pools]
    relevant = [e for pool in known for o in offerings_of(state.cluster, pool) for e in covering(state, pool, o)]
    return back_off_views((entry for entry in state.ledger.set_aside if entry in relevant), now)
