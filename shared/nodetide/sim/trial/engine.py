"""Tasks that take turns on a virtual clock. The seed alone decides their order."""

import heapq
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

from greenlet import getcurrent, greenlet

from nodetide.control.ports import In, Out

START = datetime(2027, 1, 4, 9, tzinfo=UTC)


class Broken(BaseException):
    """A promise was broken. No handler can catch this."""


class Engine:
    """Also control's `Runtime`."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.seconds = 0.0
        self.story: list[str] = []
        # Every fault is drawn through `befalls`, so that none comes once this is set.
        self.is_calm = True
        self._due: list[tuple[float, int, greenlet]] = []
        self._order = count()
        self._main = getcurrent()
        self._invoked_at: dict[greenlet, float] = {}

    def now(self) -> datetime:
        return START + timedelta(seconds=self.seconds)

    def unique_id(self) -> str:
        return f"{self.random.getrandbits(32):08x}"

    def back_off(self, attempt: int) -> None:
        self.sleep(self.random.uniform(0, min(0.01 * 2**attempt, 0.5)))

    def each(self, work: Callable[[In], Out], items: Iterable[In]) -> list[Out]:
        return [work(item) for item in items]

    def befalls(self, chance: float) -> bool:
        return not self.is_calm and self.random.random() < chance

    def tell(self, text: str) -> None:
        self.story.append(f"{self.seconds:8.2f}  {text}")

    def invoke(self, function: Callable[[], Out]) -> Out:
        self._invoked_at[getcurrent()] = self.seconds
        try:
            return function()
        finally:
            self._invoked_at.pop(getcurrent(), None)

    @property
    def invoked_at(self) -> float:
        """When the function began that is running now."""
        return self._invoked_at.get(getcurrent(), self.seconds)

    def start(self, task: Callable[[], object], after: float = 0) -> None:
        heapq.heappush(self._due, (self.seconds + after, next(self._order), greenlet(task, self._main)))

    def sleep(self, seconds: float) -> None:
        """Lets every task run that is due sooner."""
        until = self.seconds + seconds
        if self._due and self._due[0][0] <= until:
            heapq.heappush(self._due, (until, next(self._order), getcurrent()))
            self._main.switch()
        self.seconds = until

    def run(self, script: Callable[[], None]) -> None:
        """Until the script ends. What any task raises comes out here."""
        director = greenlet(script, self._main)
        director.switch()
        try:
            while not director.dead:
                self.seconds, _, task = heapq.heappop(self._due)
                task.switch()
        finally:
            # A task that is left waiting would never be freed.
            while self._due:
                if task := self._due.pop()[2]:
                    task.throw()
