"""An admin's drain outlasts a suspension, although Slurm then clears it. Their RESUME ends it."""

from nodetide.head.slurm.memory import Memory
from nodetide.head.slurm.nodes import SlurmNode


def drain_to_restore(memory: Memory, node: SlurmNode) -> str | None:
    """Notes what the node shows. Returns the admin's reason if it is to be drained again."""
    if node.is_drained:
        # With POWER_DOWN_ASAP, the drain is only Slurm's way of emptying the node.
        if node.admins_reason and not node.is_closing:
            memory.drains[node.name] = node.admins_reason
            (memory.drained_off.add if node.phase == "off" else memory.drained_off.discard)(node.name)
    elif node.name in memory.drains:
        was_suspended = "powering_down" in node.flags or (node.phase == "off" and node.name not in memory.drained_off)
        # A suspension leaves the reason behind. RESUME removes it in most releases, but not in all.
        if was_suspended and node.reason is not None:
            return memory.drains[node.name]
        del memory.drains[node.name]
        memory.drained_off.discard(node.name)
    return None
