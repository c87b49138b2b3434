"""A pool's `schedule`: times at which its `min` is higher."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, ConfigDict, Field, field_validator

from nodetide.model.config import values
from nodetide.model.config.setup import Section
from nodetide.model.validation import did_you_mean

MAX_SCHEDULE_ENTRIES = 20

_CRON_FORM = 'must have the five fields of a crontab, such as "30 8 * * 1-5" for 8:30 on weekdays'
_ANY_TIME = datetime(2027, 1, 1, tzinfo=UTC)


def _cron(text: str) -> str:
    fields = text.split()
    if len(fields) != 5 or len(text) > 200:
        raise ValueError(_CRON_FORM)
    try:
        next(CronSim(text, _ANY_TIME))
    except CronSimError as error:
        raise ValueError(f"has a {str(error).lower()}. It {_CRON_FORM}") from None
    except StopIteration:
        raise ValueError("names a day that never comes") from None
    return " ".join(fields)


@cache
def _known_zones() -> dict[str, str]:
    # `localtime` would mean another zone on each machine.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


@cache
def _time_zone(text: str) -> str:
    name = text.strip().replace(" ", "_")
    if name.lower() not in _known_zones():
        hint = did_you_mean(name[:60], (each for each in _known_zones().values() if "/" in each))
        raise ValueError(f"must be a time zone's name, such as Europe/Berlin.{hint}".removesuffix("."))
    return _known_zones()[name.lower()]


TimeZone = Annotated[str, AfterValidator(_time_zone)]


class ScheduleEntry(Section):
    model_config = ConfigDict(serialize_by_alias=True)

    cron: Annotated[str, AfterValidator(_cron)] = Field(
        description="When it begins: minute, hour, day of the month, month and day of the week, as in a crontab."
    )
    duration: values.Duration = Field(alias="for", description="How long it lasts. At least 1m.")
    min: values.Count = Field(description="The pool's `min` meanwhile.")
    timezone: TimeZone = Field("UTC", description="The time zone of `cron`, such as `Europe/Berlin`.")

    @field_validator("duration")
    @classmethod
    def _outlasts_a_timer(cls, duration: timedelta) -> timedelta:
        if duration < timedelta(minutes=1):
            raise ValueError("must be at least 1m")
        return duration

    def first_start_after(self, time: datetime) -> datetime | None:
        starts = (start.astimezone(UTC) for start in CronSim(self.cron, time.astimezone(ZoneInfo(self.timezone))))
        # In the hour that the clocks repeat, the first may be in the past.
        return next((start for start in starts if start > time), None)
