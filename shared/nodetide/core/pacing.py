"""When a cluster next needs a reconcile."""

from collections.abc import Sequence
from datetime import datetime

from nodetide.core.health.unhealthy import patience_ends
from nodetide.core.machines.lifecycle import OUT_OF_SERVICE
from nodetide.core.machines.timeouts import idle_deadline
from nodetide.core.recovery.gaps import SETTLING
from nodetide.core.recovery.restore import awaits_adoption
from nodetide.core.state import State
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import Request

SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 10
# A shortage shows while Azure is creating a VM, and a job waits for that news.
_LONGEST_PAUSE_WHILE_CREATING = 2
# The reconcile timer runs every minute, and will see anything that is further off.
_HORIZON = 90


def seconds_to_next_reconcile(
    state: State, running: Sequence[Request], now: datetime, is_creating: bool
) -> float | None:
    nodes = state.nodes.values()
    at_rest = (MachineState.READY, *OUT_OF_SERVICE)
    moving = [max(m.timeline.values()) for node in nodes for m in node.machines if m.state not in at_rest]
    moving += [request.created_at for request in running]
    machines = [machine for node in nodes if (machine := node.machine)]
    moving += filter(None, (machine.held_since or machine.missing_since for machine in machines))
    deadlines = [idle_deadline(state.cluster.spec, node) for node in nodes]
    if first := min((deadline for deadline in deadlines if deadline and deadline > now), default=None):
        # A reconcile shortly before it shows, by being late, that an outage has ended just then.
        deadlines.append(first - 2 * SETTLING)
    deadlines += [pool.no_top_up_before for pool in state.ledger.pools.values()]
    deadlines += [patience_ends(state.cluster.spec, state.ledger, node) for node in nodes]
    deadlines += [entry.until for entry in state.ledger.set_aside]
    deadlines += [machine.kept_until for machine in machines]
    pauses = [(deadline - now).total_seconds() for deadline in deadlines if deadline and deadline > now]
    if awaits_adoption(state.ledger, now):
        pauses.append(_LONGEST_PAUSE / 2)
    if moving:
        # Look often while things are fresh, and less often at what is taking its time.
        longest = _LONGEST_PAUSE_WHILE_CREATING if is_creating else _LONGEST_PAUSE
        pauses.append(min((now - max(moving)).total_seconds() / 10, longest))
    soonest = min(pauses, default=None)
    return None if soonest is None or soonest > _HORIZON else max(soonest, SHORTEST_PAUSE)
