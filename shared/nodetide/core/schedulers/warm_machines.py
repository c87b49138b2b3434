"""Symphony and LSF know only the machines that they have asked for. So a request first takes those of a `min`."""

from nodetide.core.facts import Asked
from nodetide.core.state import Draft
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.requests import Request, Share


def warm_environment(pool: str) -> dict[str, str]:
    """What a provider's request with no account or user data of its own would give the machine at its boot."""
    return {"template_id": pool, "rc_account": "default"}


def may_take_warm_machines(fact: Asked) -> bool:
    is_plain = fact.environment.items() <= warm_environment(fact.pool or "").items()
    return fact.terms.lend and is_plain and not fact.all_or_nothing


def take_warm_machines(draft: Draft, request: Request, fact: Asked) -> None:
    """The fact's nodes are the candidates."""
    lacking = request.asked
    for node in draft.known_nodes(fact.nodes):
        machine = node.machine
        if not (machine and node.wanted and node.pool == request.pool and machine.state is MachineState.READY):
            continue
        size, slots = machine.offering.size, machine.offering.slots
        if machine.lent or machine.illness or slots > lacking or size not in (request.terms.sizes or [size]):
            continue
        machine.lent, machine.terms, machine.request, machine.asked_at = True, request.terms, request.key, fact.at
        node.last_request, node.as_of = request.key, max(fact.at, node.as_of or fact.at)
        request.starting.add(node.name)
        request.portions += [Share(size=size, slots=slots, nodes={node.name})] * request.terms.mixed
        lacking -= slots
