"""A head service's meter and reporter, over a `World`."""

from datetime import timedelta

from nodetide.control.api.routes.heads import report_jobs
from nodetide.control.engine.executor import Executor
from nodetide.control.reports.job_costs import job_cost_report
from nodetide.head.jobs.meter import JobMeter
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.jobs.shares import Run


class JobsHead:
    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        self.restart()

    @property
    def now(self):
        return int(self.world.runtime.now().timestamp())

    def restart(self):
        self.meter, self.reporter = JobMeter(self.folder), Reporter(self.folder, self.send, lambda: self.now)
        self.meter.begin_look(self.now)

    def send(self, news):
        return report_jobs(Executor(self.world.context, "lab"), type(news).model_validate_json(news.model_dump_json()))

    def run(self, job, shares, seconds, user="ada", account="ml", after=0):
        start = self.now + after
        run = Run(job=str(job), user=user, account=account, start=start, end=start + seconds, shares=shares)
        self.meter.memory.runs[f"{job}@{start}@{len(self.meter.memory.runs)}"] = run
        return run

    def wait(self, seconds, step=60):
        for _ in range(0, seconds, step):
            self.world.wait(step, step=step)
            self.look()

    def look(self):
        self.meter.end_look(self.now, 0)
        while self.reporter.step():
            pass

    def report(self, by, spreads=False):
        now = self.world.runtime.now()
        return job_cost_report(self.world.context, ["lab"], now - timedelta(days=30), now, by, spreads)

    def costs(self, by, spreads=False):
        return {getattr(line, by) or f"({line.use})": line.total_cost.total for line in self.report(by, spreads).lines}
