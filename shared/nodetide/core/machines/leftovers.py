"""Which of the things that Azure has, and no live record accounts for, may be deleted."""

from datetime import datetime, timedelta

from nodetide.core.scale_sets.set_facts import SetObservation
from nodetide.model.records.cluster import Orphans
from nodetide.model.records.history import WatchedGroup
from nodetide.model.records.nodes import Machine, MachineState

# A creation that timed out has been known to take effect 50 minutes later.
WATCHED_FOR = timedelta(days=1)
_LONGEST_UNLISTED = timedelta(minutes=3)


def may_delete_late_vm(gone: Machine) -> bool:
    """A VM that was in service when Azure said that it had vanished never stopped running, and may have jobs."""
    return not (gone.has_vanished and (MachineState.READY in gone.timeline or gone.unconfirmed_since))


def may_delete_unrecorded_set(seen: SetObservation, is_over: bool, has_parts: bool) -> bool:
    """
    Azure lists no instance of it, and would delete it with any that the list has missed. So this takes a second sign:
    that it or its cluster is over, that it counts no instance, or that no NIC or disk of one exists.
    """
    return seen.status == "ended" and (is_over or not seen.capacity or not has_parts)


def may_stop_watching(group: WatchedGroup, now: datetime) -> bool:
    return now > group.used_at + WATCHED_FOR


def recent_orphans(noted: Orphans, now: datetime) -> dict[str, datetime]:
    """Those that are no longer listed, and may still exist."""
    return {vm: since for vm, since in noted.former.items() if now < since + _LONGEST_UNLISTED}
