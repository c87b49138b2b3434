"""The Functions host and the queues: each message becomes a task, late, twice or in the wrong order."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from nodetide.control.context import Context
from nodetide.control.ports import CloudError, Delivery
from nodetide.control.triggers.events import handle_event
from nodetide.control.triggers.poison_messages import LAST_DELIVERY
from nodetide.control.triggers.work import handle_work
from nodetide.model.names import WORK_QUEUE
from nodetide.sim.harness import TIMERS, Crash
from nodetide.sim.trial.chaos import Dropped, Odds
from nodetide.sim.trial.engine import Engine

LONGEST_DELAY = 90
# How an invocation may end under faults. Any other error is a bug, and ends the run.
MISFORTUNES = (Crash, Dropped, CloudError)


class Host:
    """Also control's `Queues`."""

    context: Context

    def __init__(self, engine: Engine, odds: Odds) -> None:
        self._engine, self._odds = engine, odds
        self.replies: list[bytes] = []
        self.events_in_flight = 0
        # Until then the head node cannot reach the queues, while agents still reach the API.
        self.head_cut_off_until = 0.0
        self._given_up: dict[str, list[bytes]] = {}

    def start_timers(self) -> None:
        for second, timer in TIMERS.items():
            self._engine.start(partial(self._each_minute, timer), second or 60)

    def send(self, queue: str, body: str, *, delay: float = 0, lifetime: float | None = None) -> None:
        engine = self._engine
        for _ in range(1 + engine.befalls(self._odds.duplicate)):
            extra = engine.random.uniform(0, LONGEST_DELAY if engine.befalls(self._odds.delay) else 0.2)
            if queue != WORK_QUEUE and engine.seconds < self.head_cut_off_until:
                extra = self.head_cut_off_until - engine.seconds + engine.random.uniform(0, LONGEST_DELAY)
            if queue.startswith("reply-"):
                engine.start(partial(self.replies.append, body.encode()), delay + extra)
            else:
                self.events_in_flight += queue != WORK_QUEUE
                engine.start(partial(self._deliver, queue, body.encode()), delay + extra)

    def receive(self, queue: str, most: int) -> list[Delivery]:
        return []

    def receive_given_up(self, queue: str, most: int) -> list[Delivery]:
        waiting = self._given_up.get(queue, [])

        def complete(body: bytes) -> None:
            with suppress(ValueError):
                waiting.remove(body)

        return [Delivery(body, 1, partial(complete, body), lambda _: None) for body in waiting[:most]]

    def close(self) -> None:
        """Holds no connection."""

    def _deliver(self, queue: str, body: bytes) -> None:
        for delivery in range(1, LAST_DELIVERY + 1):
            with suppress(*MISFORTUNES):
                if queue == WORK_QUEUE:
                    handle_work(self.context, body, delivery)
                else:
                    handle_event(self.context, queue, body, delivery)
                break
            self._engine.sleep(self._engine.random.choice([5, 30]))
        else:
            self._given_up.setdefault(queue, []).append(body)
        self.events_in_flight -= queue != WORK_QUEUE

    def _each_minute(self, timer: Callable[[Context], None]) -> None:
        self._engine.start(partial(self._each_minute, timer), 60)
        with suppress(*MISFORTUNES):
            timer(self.context)
