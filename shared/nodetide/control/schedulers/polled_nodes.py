"""Schedulers poll for all their machines. A process remembers the sound ones, and reads those that have changed."""

from collections.abc import Collection
from dataclasses import replace

from nodetide.control.engine.index import index_and_changes
from nodetide.control.engine.store import ClusterRecords
from nodetide.core.index import filing
from nodetide.core.schedulers.machine_views import SoundMachine, sound_machine_of
from nodetide.core.state import State


def polled_nodes(records: ClusterRecords, names: Collection[str] | None) -> tuple[dict[str, SoundMachine], State]:
    """Of these nodes, or of all that matter: the sound machines by node, and a state with the other nodes."""
    state, remembered = records.state(), records.context.sound_machines
    index, changed = index_and_changes(records)
    if not (index.recent_changes and filing.is_current(index, state.ledger)) or (
        state.ledger.canary != records.canary().etag
    ):
        return {}, records.whole_state() if names is None else records.state(records.fresh_nodes(names))
    mark, known = remembered.get(records.name, ("", {}))
    since = filing.changed_since(index, mark)
    known = {} if since is None else {name: known[name] for name in known.keys() - since - changed}
    wanted = filing.names_in(index) | index.leased() | changed if names is None else set(names)
    nodes = records.fresh_nodes(wanted - known.keys())
    known |= {name: found for name, node in nodes.items() if (found := sound_machine_of(state.cluster.spec, node))}
    remembered[records.name] = next(reversed(index.recent_changes)), known
    others = {name: node for name, node in nodes.items() if name not in known}
    return {name: known[name] for name in wanted & known.keys()}, replace(
        state, nodes=others, quarantined=records.quarantined()
    )
