"""What can happen to a function around each call that it makes, and to each message that it sends."""

from dataclasses import dataclass

from nodetide.control.ports import CloudError, Conflict
from nodetide.core.azure.errors import azure_reason
from nodetide.model.errors import OperationFailed
from nodetide.sim.harness import Crash
from nodetide.sim.trial.engine import Engine
from nodetide.sim.trial.outages import Outages

# With the lateness of a VM, this stays inside the margin that a lease allows.
LONGEST_STALL = 45


@dataclass(frozen=True)
class Odds:
    """Each seed has its own, so that some runs are dominated by one kind of trouble."""

    crash: float
    stall: float
    outage: float
    duplicate: float
    delay: float

    @classmethod
    def draw(cls, engine: Engine) -> "Odds":
        pick = engine.random.choice
        crash, stall, outage = (pick([0, 0.003, 0.02]) for _ in range(3))
        return cls(crash, stall, outage, pick([0, 0.1, 0.4]), pick([0, 0.1, 0.6]))


class Hazards:
    """Every call to a port is a point where other tasks run, and where this one may stall, fail or die."""

    def __init__(self, engine: Engine, odds: Odds, outages: Outages) -> None:
        self._engine, self._odds, self._outages = engine, odds, outages

    def meet(self, when: str, port: str, method: str) -> None:
        engine, odds = self._engine, self._odds
        engine.sleep(engine.random.random() * (0.2 if port == "cloud" else 0.02))
        if self._outages.is_down("app"):
            raise Crash
        if when == "before" and port in ("store", "history") and self._outages.is_down("tables"):
            raise Dropped("The tables answer 503.")
        if engine.is_calm:
            return
        where = f"{when} {port}.{method}"
        if engine.befalls(odds.crash):
            engine.tell(f"fault: a function dies {where}")
            raise Crash
        if engine.befalls(odds.stall):
            seconds = engine.random.uniform(1, LONGEST_STALL)
            engine.tell(f"fault: a function stalls for {seconds:.0f} s {where}")
            engine.sleep(seconds)
        if engine.befalls(odds.outage):
            engine.tell(f"fault: the connection drops {where}")
            raise self._dropped(when, port, method)

    def _dropped(self, when: str, port: str, method: str) -> Exception:
        if port == "cloud":
            return CloudError(azure_reason("NoAnswer", "The connection dropped.", 503), definite=False)
        # The Tables SDK repeats a write whose answer was lost, and is then told that the row has changed.
        if (when, method) == ("after", "commit") and self._engine.befalls(0.5):
            return Conflict()
        return Dropped("The connection dropped.")


class Dropped(OperationFailed):
    pass
