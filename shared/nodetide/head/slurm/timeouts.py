"""The controller's timeouts that the service must stay within. An admin may change them at any time."""

from datetime import datetime, timedelta

from nodetide.head.slurm.commands import SlurmCommands

_READ_EVERY = timedelta(seconds=10)
# What Slurm shows for a 16-bit timeout that is not set.
_UNSET = 65534


class Timeouts:
    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._read_at: datetime | None = None
        self.prolog: int | None = None
        # By partition.
        self.resume: dict[str, int] = {}

    def refresh(self, now: datetime) -> None:
        if self._read_at and self._read_at <= now < self._read_at + _READ_EVERY:
            return
        config = self._commands.running_config()
        given = (config.get(key, "").partition(" ")[0] for key in ("prologtimeout", "prologepilogtimeout"))
        self.prolog = next((int(text) for text in given if text.isdecimal() and 0 < int(text) < _UNSET), None)
        self.resume, self._read_at = self._commands.resume_timeouts(), now
