"""`nodetide why JOB`, for a user. It asks only Slurm, as that user, and so learns nothing that Slurm hides."""

import re
import shutil
from datetime import UTC, datetime

from nodetide.core.jobs.waiting import slurms_code
from nodetide.head.slurm.queue.causes import Causes, stem_of
from nodetide.head.slurm.queue.commands import QueueCommands, QueuedJob, number_in
from nodetide.model.api.why import Moment, Why
from nodetide.model.errors import BadInput, NotFound, OperationFailed

_JOB = re.compile(r"([0-9]{1,10}(?:[_+][0-9]{1,10})?)(?:_\[[0-9,:%-]*\]|\.[0-9a-z]+)?")


def why_from_slurm(subject: str, commands: QueueCommands) -> Why:
    match = _JOB.fullmatch(subject.strip())
    if match is None:
        raise BadInput(f"{subject[:60]!r} is no job's id. For a node or a request, run `nodetide why CLUSTER NAME`.")
    if not shutil.which("squeue"):
        raise OperationFailed(f"squeue is not on PATH. Run this where it is, or run `nodetide why CLUSTER {match[1]}`.")
    jobs = commands.named_jobs([match[1]], each_task="_" in match[1])
    if not jobs:
        raise NotFound(f"Slurm shows you no job {match[1]}. It may have ended a while ago, or be someone else's.")
    # Of an array's tasks, one that has not started.
    job = min(jobs, key=lambda job: (not job.is_waiting, not job.awaits_its_nodes, not job.is_running))
    try:
        nodes = commands.cloud_nodes() if job.is_waiting or job.awaits_its_nodes else []
    except OperationFailed:
        # The site may hide its nodes from users.
        nodes = []
    notes = {stem_of(name): note for each in nodes if (note := each.note) for name in each.names}
    state = "waiting" if job.is_waiting else "starting" if job.awaits_its_nodes else job.state.lower()
    return Why(
        subject=match[1],
        about="job",
        state=state,
        timeline=_timeline(job),
        tried=[],
        set_aside=[],
        reason=Causes(nodes, notes, datetime.now(UTC)).of(job),
        scheduler_reason=slurms_code(job.reason) if job.is_waiting else None,
    )


def _timeline(job: QueuedJob) -> list[Moment]:
    steps = [(job.submit_time, "submitted" if job.restarts == "0" else "requeued")]
    if job.nodes and not job.is_waiting:
        steps.append((job.start_time, f"{'started on' if job.is_running else 'given'} {job.nodes}"))
    if job.has_ended_before(2**62):
        steps.append((job.end_time, job.state.lower()))
    return [Moment(time=datetime.fromtimestamp(int(time), UTC), what=what) for time, what in steps if number_in(time)]
