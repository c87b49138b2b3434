"""Sends the meter's reports and the list of jobs to the function app, and keeps its answer about the budgets."""

import logging
import threading
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from nodetide.core.jobs.budgets import covers
from nodetide.head.jobs.meter import reports_in
from nodetide.head.jobs.pace import Pace
from nodetide.head.state_file import StateFile
from nodetide.model.api.jobs import BudgetNews, ExhaustedBudget, JobNews, JobQueue, JobUsage
from nodetide.model.errors import BadInput

log = logging.getLogger(__name__)

# In seconds.
_BUDGETS_ASKED_EVERY, _QUEUE_SENT_AGAIN_AFTER, _PAUSE_AFTER_FAILURE = 60, 3600, 5
# While the function app takes none, two weeks' worth are kept.
_MOST_REPORTS = 40_000


class Reporter:
    """One thread calls `step`, and others the rest."""

    def __init__(self, folder: Path, send: Callable[[JobNews], BudgetNews], clock: Callable[[], float]) -> None:
        self._send, self._clock, self._reports = send, clock, reports_in(folder)
        self._file = StateFile(folder / "budgets.json", BudgetNews)
        self._queue: JobQueue | None = None
        self._sent_queue: JobQueue | None = None
        self._pace, self._revision, self._has_news = Pace(), 0, threading.Event()
        self._has_news.set()
        self._asked_at = self._queue_sent_at = self._not_before = 0.0
        self.budgets_have_changed = threading.Event()

    def exhausted(self, now: datetime) -> list[ExhaustedBudget]:
        return [each for each in self._file.memory.exhausted if now < each.resets_at]

    def budget_against(self, user: str, account: str, now: datetime) -> ExhaustedBudget | None:
        return next((each for each in self.exhausted(now) if covers(each, user, account)), None)

    def hear_of(self, revision: int | None) -> None:
        """A new cluster file may have other budgets."""
        if revision is not None and revision != self._revision:
            self._revision = revision
            self._has_news.set()

    def show(self, queue: JobQueue) -> None:
        self._queue = queue

    def step(self) -> bool:
        """Returns whether more is waiting."""
        now = self._clock()
        if now < self._not_before:
            return False
        waiting = sorted(self._reports.glob("[!.]*.json"))
        for path in waiting[:-_MOST_REPORTS]:
            path.unlink()
        report, queue = next(iter(waiting[-_MOST_REPORTS:]), None), self._queue_to_send(now)
        is_time_to_ask = self._file.memory.has_budgets and now >= self._asked_at + _BUDGETS_ASKED_EVERY
        if not (report or queue or is_time_to_ask or self._has_news.is_set()):
            return False
        self._has_news.clear()
        try:
            usage = JobUsage.model_validate_json(report.read_bytes()) if report else None
            self._take(self._send(JobNews(usage=usage, queue=queue)))
        except (BadInput, ValidationError) as error:
            log.error("A report of jobs was refused, so their cost stays unknown: %s", str(error).splitlines()[0])
        except Exception:
            self._has_news.set()
            self._not_before = now + _PAUSE_AFTER_FAILURE
            raise
        if report:
            report.unlink()
        if queue:
            self._sent_queue, self._queue_sent_at = queue, now
        self._asked_at = now
        return len(waiting) > 1

    def _queue_to_send(self, now: float) -> JobQueue | None:
        queue, sent = self._queue, self._sent_queue
        is_same = queue and sent and (queue.groups, queue.booting) == (sent.groups, sent.booting)
        is_due = queue and not (is_same and now < self._queue_sent_at + _QUEUE_SENT_AGAIN_AFTER)
        return queue if is_due and self._pace.allows(now) else None

    def _take(self, news: BudgetNews) -> None:
        if news != self._file.memory:
            self._file.memory = news
            self._file.save()
            self.budgets_have_changed.set()
