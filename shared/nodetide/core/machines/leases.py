"""A creation call starts only inside a lease, which bounds how late its VM can appear."""

from datetime import datetime, timedelta

from nodetide.model.records.nodes import Machine
from nodetide.model.records.scale_sets import ScaleSet

LEASE = timedelta(seconds=30)
# How long after its lease a call may still take effect: its own time limit, and ample slack for Azure.
LEASE_MARGIN = timedelta(minutes=2)


def may_call(machine: Machine | ScaleSet, now: datetime) -> bool:
    return machine.no_call_before is None or now >= machine.no_call_before


def may_still_land(machine: Machine | ScaleSet, at: datetime) -> bool:
    return any(at < lease + LEASE_MARGIN for lease in machine.open_leases)
