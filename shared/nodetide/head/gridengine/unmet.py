"""Why waiting jobs start no node, in a form that fits a snapshot."""

from collections import defaultdict
from collections.abc import Iterable

from nodetide.model.reasons import Reason, Unmet, job_numbers

_MOST_CAUSES, _MOST_CHARACTERS = 12, 1200

HELD = Reason(
    code="JobHeld",
    kind="config",
    message="The job is held, or waits for another job or for its start time.",
    advice="`qstat -j` says which. It gets its nodes once it is free to run.",
)
IN_ERROR = Reason(
    code="JobInError",
    kind="config",
    message="The job is in the error state.",
    advice="`qstat -j` has the error. Mend it, and clear the state with `qmod -cj`.",
)
STALLED = Reason(
    code="JobNotStarted",
    kind="config",
    message="A node that seemed to fit stood idle, and Grid Engine did not start the job there.",
    advice="`qalter -w p JOB` says why, such as a quota or a licence. nodetide tries again within half an hour.",
)


def mismatch(causes: dict[str, str]) -> Reason:
    pools = defaultdict(list)
    for pool, cause in causes.items():
        pools[cause].append(pool)
    # The cause of the fewest pools tells most.
    ranked = sorted(pools, key=lambda cause: len(pools[cause]))
    said = "; ".join(f"{', '.join(pools[cause])}: {cause}".removeprefix(": ") for cause in ranked)
    return Reason(
        code="JobNeverFits",
        kind="config",
        message=f"No pool can run the job. {said}.",
        advice="Change the job with `qalter`, or give a pool the `queue`, `host_group` or `attributes` for it.",
    )


class UnmetJobs:
    def __init__(self) -> None:
        self._jobs: dict[Reason, list[int]] = defaultdict(list)

    def add(self, reason: Reason, jobs: Iterable[int]) -> None:
        self._jobs[reason].extend(jobs)

    def listed(self) -> list[Unmet]:
        """Jobs that can never fit come first, since only we can explain those."""
        found = ((reason, sorted(set(jobs))) for reason, jobs in self._jobs.items() if jobs)
        ranked = sorted(found, key=lambda pair: (pair[0].code != "JobNeverFits", -len(pair[1]), pair[1][0]))
        return [
            Unmet(jobs=job_numbers(jobs, _MOST_CHARACTERS), count=len(jobs), reason=reason)
            for reason, jobs in ranked[:_MOST_CAUSES]
        ]
