"""Corrects the ledger, and logs the alarms."""

import logging
from collections.abc import Collection
from contextlib import suppress

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.core.capacity.ledger import true_ledger
from nodetide.core.reports.alarms import alarms
from nodetide.core.state import State
from nodetide.model.records import rows

log = logging.getLogger(__name__)


def audit(records: ClusterRecords) -> None:
    records.forget()
    records.state()
    running = {request.key for request in records.running_requests()}
    correct_ledger(records, records.whole_state(), running)


def correct_ledger(records: ClusterRecords, state: State, running: Collection[str]) -> None:
    """The ledger was read first. If anything that it counts has changed since, so has its ETag."""
    now = records.context.runtime.now()
    for alarm in alarms(state, now):
        log.error("Cluster %s: %s %s", records.name, alarm.message, alarm.advice)
    # The ledger still counts what unreadable rows hold.
    if records.unreadable or (ledger := true_ledger(state, running, now)) == state.ledger:
        return
    with suppress(Conflict):
        records.write({rows.LEDGER: ledger})
        if ledger.model_copy(update={"set_aside": state.ledger.set_aside}) != state.ledger:
            log.warning("The ledger of %s did not match its nodes, and was corrected.", records.name)
