"""The events with which a head node returns lent machines."""

import uuid
from collections.abc import Collection, Iterator
from datetime import datetime

from nodetide.model.messages.events import ScaleDown, ScaleDownEvent, source_of

# So many of the longest names fit one event.
_VMS_PER_EVENT = 600


def return_event(cluster: str, time: datetime, data: ScaleDown) -> ScaleDownEvent:
    return ScaleDownEvent(id=str(uuid.uuid4()), source=source_of(cluster), time=time, data=data)


def returns_of(cluster: str, time: datetime, vms: Collection[str], closed: bool = False) -> Iterator[ScaleDownEvent]:
    names = sorted(vms)
    for start in range(0, len(names), _VMS_PER_EVENT):
        data = ScaleDown(returned=True, vms=names[start : start + _VMS_PER_EVENT], closed=closed)
        yield return_event(cluster, time, data)
