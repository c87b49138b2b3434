"""When a machine is given up for time: `idle_timeout`, `boot_timeout`, and the end of `keep`.

This decides an idle node's deletion where the cluster has `scheduler: none`, and for a node that a `schedule` has kept.
Otherwise the scheduler does: Slurm by its SuspendTime (`core/slurm`), Grid Engine's service in
`head/gridengine/membership.py`, and Symphony and LSF by returning the host. Each of these ends in `release.wind_down`.
"""

from datetime import datetime

from nodetide.core import reasons
from nodetide.core.capacity.back_off import prolong_probe
from nodetide.core.capacity.schedule import min_at
from nodetide.core.machines.registration import stop_waiting
from nodetide.core.machines.release import end_keeping, release, wind_down
from nodetide.core.recovery.gaps import is_caught_up, restart_boot_timeout
from nodetide.core.schedulers.snapshots import is_head_silent
from nodetide.core.state import Draft
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.values import NEVER
from nodetide.model.names import number_of
from nodetide.model.records.nodes import Machine, Node
from nodetide.model.records.nodes import MachineState as S


def idle_deadline(spec: ClusterSpec, node: Node) -> datetime | None:
    is_idle = node.machine is not None and node.machine.state is S.READY and not (node.busy or node.machine.lent)
    if is_idle and node.idle_since and node.pool in spec.pools and _is_ours_to_release(spec, node):
        timeout = spec.pools[node.pool].idle_timeout
        return None if timeout == NEVER else node.idle_since + timeout
    return None


def enforce_deadlines(draft: Draft, node: Node, machine: Machine, running: frozenset[str]) -> None:
    if is_head_silent(draft.head, draft.now) and not machine.reason:
        stop_waiting(draft, node, machine)
    restart_boot_timeout(draft, machine)
    _give_up_if_due(draft, node, machine, running)
    prolong_probe(draft, machine)
    # It stays held only if something is still due.
    if machine.vm not in draft.held:
        machine.held_since = None


def _give_up_if_due(draft: Draft, node: Node, machine: Machine, running: frozenset[str]) -> None:
    idle_until = idle_deadline(draft.spec, node)
    if machine.is_starting and draft.now >= machine.boot_deadline:
        timeout = reasons.BOOT_TIMEOUT if machine.state is S.BOOTING else reasons.LAUNCH_TIMEOUT
        release(draft, node, machine.reason or timeout)
    elif machine.state is S.KEPT and (draft.cluster.deleting or draft.now >= (machine.kept_until or draft.now)):
        end_keeping(draft, node, machine)
        wind_down(draft, node)
    elif not node.wanted:
        wind_down(draft, node)
    elif draft.cluster.deleting:
        release(draft, node, reasons.CLUSTER_DELETING)
    elif not draft.spec.defines(node.name):
        release(draft, node, reasons.NODE_REMOVED)
    # The first nodes of a request wait for its last.
    elif idle_until and draft.now >= idle_until and machine.request not in running:
        is_spare = _is_above_min(draft, machine)
        if is_spare and is_caught_up(draft, machine):
            release(draft, node, None)


def _is_ours_to_release(spec: ClusterSpec, node: Node) -> bool:
    pool = spec.pools[node.pool]
    if spec.head_decides:
        return pool.min < number_of(node.name) <= pool.highest_min
    return spec.idles_out or (spec.head_borrows and bool(pool.schedule))


def _is_above_min(draft: Draft, machine: Machine) -> bool:
    least = min_at(draft.spec.pools[machine.pool], draft.now)
    if draft.spec.head_decides:
        return number_of(machine.node) > least
    return draft.pool(machine.pool).in_service - machine.offering.slots >= least
