"""How often the function app is told something, since each time costs a write to its table."""

_SECONDS_EACH, _AT_ONCE = 30, 40


class Pace:
    """News of a quiet cluster goes at once. A cluster that always has some sends it every 30 s."""

    def __init__(self) -> None:
        self._used_until = float("-inf")

    def allows(self, now: float) -> bool:
        used_until = max(self._used_until, now - _AT_ONCE * _SECONDS_EACH) + _SECONDS_EACH
        if used_until <= now:
            self._used_until = used_until
        return used_until <= now
