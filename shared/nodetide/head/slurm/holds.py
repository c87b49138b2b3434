"""Nodes that Slurm is not to start, because they would get no machine. A hold ends by itself."""

from datetime import datetime, timedelta

from nodetide.head.slurm.conf import partition_of
from nodetide.head.slurm.jobs import cause_of
from nodetide.head.slurm.memory import Held, Memory
from nodetide.model.messages.replies import Reply
from nodetide.model.names import pool_of


def take_holds(memory: Memory, reply: Reply, now: datetime, stamp: datetime) -> None:
    if reply.basis is None or (memory.holds_basis and reply.basis < memory.holds_basis <= stamp):
        return
    # A large reply comes in parts.
    if reply.basis != memory.holds_basis:
        memory.holds, memory.holds_basis = [], reply.basis
    for hold in reply.holds:
        until = now + timedelta(seconds=hold.seconds)
        memory.holds.append(Held(pool=hold.pool, nodes=hold.nodes, until=until, cause=cause_of(hold.reason)))


def hold_on(memory: Memory, cluster: str, node: str, now: datetime) -> Held | None:
    current = (hold for hold in memory.holds if now < hold.until)
    return next((hold for hold in current if node in hold.nodes or hold.pool == pool_of(cluster, node)), None)


def causes_by_partition(memory: Memory, cluster: str, now: datetime) -> dict[str, str]:
    return {partition_of(cluster, hold.pool): hold.cause for hold in memory.holds if hold.pool and now < hold.until}
