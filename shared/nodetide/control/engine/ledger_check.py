"""Corrects the ledger, and logs the alarms."""

import logging

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict
from nodetide.core.capacity.ledger import true_ledger
from nodetide.core.reports.alarms import alarms
from nodetide.model.records import rows
from nodetide.model.records.ledger import Ledger

log = logging.getLogger(__name__)


def audit(records: ClusterRecords) -> None:
    # The ledger is read first. If anything that it counts changes after that, so does its ETag.
    records.forget()
    records.state()
    running = {request.key for request in records.running_requests()}
    before = records.get(rows.LEDGER, Ledger)
    state, now = records.whole_state(), records.context.runtime.now()
    for alarm in alarms(state, now):
        log.error("Cluster %s: %s %s", records.name, alarm.message, alarm.advice)
    if records.unreadable:
        # The ledger still counts what those rows hold.
        return
    ledger = true_ledger(state, running, now)
    if ledger != state.ledger and state.ledger == (before or Ledger()):
        try:
            records.write({rows.LEDGER: ledger})
        except Conflict:
            records.forget()
            return
        if ledger.model_copy(update={"set_aside": state.ledger.set_aside}) != state.ledger:
            log.warning("The ledger of %s did not match its nodes, and was corrected.", records.name)
