"""The Functions host and the queues: each message becomes a task, late, twice or in the wrong order."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from nodetide.control.context import Context
from nodetide.control.engine.store import TooBusy
from nodetide.control.ports import CloudError, Delivery, QueueUnreachable
from nodetide.control.triggers.events import handle_event
from nodetide.control.triggers.work import handle_work
from nodetide.model.names import EVENT_QUEUES, WORK_QUEUE
from nodetide.sim.harness import TIMERS, Crash
from nodetide.sim.memory_store import ServerBusy
from nodetide.sim.trial.chaos import Dropped, Odds
from nodetide.sim.trial.engine import Engine
from nodetide.sim.trial.outages import Outages

LONGEST_DELAY = 90
_LONGEST_BACKLOG = 30
# How an invocation may end under faults. Any other error is a bug, and ends the run.
MISFORTUNES = (Crash, Dropped, CloudError, QueueUnreachable, ServerBusy, TooBusy)
# For each transport, how often it delivers a message, and how long it waits after a failure.
_REDELIVERY = {"Storage queues": (5, 5), "Service Bus": (10, 0)}


class Host:
    """Also control's `Queues`."""

    context: Context

    def __init__(self, engine: Engine, odds: Odds, outages: Outages) -> None:
        self._engine, self._odds, self._outages = engine, odds, outages
        self.transport = engine.random.choice(list(_REDELIVERY))
        self.replies: list[bytes] = []
        self._unsettled = Counter[str]()
        self._given_up: dict[str, list[tuple[bytes, datetime | None]]] = defaultdict(list)

    @property
    def has_events(self) -> bool:
        return any(self._unsettled[queue] or self._given_up[queue] for queue in EVENT_QUEUES)

    def start_timers(self) -> None:
        for second, timer in TIMERS.items():
            self._engine.start(partial(self._each_minute, timer), second or 60)

    def send(self, queue: str, body: str, *, delay: float = 0, lifetime: float | None = None) -> None:
        engine = self._engine
        # A retry would hide the error that it is sent for.
        if body.startswith("retry ") and (error := sys.exception()) and not isinstance(error, MISFORTUNES):
            raise error
        self._reach(queue)
        for _ in range(1 + engine.befalls(self._odds.duplicate)):
            extra = engine.random.uniform(0, LONGEST_DELAY if engine.befalls(self._odds.delay) else 0.2)
            if queue.startswith("reply-"):
                engine.start(partial(self._reply, queue, body.encode()), delay + extra)
            else:
                self.offer(queue, body, engine.now(), delay + extra)

    def offer(self, queue: str, body: str, queued_at: datetime, after: float) -> None:
        self._unsettled[queue] += 1
        self._engine.start(partial(self._deliver, queue, body.encode(), queued_at), after)

    def receive(self, queue: str, most: int) -> list[Delivery]:
        return []

    def receive_given_up(self, queue: str, most: int) -> list[Delivery]:
        self._reach(queue)
        waiting = self._given_up[queue]

        def complete(message: tuple[bytes, datetime | None]) -> None:
            with suppress(ValueError):
                waiting.remove(message)

        return [Delivery(m[0], 1, partial(complete, m), lambda _: None, queued_at=m[1]) for m in waiting[:most]]

    def is_empty(self, queue: str) -> bool:
        self._reach(queue)
        return not (self._unsettled[queue] or self._given_up[queue])

    def close(self) -> None:
        """Holds no connection."""

    def _reach(self, queue: str) -> None:
        if self._outages.is_down(queue):
            raise QueueUnreachable(f"The {queue} queue answers 503.")

    def _wait_for(self, *parts: str) -> None:
        while self._outages.wait_for(*parts):
            self._engine.sleep(self._engine.random.uniform(0, _LONGEST_BACKLOG))

    def _reply(self, queue: str, body: bytes) -> None:
        self._wait_for(queue, "head")
        self.replies.append(body)

    def _deliver(self, queue: str, body: bytes, queued_at: datetime) -> None:
        deliveries, pause = _REDELIVERY[self.transport]
        handle = handle_work if queue == WORK_QUEUE else lambda context, *rest: handle_event(context, queue, *rest)
        is_service_bus = self.transport == "Service Bus"
        told = queued_at if is_service_bus else queued_at.replace(microsecond=0)
        for _ in range(deliveries):
            self._wait_for(queue, "app")
            try:
                self._engine.invoke(partial(handle, self.context, body, told))
                break
            except MISFORTUNES as misfortune:
                # The message of a function that died stays hidden until its lock runs out.
                self._engine.sleep(30 if isinstance(misfortune, Crash) else pause)
        else:
            self._given_up[queue].append((body, queued_at if is_service_bus else None))
        self._unsettled[queue] -= 1

    def _each_minute(self, timer: Callable[[Context], None]) -> None:
        self._engine.start(partial(self._each_minute, timer), 60)
        with suppress(*MISFORTUNES):
            self._engine.invoke(partial(timer, self.context))
