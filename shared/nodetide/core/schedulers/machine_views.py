"""A machine as a head node is told of it."""

from typing import NamedTuple

from nodetide.model.api.head_views import MachineView
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.records.nodes import Machine, MachineState, Node


class SoundMachine(NamedTuple):
    view: MachineView
    request: str | None


def machine_view(spec: ClusterSpec, machine: Machine) -> MachineView:
    phase = "starting" if machine.is_starting else "leaving" if machine.state == "deleting" else str(machine.state)
    return MachineView.model_validate(
        {key: getattr(machine, key) for key in ("node", "vm", "pool", "lent", "address", "asked_at", "planned_at")}
        | {
            "host": spec.full_name(machine.node),
            "was_ready": MachineState.READY in machine.timeline,
            "size": machine.offering.size,
            "slots": machine.offering.slots,
            "phase": "ill" if phase == "ready" and machine.illness else phase,
            "reason": machine.deletion_refusal or machine.reason,
        }
    )


def sound_machine_of(spec: ClusterSpec, node: Node) -> SoundMachine | None:
    """The only machine of a node for which a scheduler polls, if it is starting or ready and that is all the news."""
    living = [machine for machine in node.machines if machine.state is not MachineState.GONE]
    if len(living) != 1 or not (spec.head_packs or living[0].terms.lend) or node.unreturned:
        return None
    view = machine_view(spec, living[0])
    return SoundMachine(view, node.last_request) if view.phase in ("starting", "ready") else None
