"""A pass's care for machines in service: the ill ones, the outdated ones, and their successors."""

from collections.abc import Collection
from dataclasses import replace

from nodetide.control.engine.executor import Worker
from nodetide.core.capacity.surplus import surplus
from nodetide.core.facts import MAX_NODES_PER_FACT
from nodetide.core.health.drift import renewals, successors
from nodetide.core.health.unhealthy import condemnations, outbreaks


def look_for_outbreaks(worker: Worker, names: Collection[str]) -> None:
    for fact in list(outbreaks(worker.records.state(names), worker.plane.runtime.now())):
        worker.tell(fact)


def take_care(worker: Worker, names: Collection[str], running: Collection[str]) -> list[str]:
    """`names` are all nodes that have or await a machine. Returns the keys of the requests that this starts."""
    state, now = worker.records.state, worker.plane.runtime.now
    worker.tell_in_batches(surplus(state(names)))
    look_for_outbreaks(worker, names)
    worker.tell_in_batches(condemnations(state(names), now()))
    for renewal in list(renewals(state(names), running, now())):
        worker.tell(replace(renewal, nodes=renewal.nodes[:MAX_NODES_PER_FACT]))
    asked = list(successors(state(names), now()))
    for fact in asked:
        worker.ask(fact)
    return [fact.request for fact in asked]
