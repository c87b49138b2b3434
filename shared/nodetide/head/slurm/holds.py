"""Nodes that Slurm is not to start, because they would get no machine. A hold ends by itself."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from nodetide.head.slurm.commands import Partition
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
        memory.holds.append(
            Held(pool=hold.pool, nodes=hold.nodes, until=until, cause=cause_of(hold.reason), reason=hold.reason)
        )


def hold_on(memory: Memory, cluster: str, node: str, now: datetime) -> Held | None:
    current = (hold for hold in memory.holds if now < hold.until)
    return next((hold for hold in current if node in hold.nodes or hold.pool == pool_of(cluster, node)), None)


def causes_by_partition(
    memory: Memory, cluster: str, partitions: Mapping[str, Partition], now: datetime
) -> dict[str, str]:
    """Of those in which every pool is held."""
    causes, found = {hold.pool: hold.cause for hold in memory.holds if hold.pool and now < hold.until}, {}
    for name, partition in partitions.items() if causes else ():
        pools = {pool_of(cluster, node) or "" for node in partition.nodes}
        if pools and pools <= causes.keys():
            found[name] = causes[min(pools)]
    return found
