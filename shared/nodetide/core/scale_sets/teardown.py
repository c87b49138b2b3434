"""The end of a scale set, which no machine's record speaks for any more."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from nodetide.core.reports.alarms import OVERDUE_AFTER
from nodetide.core.scale_sets.set_facts import SetDeletionRefused, SetEmptied, SetsAudited
from nodetide.core.state import Draft
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.reasons import Reason
from nodetide.model.records.nodes import Machine
from nodetide.model.records.scale_sets import ScaleSet

_DELETE_AGAIN_AFTER = timedelta(minutes=1)


def never_existed(found: ScaleSet) -> bool:
    """Every call for it was refused, or is long past. So Azure need not be asked, and may refuse to say."""
    return found.state == "closed" and not (found.landed_at or found.open_leases)


def alarm_about(sets: Sequence[ScaleSet], now: datetime) -> Reason | None:
    overdue = [each for each in sets if each.emptied_at and now > each.emptied_at + OVERDUE_AFTER]
    if not overdue:
        return None
    refusal = next(filter(None, (each.deletion_refusal for each in overdue)), None)
    said = f" Azure says {refusal.code}: {refusal.message}" if refusal else ""
    names = shortened(", ".join(each.name for each in overdue), 300)
    return Reason(
        code="SetDeletionOverdue",
        kind="timeout",
        message=f"These scale sets have no node left, and are still not deleted: {names}.{said}",
        advice=refusal.advice if refusal else "Look for orphans in them, and for Azure's refusal in the app's log.",
    )


def on_set_emptied(draft: Draft, fact: SetEmptied) -> None:
    if found := draft.scale_set:
        found.emptied_at = found.emptied_at or draft.now


def on_set_deletion_refused(draft: Draft, fact: SetDeletionRefused) -> None:
    if found := draft.scale_set:
        found.deletion_refusal, found.no_call_before = fact.reason, draft.now + _DELETE_AGAIN_AFTER


def on_sets_audited(draft: Draft, fact: SetsAudited) -> None:
    draft.ledger.stuck_set = fact.alarm


def is_spent(found: ScaleSet, machines: Sequence[Machine]) -> bool:
    """Any instance that a list misses is then on record as leaving, so deleting the set harms no job."""
    return found.state == "closed" and all(machine.is_leaving for machine in machines)


def came_too_late(found: ScaleSet, instance: str) -> bool:
    """Its agent is turned away, so it has never had a job."""
    return found.state == "closed" and instance not in found.instances
