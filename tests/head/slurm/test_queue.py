"""What the service makes of squeue's jobs. Real Slurm is in end_to_end."""

import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from nodetide.core.jobs.waiting import PoolNote, PoolState, cause_of_wait
from nodetide.head.jobs.meter import reports_in
from nodetide.head.jobs.reporter import Reporter
from nodetide.head.slurm.pool_notes import Findings
from nodetide.head.slurm.queue.commands import Nodes, QueueCommands, QueuedJob, gpus_in
from nodetide.head.slurm.queue.watcher import Watcher
from nodetide.model.api.jobs import BudgetNews, ExhaustedBudget, JobUsage
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import expand
from nodetide.model.reasons import Reason

START = datetime(2027, 1, 4, 12, tzinfo=UTC)
T = int(START.timestamp())
SHORTAGE = Reason(code="AllocationFailed", kind="capacity", message="No capacity.", advice="Wait.")
SPENT = Reason(code="BudgetExhausted", kind="limit", message="It is used up.", advice="Raise it.")


def job(id, state="RUNNING", start=0, end=0, submit=0, eligible=0, restarts=0, **texts):
    times = {"start_time": start, "end_time": end, "submit_time": submit, "eligible_time": eligible}
    usual = dict.fromkeys(QueuedJob._fields, "N/A") | {
        "user_text": "ada",
        "account_text": "ml",
        "comment_text": "(null)",
    }
    usual |= {"reason": "Priority", "partitions": "cpu", "tres": "cpu=2,mem=1G", "batch_flag": "1"}
    usual |= {"id": id, "state": state, "restarts": str(restarts), "nodes": "lab-cpu-1" * (state != "PENDING")}
    return QueuedJob(**usual | {key: str(T + value) for key, value in times.items()} | texts)


class Site(QueueCommands):
    def __init__(self, folder):
        self.folder, self.rows, self.hidden, self.updates, self.details = folder, [], [], [], ""
        self.budgets, self.queue = [], None
        self.restart()

    def restart(self):
        self.reporter = Reporter(self.folder / "other", self.hear, lambda: 0)
        self.watcher = Watcher("lab", self.folder, self.reporter, self, self)

    def hear(self, news):
        self.queue = news.queue or self.queue
        return BudgetNews(exhausted=self.budgets)

    def running_config(self):
        return {"minjobage": "300 sec", "selecttypeparameters": "CR_CPU_MEMORY"}

    def notify(self, job, message):
        self.updates.append((job, message))

    def jobs(self, *options):
        return self.hidden if "--array" in options else self.rows

    def cloud_nodes(self):
        return [Nodes(expand("lab-cpu-[1-2]"), "cpu", frozenset(["cloud"]), 4, 8192, 4, "an admin's")]

    def update_jobs(self, ids, start_time=None, comment=None):
        self.updates.append((*ids, start_time and start_time - T, comment))

    def _run(self, *command, **variables):
        return self.details

    def sees(self, at, *rows):
        self.rows, self.updates = list(rows), []
        self.reporter.hear_of(at + 1)
        self.reporter.step()
        self.watcher.round(Findings({}, {}), START + timedelta(seconds=at))
        return self.updates

    def reports(self):
        return [JobUsage.model_validate_json(path.read_bytes()) for path in sorted(reports_in(self.folder).iterdir())]

    def paid(self):
        found = {}
        for run in (run for report in self.reports() for run in report.jobs):
            for node in expand(run.nodes):
                found[run.job, node[-1]] = found.get((run.job, node[-1]), 0) + run.share * (run.end - run.start)
        return found

    def gaps(self):
        known = [(each.since - T, each.until - T) for each in self.reports() if each.is_complete]
        return [(a[1], b[0]) for a, b in zip([(0, 0), *known], known, strict=False) if a[1] != b[0]]


@pytest.fixture
def site(tmp_path):
    found = Site(tmp_path)
    found.sees(0)
    return found


@pytest.mark.parametrize(
    ("text", "count"),
    [("gres:gpu", 1), ("gres:gpu:2", 2), ("gres/gpu:a100:3", 3), ("gres/gpu=4", 4), ("gpu:a100", 1), ("N/A", 0),
     ("gpu:1g.5gb:2(IDX:0,2),gpu:v100:1(S:0)", 3), ("gres/gpumem=80,gres/shard:2", 0)],
)  # fmt: skip
def test_gpus_in_each_of_slurms_spellings(text, count):
    assert gpus_in(text) == count


def test_output_that_is_cut_off_is_an_error(tmp_path):
    site = Site(tmp_path)
    site.details = "7|RUNN"
    with pytest.raises(OperationFailed, match="cut off"):
        QueueCommands.jobs(site)


def test_a_job_counts_once_however_often_it_is_seen_and_across_a_restart(site):
    short = job("2", "COMPLETED", 3, 4)
    site.sees(10, job("1", start=2), short)
    site.sees(20, job("1", start=2), short)
    site.restart()
    for at in (100, 120, 200):
        site.sees(at, job("1", "COMPLETED", 2, 42), short, job("3", "FAILED", 50, 60, per_node="gres/gpu:3"))
    assert (site.paid(), site.gaps()) == (pytest.approx({("1", "1"): 20, ("2", "1"): 0.5, ("3", "1"): 7.5}), [])


def test_a_requeued_task_that_squeue_hides_in_its_array_ends_when_it_was_requeued(site):
    site.sees(10, job("5_1", start=2), job("5_[2-9]", "PENDING"))
    site.hidden = [job("5_1", "PENDING", submit=32, restarts=1)]
    site.sees(60, job("5_[1-9]", "PENDING"))
    assert (site.paid(), site.gaps()) == (pytest.approx({("5", "1"): 15}), [])
    assert [(run[0].start - T, run[0].end - T) for each in site.reports() for run in each.interrupted] == [(2, 32)]


def test_a_requeued_job_that_is_slow_to_leave_its_nodes_has_no_further_run(site):
    def as_squeue_shows_it(at):
        now = int(time.time())
        row = job("1", "COMPLETING", restarts=1)._replace(start_time=str(T + at), end_time=str(now + 365 * 86400))
        site.details = "".join(f"{field}|{'00' * 6}|" for field in row) + "\n"
        with mock.patch("os.urandom", bytes):
            return QueueCommands.jobs(site)

    site.sees(10, job("1", start=0))
    for at in (12, 14, 16, 600):
        site.sees(at, *as_squeue_shows_it(at))
    assert site.paid() == pytest.approx({("1", "1"): 5})


def test_a_run_that_no_look_saw_and_a_time_that_slurm_has_forgotten_are_gaps(site):
    site.sees(60, job("1", "PENDING", submit=40, restarts=1))
    site.sees(100, job("2", start=90))
    site.restart()
    site.sees(1000)
    assert (site.paid(), site.gaps()) == (pytest.approx({("2", "1"): 5}), [(0, 40), (100, 700)])


def test_a_jobs_name_cannot_lower_its_share_of_several_nodes(site):
    site.details = "JobName=x Nodes=lab-cpu-[1-2] CPU_IDs=0 Mem=0 GRES= Nodes=[ CPU_IDs=0 Mem=0 GRES=\n"
    site.details += "  Nodes=lab-cpu-1 CPU_IDs=0-3 Mem=512 GRES=\n  Nodes=lab-cpu-2 CPU_IDs=1 Mem=512 GRES=\n"
    site.sees(20, job("1", "COMPLETED", 0, 8, nodes="lab-cpu-[1-2]", tres="cpu=5,mem=1G,node=2"))
    assert site.paid() == pytest.approx({("1", "1"): 8, ("1", "2"): 2})


def test_a_used_up_budget_moves_only_its_own_waiting_jobs_and_gives_each_its_own_time_back(site):
    turn = 12 * 3600
    site.budgets = [ExhaustedBudget(account="ML", user=None, resets_at=START + timedelta(seconds=turn), reason=SPENT)]
    said, long_comment = "nodetide: BudgetExhausted: It is used up.", "x" * 1020
    moved = [job("1", "PENDING"), job("2", "PENDING", eligible=900, comment_text=long_comment)]
    others = [job("3"), job("4", "PENDING", account_text="physics"), job("5", "PENDING", eligible=2 * turn)]
    others.append(job("6", "PENDING", partitions="on-site"))
    assert site.sees(10, *moved, *others) == [("1", turn + 10, said), ("2", turn + 10, None)]
    moved = [
        job("1", "PENDING", eligible=turn + 10, comment_text=said),
        moved[1]._replace(eligible_time=str(T + turn + 10)),
    ]
    assert site.sees(20, *moved, *others) == []
    site.restart()
    site.budgets = []
    assert site.sees(30, *moved, *others) == [("1", 30, ""), ("2", 900, None)]


def test_each_task_of_an_array_keeps_its_own_start_time_and_comment(site):
    turn, said = 12 * 3600 + 10, "nodetide: BudgetExhausted: It is used up."
    site.budgets = [ExhaustedBudget(account="ml", user=None, resets_at=START + timedelta(hours=12), reason=SPENT)]
    site.hidden = [job(f"6_{task}", "PENDING", eligible=100) for task in (1, 3, 4)]
    site.hidden.append(job("6_2", "PENDING", eligible=900, comment_text="use nodetide: v2"))
    moved = site.sees(10, job("6_[1-4]", "PENDING", eligible=100))
    assert moved == [("6_[1,3-4]", turn, said), ("6_[2]", turn, f"use nodetide: v2 {said}")]
    site.budgets = []
    site.hidden = [job(f"6_{task}", "PENDING", eligible=turn, comment_text=said) for task in (1, 3, 4)]
    site.hidden.append(job("6_2", "PENDING", eligible=turn, comment_text=moved[1][2]))
    back = site.sees(20, job("6_[1-4]", "PENDING", eligible=turn, comment_text=said))
    assert back == [("6_[1,3-4]", 100, ""), ("6_[2]", 900, "use nodetide: v2")]


def test_fifty_thousand_jobs_with_causes_in_turn_fit_one_row_and_each_is_found(site):
    reasons = ["Priority", "Dependency", "JobHeldUser"]
    site.sees(10, *(job(str(100_000 + n), "PENDING", reason=reasons[n % 3]) for n in range(50_000)))
    site.reporter.step()
    assert len(site.queue.model_dump_json()) < 500_000
    assert [each.scheduler_reason for each in site.queue.groups if each.has(149_999, None)] == ["Dependency"]


HELD = PoolState(PoolNote(pool="a", hold=SHORTAGE, until=START + timedelta(minutes=5)), 4, 0)
OPEN, FULL = (PoolState(PoolNote(pool="b"), 4, stopped) for stopped in (1, 0))
DOWN = "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"


@pytest.mark.parametrize(
    ("text", "pools", "code", "words"),
    [
        ("Resources", [HELD, FULL], "AllocationFailed", "tried again at 12:05:00 UTC"),
        ("Priority", [HELD, OPEN], "Priority", "The cause is Slurm's"),
        (DOWN, [HELD, OPEN], "AllocationFailed", "pool a"),
        ("ReqNodeNotAvail, UnavailableNodes:n1", [OPEN], "ReqNodeNotAvail", "down, drained or reserved"),
        ("Dependency", [HELD], "Dependency", "another job"),
        ("Resources", [FULL], "PoolAtMax", "its max of 4"),
        ("Resources", [], "Resources", "The cause is Slurm's"),
        ("BeginTime", [OPEN], "None", "yet to look"),
        ("AssocGrpCpuLimit", [HELD], "AssocGrpCpuLimit", "limit of its account"),
        ("launch failed requeued held", [OPEN], "Other", "launch failed requeued held"),
    ],
)
def test_slurms_reason_is_joined_with_ours(text, pools, code, words):
    reason = cause_of_wait(text, False, "", pools, START)
    assert (reason.code, words in reason.message) == (code, True)
