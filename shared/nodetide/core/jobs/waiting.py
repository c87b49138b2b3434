"""Why a Slurm job has not started: Slurm's own reason, joined with what nodetide knows of the job's pools."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from pydantic import BaseModel

from nodetide.model.config.values import duration_text
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.reasons import BUDGET_EXHAUSTED_CODE, Kind, Reason

NO_NODE_STARTS = "No further node of pool"
OVER_BUDGET_ADVICE = "Waiting jobs go on by themselves then, or when an admin raises the amount."

_GOES_ON = "The job goes on by itself."
_SEE_THE_JOB = "`scontrol show job` has the details."
_ASK_FOR_LESS = "Change the job with `scontrol update job`, or cancel it."
# Each with what it means, and what to do.
_SLURMS_REASONS = {
    "None": ("Slurm has yet to look at the job.", _GOES_ON),
    "Priority": ("Jobs with a higher priority are ahead of it.", _GOES_ON),
    "Resources": ("It is next, and waits until enough of its nodes are free.", _GOES_ON),
    "Dependency": ("It waits for another job.", _SEE_THE_JOB),
    "DependencyNeverSatisfied": ("A job that it depends on has ended in the wrong way.", _ASK_FOR_LESS),
    "JobHeldUser": ("Its user has put it on hold.", "`scontrol release` lets it go on."),
    "JobHeldAdmin": ("An admin has put it on hold.", "An admin's `scontrol release` lets it go on."),
    "BeginTime": ("Its start time has not come. A requeued job waits two minutes.", _SEE_THE_JOB),
    "JobArrayTaskLimit": ("As many tasks of its array are running as the array allows.", _GOES_ON),
    "Licenses": ("It waits for a licence.", _GOES_ON),
    "Reservation": ("It waits for its reservation.", _GOES_ON),
    "ReqNodeNotAvail": ("Nodes that it needs are down, drained or reserved.", "`sinfo -R` says why."),
    "PartitionDown": ("Its partition is down.", "Ask an admin."),
    "PartitionInactive": ("Its partition is inactive.", "Ask an admin."),
    "PartitionTimeLimit": ("It asks for more time than its partition allows.", _ASK_FOR_LESS),
    "PartitionNodeLimit": ("It asks for more nodes than its partition has or allows.", _ASK_FOR_LESS),
    "PartitionConfig": ("It asks for more than its partition has or allows.", _ASK_FOR_LESS),
    "BadConstraints": ("No node has what it asks for.", _ASK_FOR_LESS),
}
_LIMIT_OF_SLURMS = ("It is at a limit of its account, its user or its QOS.", "`sacctmgr` shows the limits.")
_A_LIMIT = re.compile("Limit|Budget|Paused|Full")
_FOR_WANT_OF_NODES = ("Priority", "Resources", "ReqNodeNotAvail")
# These hold a job whatever its start time is.
_BEFORE_ALL_ELSE = ("JobHeldUser", "JobHeldAdmin", "DependencyNeverSatisfied")


class PoolNote(BaseModel):
    """What the head service knows of a pool. It keeps this in a node's comment, where any user can read it."""

    pool: str
    usual_boot_seconds: int | None = None
    # Why no node starts, and until when.
    hold: Reason | None = None
    until: datetime | None = None


class PoolState(NamedTuple):
    note: PoolNote
    nodes: int
    # Those that Slurm could start.
    stopped: int


@lru_cache(256)
def slurms_code(text: str) -> str:
    """squeue shows a sentence in place of some."""
    if text.startswith(("Nodes required for job are DOWN", "NodeDown")):
        return "ReqNodeNotAvail"
    return match[1] if (match := re.match(r"([A-Z]\w{0,50})(,|$)", text, re.ASCII)) else "Other"


def cause_of_wait(text: str, is_deferred: bool, said: str, pools: Sequence[PoolState], now: datetime) -> Reason:
    """`text` is Slurm's reason. A job `is_deferred` while its start time lies ahead, and we may have `said` why."""
    code = slurms_code(text)
    if is_deferred and code not in _BEFORE_ALL_ELSE and (match := re.fullmatch(r"([\w.]+): (.+)", said)):
        kind: Kind = "quota" if "quota" in said.lower() else "limit" if _A_LIMIT.search(match[1]) else "unknown"
        advice = OVER_BUDGET_ADVICE if match[1] == BUDGET_EXHAUSTED_CODE else _GOES_ON
        return Reason(code=match[1], kind=kind, message=match[2], advice=advice)
    # Slurm changes its reason only when it next looks at the job.
    if code in ("None", "BeginTime", *_FOR_WANT_OF_NODES):
        code = "BeginTime" if is_deferred else code.replace("BeginTime", "None")
    held = [pool for pool in pools if pool.note.hold and pool.note.until and now < pool.note.until]
    can_grow = any(pool.stopped for pool in pools if pool not in held)
    if held and (code == "ReqNodeNotAvail" or (code in ("None", *_FOR_WANT_OF_NODES) and not can_grow)):
        return _held(min((pool.note for pool in held), key=lambda note: note.until or now))
    if pools and code in ("Priority", "Resources") and not can_grow:
        return _full(pools)
    meaning, advice = _SLURMS_REASONS.get(code) or (
        _LIMIT_OF_SLURMS if code.startswith(("QOS", "Assoc", "Max")) else (f"It says: {text[:100]}.", _SEE_THE_JOB)
    )
    return Reason(code=code, kind="config", message=f"The cause is Slurm's. {meaning}", advice=advice)


def booting(nodes: str, pools: Sequence[str], usual_seconds: int | None) -> Reason:
    """`nodes` is a host list. Without one, the words suit any such job."""
    if not pools:
        message = "The job has its nodes, and Slurm starts it as soon as they are ready."
        return Reason(code="Configuring", kind="transient", message=message, advice=_GOES_ON)
    which = f"{shortened(nodes, 200)} {'are' if re.search(r'[,[]', nodes) else 'is'}" if nodes else "The nodes are"
    where = f"pool{'s' * (len(pools) > 1)} {', '.join(pools)}"
    usual = f"No start in {where} has been timed yet."
    if usual_seconds is not None:
        usual = f"In {where} that usually takes {duration_text(timedelta(seconds=usual_seconds))}."
    return Reason(code="NodesBooting", kind="transient", message=f"{which} booting. {usual}", advice=_GOES_ON)


def _held(note: PoolNote) -> Reason:
    assert note.hold
    assert note.until
    # A limit's hold is renewed for as long as the limit is reached.
    when = "for now" if note.hold.kind == "limit" else f"until it is tried again at {note.until.astimezone(UTC):%T} UTC"
    message = f"{NO_NODE_STARTS} {note.pool} starts {when}. {note.hold.message}"
    return Reason(code=note.hold.code, kind=note.hold.kind, message=message, advice=note.hold.advice)


def _full(pools: Sequence[PoolState]) -> Reason:
    each = " and ".join(f"{pool.note.pool} is at its max of {pool.nodes}" for pool in pools)
    return Reason(
        code="PoolAtMax",
        kind="limit",
        message=f"Pool {each}, so the job waits its turn for a node that is in use or out of service.",
        advice="It goes on by itself. An admin can raise the pool's `max`.",
    )
