"""Hosts with room left, kept so that the tightest fit is found without a look at each."""

from bisect import bisect_left, insort
from itertools import count

from nodetide.head.gridengine.demand import Host, Need


class Shelves:
    """One shelf for each number of free slots, in order of free memory."""

    def __init__(self) -> None:
        self._shelves: dict[int, list[tuple[int, int, Host]]] = {}
        self._order: list[int] = []
        self._serial = count()

    def put(self, host: Host) -> None:
        slots = host.free.slots
        if slots > 0:
            if slots not in self._shelves:
                self._shelves[slots] = []
                insort(self._order, slots)
            insort(self._shelves[slots], (host.free.memory, next(self._serial), host))

    def take(self, need: Need, share: int) -> Host | None:
        """Removes and returns the fullest host with room for `share` of the need's slots."""
        memory = need.host_memory + share * need.memory
        for slots in self._order[bisect_left(self._order, share) :]:
            shelf = self._shelves[slots]
            if shelf[-1][0] < memory:
                continue
            for index in range(bisect_left(shelf, (memory,)), len(shelf)):
                host = shelf[index][2]
                if (not need.others or host.free.holds(need)) and not (need.is_exclusive and slots < host.whole.slots):
                    del shelf[index]
                    if not shelf:
                        del self._shelves[slots]
                        self._order.remove(slots)
                    return host
        return None
