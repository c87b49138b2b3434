"""Jobs, as a head service reports them and as the API shows them."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from nodetide.model.reasons import Reason

MOST_JOB_TIMES = 1000
LONGEST_OWNER = 100
MOST_GROUPS = 200
# Null stands for time that no job used.
NO_ACCOUNT = "(none)"

JobState = Literal["waiting", "starting", "running"]
_Owner = Annotated[str, Field(max_length=LONGEST_OWNER)]
_Seconds = Annotated[int, Field(ge=0, lt=2**33)]
# 7, 4-9, or an array's tasks as squeue writes them: 12_3 or 12_[1-9:2,20].
_JOBS = re.compile(r"(\d+)(?:-(\d+)|_\[([^\]]*)\]|_(\d+))?")
_TASKS = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?")


class NodeTime(BaseModel):
    """Each of these nodes, for this share on average. Times are Unix times."""

    # A host list.
    nodes: str
    start: _Seconds
    end: _Seconds
    share: float = Field(ge=0, le=1.001)


class JobTime(NodeTime):
    # An array's tasks count as one job.
    job: Annotated[str, Field(pattern=r"^\d{1,18}$")]
    user: _Owner
    account: _Owner


class JobUsage(BaseModel):
    """What ran in a time that lies within one hour. Much usage comes in parts."""

    since: _Seconds
    until: _Seconds
    part: int = 0
    # Otherwise further jobs may have run.
    is_complete: bool
    jobs: list[JobTime] = Field([], max_length=MOST_JOB_TIMES)
    # When the nodes had any job.
    occupied: list[NodeTime] = Field([], max_length=MOST_JOB_TIMES)
    # The whole of each run that was cut short in this time. A run has an entry for each share that it held.
    interrupted: list[list[JobTime]] = Field([], max_length=MOST_JOB_TIMES)


class JobGroup(BaseModel):
    """Jobs that stand alike."""

    state: JobState
    # A list that is too long is cut short.
    jobs: Annotated[str, Field(pattern=r"^[0-9_,:\[\]-]*$")]
    # Each task of an array counts.
    count: int
    reason: Reason | None = None
    scheduler_reason: str | None = None
    pools: list[str] = []
    usual_boot_seconds: int | None = None

    def has(self, job: int, task: int | None) -> bool:
        """Without a task, any of the job's will do."""
        for first, last, tasks, only in _JOBS.findall(self.jobs):
            if int(first) <= job <= int(last or first):
                return True if task is None else any(task in span for span in task_spans(tasks or only))
        return False


class JobQueue(BaseModel):
    """The jobs in a cluster's partitions."""

    as_of: AwareDatetime
    groups: list[JobGroup] = Field([], max_length=MOST_GROUPS)
    # The host list that each starting job waits for.
    booting: dict[str, str] = {}


class JobNews(BaseModel):
    usage: JobUsage | None = None
    queue: JobQueue | None = None


class ExhaustedBudget(BaseModel):
    account: str | None
    user: str | None
    resets_at: datetime
    reason: Reason

    @property
    def cause(self) -> str:
        return f"{self.reason.code}: {self.reason.message}"


class BudgetNews(BaseModel):
    has_budgets: bool = False
    exhausted: list[ExhaustedBudget] = []


class WaitingJobs(BaseModel):
    """Jobs that wait for one cause."""

    # The first of them.
    jobs: str
    count: int
    reason: Reason


def task_spans(tasks: str) -> list[range]:
    return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in _TASKS.findall(tasks)]
