"""Pages of a list, and periods of time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request, Response
from pydantic import AwareDatetime

from nodetide.control.api.access import TheContext
from nodetide.model.errors import BadInput

MAX_PAGE = 10_000
_LONGEST_PERIOD = timedelta(days=366)
_EARLIEST, _LATEST = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)

Item = TypeVar("Item")


@dataclass
class _Pager:
    request: Request
    response: Response
    limit: Annotated[int | None, Query(ge=1, le=MAX_PAGE, description="Without it, the whole list.")] = None
    after: Annotated[str, Query(max_length=200, description="From the `Link` header of the page before.")] = ""

    def page(self, items: Iterable[Item], key: Callable[[Item], str]) -> list[Item]:
        """By key and not by position, so that an item which comes or goes meanwhile shifts no other."""
        rest = sorted((item for item in items if key(item) > self.after), key=key)
        if self.limit is None or len(rest) <= self.limit:
            return rest
        following = self.request.url.include_query_params(after=key(rest[self.limit - 1]))
        self.response.headers["Link"] = f'<{following}>; rel="next"'
        return rest[: self.limit]


async def _period(
    context: TheContext,
    since: Annotated[AwareDatetime | None, Query(description="By default, a day before `until`.")] = None,
    until: Annotated[AwareDatetime | None, Query(description="By default, now.")] = None,
) -> tuple[datetime, datetime]:
    if not all(_EARLIEST <= time <= _LATEST for time in (since, until) if time):
        raise BadInput(f"A time must lie between the years {_EARLIEST.year} and {_LATEST.year}.")
    until = until or context.runtime.now()
    since = since or until - timedelta(days=1)
    if since > until:
        raise BadInput("The period begins after it ends.")
    if until - since > _LONGEST_PERIOD:
        raise BadInput(f"A period is at most {_LONGEST_PERIOD.days} days long. Ask for it in parts.")
    return since.astimezone(UTC), until.astimezone(UTC)


Pager = Annotated[_Pager, Depends()]
Period = Annotated[tuple[datetime, datetime], Depends(_period)]
