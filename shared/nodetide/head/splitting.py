"""One event as several. Their ids follow from its own, so that sending it twice is still harmless."""

from nodetide.model.errors import BadInput
from nodetide.model.hostlist import expand, in_order
from nodetide.model.messages import events, signing


def by_job(event: events.Event, jobs: list[str]) -> list[events.Event]:
    """An all-or-nothing scale-up for each job, and a plain one for the other nodes."""
    if not isinstance(event, events.ScaleUpEvent) or not jobs:
        return [event]
    # Nodes that two jobs share are in both events, so that neither job gets VMs unless all its nodes fit.
    groups = dict.fromkeys(frozenset(expand(job) & event.data.nodes) for job in jobs)
    whole = [events.ScaleUp(nodes=set(nodes), all_or_nothing=True) for nodes in groups if len(nodes) > 1]
    rest = event.data.nodes.difference(*(data.nodes for data in whole))
    parts = [*whole, *([events.ScaleUp(nodes=rest)] if rest else [])]
    return [event.model_copy(update={"id": f"{event.id}.{n}", "data": data}) for n, data in enumerate(parts, 1)]


def parts_of(event: events.Event) -> list[events.Event]:
    """The event, or smaller ones that each say the same about some of its nodes."""
    if len(events.event_bytes(event)) <= signing.MAX_PAYLOAD_BYTES:
        return [event]
    nodes = in_order(event.data.named_nodes())
    if len(nodes) < 2 or getattr(event.data, "all_or_nothing", False):
        raise BadInput(f"The event is larger than {signing.MAX_PAYLOAD_BYTES // 1024} KiB.")
    parts = []
    for suffix, half in (("a", nodes[: len(nodes) // 2]), ("b", nodes[len(nodes) // 2 :])):
        data = event.data.only_about(set(half))
        parts += parts_of(event.model_copy(update={"id": f"{event.id}.{suffix}", "data": data}))
    return parts
