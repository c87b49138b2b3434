"""The part of each round that is about money."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from nodetide.head.gridengine.budget_quota import BudgetQuota
from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.listings import JobDetails, read_jobs
from nodetide.head.gridengine.over_budget import OverBudget
from nodetide.head.gridengine.planning import Look
from nodetide.head.gridengine.runs import Runs
from nodetide.head.jobs.meter import JobMeter
from nodetide.head.jobs.reporter import Reporter
from nodetide.model.errors import OperationFailed

log = logging.getLogger(__name__)


class Accounts:
    def __init__(self, cluster: str, folder: Path, commands: Commands, reporter: Reporter) -> None:
        self._commands, self._reporter = commands, reporter
        self._runs = Runs(JobMeter(folder), commands)
        self._quota = BudgetQuota(cluster, commands)
        self._over_budget = OverBudget(cluster, folder, commands, reporter)

    def follow(self, look: Look, details: JobDetails) -> Look:
        """Returns the look without the jobs that are to start no node."""
        now = datetime.now(UTC)
        self._reporter.hear_of(look.overview.revision)
        try:
            self._runs.follow(look, int(now.timestamp()))
        except (OperationFailed, OSError) as error:
            # Scaling must go on. The next round counts this time too.
            log.warning("The jobs' time could not be counted: %s", error)
        self._quota.follow(look, self._reporter.exhausted(now))
        if self._over_budget.follow(look, details, now):
            details.forget()
            look = replace(look, jobs=read_jobs(self._commands, details))
        self._over_budget.explain(look.jobs, now)
        return look
