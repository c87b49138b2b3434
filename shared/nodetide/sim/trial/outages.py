"""The times at which nodetide's own parts are away: its tables, a queue, or the whole function app."""

from nodetide.model.names import EVENT_QUEUES, WORK_QUEUE, reply_queue
from nodetide.sim.trial.engine import Engine


class Outages:
    def __init__(self, engine: Engine, cluster: str) -> None:
        self._engine = engine
        self._queues = [*EVENT_QUEUES, WORK_QUEUE, reply_queue(cluster)]
        # By "app", "tables" or a queue's name. "head" is the head node's way to the queues.
        self._until: dict[str, float] = {}

    def begin_any(self) -> str:
        random = self._engine.random
        one_queue, storage = [random.choice(self._queues)], ["tables", *self._queues]
        parts = random.choice([["app"], ["app"], ["tables"], ["tables"], one_queue, one_queue, self._queues, storage])
        (seconds,) = random.choices([(2, 90), (90, 900), (3600, 10800)], [75, 23, 2])
        return self.begin(parts, random.uniform(*seconds))

    def begin(self, parts: list[str], seconds: float) -> str:
        until = self._engine.seconds + seconds
        self._until |= {part: max(until, self._until.get(part, 0)) for part in parts}
        return f"an outage of {', '.join(parts)} until {until:.0f}"

    def is_down(self, *parts: str) -> bool:
        return any(self._engine.seconds < self._until.get(part, 0) for part in parts)

    def wait_for(self, *parts: str) -> bool:
        """Returns whether any was down."""
        was_down = self.is_down(*parts)
        while self.is_down(*parts):
            self._engine.sleep(max(self._until.get(part, 0) for part in parts) - self._engine.seconds + 1e-3)
        return was_down

    def wait_for_all(self) -> bool:
        return self.wait_for(*self._until)
