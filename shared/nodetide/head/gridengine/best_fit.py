"""Hosts with free slots, kept so that the tightest fit is found without a look at each."""

from bisect import bisect_left, insort
from itertools import count

from nodetide.head.gridengine.demand import Host, Need


class BestFitIndex:
    """One bucket for each number of free slots, in order of free memory."""

    def __init__(self) -> None:
        self._buckets: dict[int, list[tuple[int, int, Host]]] = {}
        self._order: list[int] = []
        self._serial = count()

    def put(self, host: Host) -> None:
        slots = host.free.slots
        if slots > 0:
            if slots not in self._buckets:
                self._buckets[slots] = []
                insort(self._order, slots)
            insort(self._buckets[slots], (host.free.memory, next(self._serial), host))

    def take(self, need: Need, share: int) -> Host | None:
        """Removes and returns the fullest host that can take `share` of the need's slots."""
        memory = need.host_memory + share * need.memory
        for slots in self._order[bisect_left(self._order, share) :]:
            bucket = self._buckets[slots]
            if bucket[-1][0] < memory:
                continue
            for index in range(bisect_left(bucket, (memory,)), len(bucket)):
                host = bucket[index][2]
                if (not need.others or host.free.holds(need)) and not (need.is_exclusive and slots < host.whole.slots):
                    del bucket[index]
                    if not bucket:
                        del self._buckets[slots]
                        self._order.remove(slots)
                    return host
        return None
