"""A row that cannot be read stops its own node, and nothing else."""

from nodetide.core import reasons
from nodetide.core.facts import RowsRead
from nodetide.core.state import Draft
from nodetide.model.names import pool_of
from nodetide.model.records import rows


def on_rows_read(draft: Draft, fact: RowsRead) -> None:
    names = rows.nodes_among(fact.unreadable).union(() if fact.is_scan else draft.ledger.quarantined)
    draft.ledger.quarantined = {name for name in names if pool_of(draft.spec.name, name)}
    causes = [fact.unreadable[key] for key in sorted(fact.unreadable)]
    causes += causes[:1] * len(names - rows.nodes_among(fact.unreadable))
    draft.ledger.unreadable = reasons.unreadable_rows(causes, draft.ledger.quarantined) if causes else None
