"""The jobs that a head service last saw, and why each waits."""

from collections import defaultdict
from contextlib import suppress

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import Conflict, put_one
from nodetide.model.api.jobs import JobGroup, JobQueue, WaitingJobs
from nodetide.model.errors import BadInput
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.reasons import Reason
from nodetide.model.records import rows

# A row holds 1 MiB of UTF-16.
_MOST_BYTES = 500_000
_LONGEST_LIST = 200


def keep_queue(records: ClusterRecords, queue: JobQueue) -> None:
    if len(queue.model_dump_json().encode()) > _MOST_BYTES:
        raise BadInput(f"A list of jobs takes {_MOST_BYTES:,} bytes at most.")
    # The next one comes soon.
    with suppress(Conflict):
        put_one(records.context.store, records.name, _row_of(records) or rows.Row(rows.JOB_QUEUE, ""), queue)


def queue_of(records: ClusterRecords) -> JobQueue | None:
    """Grid Engine's service, and an earlier one for Slurm, name only the jobs that start no node."""
    state = records.state()
    row = _row_of(records) if state.cluster.spec.head_decides else None
    if queue := row.open_if_sound(JobQueue) if row else None:
        return queue
    if state.head is None:
        return None
    return JobQueue(
        as_of=state.head.heard_at, groups=[JobGroup(state="waiting", **dict(each)) for each in state.head.unmet]
    )


def waiting_jobs(records: ClusterRecords) -> list[WaitingJobs]:
    """The most common cause comes first."""
    queue, alike = queue_of(records), defaultdict[Reason, list[JobGroup]](list)
    for group in queue.groups if queue else ():
        if group.reason:
            alike[group.reason].append(group)
    found = (
        WaitingJobs(
            jobs=shortened(",".join(each.jobs for each in groups), _LONGEST_LIST),
            count=sum(each.count for each in groups),
            reason=reason,
        )
        for reason, groups in alike.items()
    )
    return sorted(found, key=lambda each: -each.count)


def _row_of(records: ClusterRecords) -> rows.Row | None:
    return records.context.store.read(records.name, [rows.JOB_QUEUE]).get(rows.JOB_QUEUE)
