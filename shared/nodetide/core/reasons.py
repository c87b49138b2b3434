"""The reasons that nodetide gives itself. Azure's are in `azure.errors`."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.hostlist import fold
from nodetide.model.hostlist_syntax import shortened
from nodetide.model.messages.events import OutOfService, SlurmConf
from nodetide.model.names import pool_of
from nodetide.model.reasons import BUDGET_EXHAUSTED_CODE, Reason
from nodetide.model.records.ledger import BackOff
from nodetide.model.validation import did_you_mean

NOT_REGISTERED_CODE = "DaemonNotRegistered"
_KEPT_CODE, _OUTDATED_CODE = "KeptForDebugging", "Outdated"

KEEPING_ENDED = Reason(
    code="KeepingEnded",
    kind="unhealthy",
    message="The node was kept for debugging, and the keeping has ended.",
    advice="Nothing is needed. The node's next machine is a fresh one.",
)
NODE_REMOVED = Reason(
    code="NodeRemoved",
    kind="config",
    message="The cluster file no longer has this node.",
    advice="Nothing is needed. It is deleted once its jobs have ended.",
)
CANCELLED = Reason(
    code="Cancelled",
    kind="unknown",
    message="The node was released before it was ready.",
    advice="Ask again if you still need it. An event older than the node's last scale-down has no effect.",
)
CANCELLED_BY_ADMIN = Reason(
    code="CancelledByAdmin",
    kind="unknown",
    message="An admin cancelled the request.",
    advice="`nodetide audit` says who. Nodes that were ready have stayed, unless it was all or nothing.",
)
REPLACED = Reason(
    code="ReplacedByAdmin",
    kind="config",
    message="An admin asked for a fresh machine.",
    advice="Nothing is needed. This one goes when its jobs have ended.",
)
CLUSTER_DELETING = Reason(
    code="ClusterDeleting",
    kind="config",
    message="The cluster is being deleted.",
    advice="Wait until it is gone, then apply its file again.",
)
REQUEST_TIMEOUT = Reason(
    code="RequestTimeout",
    kind="timeout",
    message="The node was not ready by the request's deadline.",
    advice="Look in `nodetide nodes` for machines stuck in `deleting`, which count against the limits. Then ask again.",
)
REQUEST_EXPIRED = Reason(
    code="RequestExpired",
    kind="timeout",
    message="The request arrived after its sender had stopped waiting, so it started nothing.",
    advice="Ask again. If this repeats, check the queues and the sender's clock.",
)
TOO_MANY_TAGS = Reason(
    code="TooManyTags",
    kind="config",
    message="With the request's tags, a VM would have more than the 50 that Azure allows.",
    advice="Give the pool fewer tags.",
)
HEAD_SILENT = Reason(
    code="HeadDidNotStartNode",
    kind="timeout",
    message="The scheduler was told to start the node, and did not.",
    advice="Check that `nodetide head run` is running, and that the scheduler's configuration has the node.",
)
BOOT_TIMEOUT = Reason(
    code="BootTimeout",
    kind="boot",
    message="The VM did not report ready within the pool's boot_timeout.",
    advice="`nodetide history --failed` names the node, and `nodetide logs CLUSTER NODE` has the end of its serial "
    "console. The image needs cloud-init and Python 3.9 or later, and the subnet must reach the function app. "
    "A scale set's VMs need a NAT gateway or a proxy for that.",
)
LAUNCH_TIMEOUT = Reason(
    code="LaunchTimeout",
    kind="timeout",
    message="Azure did not confirm the VM's creation within the pool's boot_timeout.",
    advice="Ask again. If this repeats, check Azure's service health.",
)
VM_VANISHED = Reason(
    code="VmVanished",
    kind="evicted",
    message="The VM no longer exists, and nodetide did not delete it.",
    advice="The resource group's activity log says who did. Use `nodetide down` to release a node.",
)
SPOT_VANISHED = Reason(
    code="SpotEvicted",
    kind="evicted",
    message="The spot VM is gone without notice: Azure evicted it, unless someone deleted it.",
    advice="Run the job again. Use regular priority for jobs that must not be interrupted.",
)
SPOT_EVICTED = SPOT_VANISHED.model_copy(update={"message": "Azure gave notice that it is evicting the spot VM."})
VM_TERMINATED = VM_VANISHED.model_copy(update={"message": "Azure gave notice that the VM is about to be deleted."})
VM_STOPPED = Reason(
    code="VmStopped",
    kind="unhealthy",
    message="The VM was stopped, and nodetide did not stop it.",
    advice="Use `nodetide down` to release a node.",
)
VM_FAILED = Reason(
    code="ProvisioningFailed",
    kind="unknown",
    message="Azure marked the VM as failed, and gave no cause.",
    advice="Look in the resource group's activity log.",
)
SET_FELL_SHORT = Reason(
    code="AllocationFailed",
    kind="capacity",
    message="The scale set ended with fewer VMs than it was asked for, and Azure gave no cause.",
    advice="Look in the resource group's activity log. More sizes or zones give the pool more to fall back on.",
)
SET_STAYED_SILENT = Reason(
    code="SetStayedSilent",
    kind="boot",
    message="No VM of a scale set was heard from.",
    advice="A set's VMs have no default outbound access. Give the subnet a NAT gateway, or the pool a proxy.",
)
ORPHAN_DELETED = Reason(
    code="OrphanDeleted",
    kind="unknown",
    message="The VM had no record, and an admin had it deleted.",
    advice="Nothing more is needed.",
)
RESTORING = Reason(
    code="ClusterPaused",
    kind="limit",
    message="The cluster is being restored, so no machine starts.",
    advice="If the restore has stopped, run `nodetide restore` again.",
)
OUTCOME_LOST = Reason(
    code="OutcomeLost",
    kind="unknown",
    message="The request was running when the table was copied, and its outcome was lost when the copy was put back.",
    advice="See `nodetide nodes`, and ask again for what is missing.",
)
NOT_OURS = Reason(
    code="VmNotOurs",
    kind="config",
    message="The VM has lost this cluster's tags, so nodetide may not delete it.",
    advice="Put its tags nodetide-deployment and nodetide-cluster back, or delete it yourself. Until then it is "
    "billed, and counts against the limits.",
)
QUARANTINED = Reason(
    code="RowUnreadable",
    kind="config",
    message="The node's row in the table cannot be read.",
    advice="`nodetide status` says why.",
)


PAUSED_CODE = "ClusterPaused"


def paused(cluster: str, by: str, note: str, now: datetime) -> Reason:
    return Reason(
        code=PAUSED_CODE,
        kind="limit",
        message=f"The cluster was paused by {by} at {clock(now)}{f' ({note})' if note else ''}, so no machine starts.",
        advice=f"End the pause with `nodetide cluster resume {cluster}`.",
    )


def is_intended(reason: Reason) -> bool:
    """Someone asked for what it tells of, so it is no failure."""
    own = (CANCELLED, CANCELLED_BY_ADMIN, REPLACED, KEEPING_ENDED, NODE_REMOVED, CLUSTER_DELETING, ORPHAN_DELETED)
    return reason.code in (*(each.code for each in own), PAUSED_CODE, _KEPT_CODE, _OUTDATED_CODE)


def unreadable_rows(causes: Sequence[str], nodes: Collection[str]) -> Reason:
    more = f" {len(causes) - 1} more cannot be read." if causes[1:] else ""
    stopped = f" Nothing is done with {shortened(fold(nodes))} meanwhile." if nodes else ""
    return Reason(
        code=QUARANTINED.code,
        kind="timeout",
        message=causes[0] + more + stopped,
        advice="Deploy the release that wrote it. If it is damaged, delete it from the table `nodetide`, and then "
        "adopt its VM with `nodetide orphans`.",
    )


def pool_full(pool: str, most: int, has_slots: bool = False) -> Reason:
    return Reason(
        code="PoolMaxReached",
        kind="limit",
        message=f"That many {'slots' if has_slots else 'nodes'} would take pool {pool} past its max of {most}.",
        advice=f"Ask for fewer, release nodes, or raise pools.{pool}.max in the cluster file.",
    )


def over_limit(code: str, setting: str, limit: float) -> Reason:
    return Reason(
        code=code,
        kind="limit",
        message=f"Another machine would take the cluster past its {setting} of {limit:.10g}.",
        advice=f"Raise limits.{setting} in the cluster file, or release nodes.",
    )


class Excess(NamedTuple):
    """`nodes` of a job's `job_nodes` need more of a limit or quota than is free. If final, waiting does not help."""

    nodes: int
    job_nodes: int
    need: int
    free: int
    is_final: bool

    def who_needs(self) -> str:
        which = f"{self.nodes} of {self.job_nodes}" if self.nodes < self.job_nodes else self.nodes
        return f"{which} node{'s' * (self.job_nodes > 1)} need{'s' * (self.nodes == 1)}"

    def or_fewer(self) -> str:
        return ", or ask for fewer nodes" * (self.job_nodes > 1)


def job_over_limit(code: str, on: str, most: int, excess: Excess) -> Reason:
    """Cost is in millionths."""
    setting, unit, scale = ("max_cores", "cores", 1) if on == "cores" else ("max_hourly_cost", "an hour", 1_000_000)
    figures = (excess.need, most, most - excess.free, excess.need + most - excess.free)
    needed, limit, taken, enough = (f"{max(each, 0) / scale:.10g}" for each in figures)
    message = f"{excess.who_needs()} {needed} {unit}, and the cluster's {setting} is {limit}"
    if excess.is_final:
        message += f", of which the pools' min takes {taken}." if excess.free < most else "."
        advice = f"Raise limits.{setting} to {enough} in the cluster file{excess.or_fewer()}."
    else:
        message += f", of which {taken} is in use."
        advice = f"It fits when other nodes have gone, or with limits.{setting} at {enough}."
    return Reason(code=code, kind="limit", message=message, advice=advice)


def job_over_quota(title: str, limit: int, excess: Excess) -> Reason:
    message, taken = f"{excess.who_needs()} {excess.need} vCPUs, and {title} is {limit}", limit - excess.free
    enough = excess.need + taken
    if excess.is_final:
        message += f", of which other VMs take {taken}." if taken > 0 else "."
        advice = f"Ask Azure to raise that quota to {enough}{excess.or_fewer()}."
    else:
        message += f", of which {taken} is in use."
        advice = f"It fits when other nodes have gone, or if you ask Azure to raise that quota to {enough}."
    return Reason(code="QuotaExceeded", kind="quota", message=message, advice=advice)


def all_of(found: Sequence[Reason]) -> Reason:
    further = (f"Also, {each.message[0].lower()}{each.message[1:]} {each.advice}" for each in found[1:])
    return found[0].model_copy(update={"advice": " ".join([found[0].advice, *further])})


def no_offering_left(obstacles: Sequence[BackOff]) -> Reason:
    """Azure's own words for the last offering that failed."""
    last = max(reversed(obstacles), key=lambda entry: entry.failed_at).reason
    if last.code in (PAUSED_CODE, BUDGET_EXHAUSTED_CODE):
        return last
    soonest = min(entry.until for entry in obstacles)
    return last.model_copy(update={"advice": f"{last.advice} Nothing else is left to try until {clock(soonest)}."})


def sizes_too_small(pool: str) -> Reason:
    return Reason(
        code="SizeTooSmall",
        kind="config",
        message=f"No size of pool {pool} has the CPUs and memory that the scheduler defines for its nodes.",
        advice="See in `nodetide status` whether Slurm has the present lines, or add a larger size to the pool.",
    )


def no_such_size(pool: str, sizes: Sequence[str]) -> Reason:
    return Reason(
        code="UnknownSize",
        kind="config",
        message=f"Pool {pool} has no size {' or '.join(sizes)}.",
        advice="Name sizes of the pool, or none.",
    )


def breaker_open(pool: str, failures: int, last: Reason) -> Reason:
    return Reason(
        code="BootBreakerOpen",
        kind="boot",
        message=f"Pool {pool} is stopped after {failures} boot failures in a row. Last: {last.code}: {last.message}",
        advice=f"{last.advice} One VM probes the pool now and then, and a changed cluster file starts it again.",
    )


def still_draining(cause: Reason) -> Reason:
    return Reason(
        code="NodeStillDraining",
        kind="unhealthy",
        message=f"The node's machine is out of service, and may still have a job. {cause.code}: {cause.message}",
        advice="Ask again once it is gone. `nodetide down --force` ends its job now.",
    )


def kept(until: datetime) -> Reason:
    return Reason(
        code=_KEPT_CODE,
        kind="unhealthy",
        message=f"An admin has kept the node for debugging, until {clock(until)} at the latest.",
        advice="Use `nodetide down` to end that sooner.",
    )


def clock(time: datetime) -> str:
    return f"{time.astimezone(UTC):%F %T} UTC"


def unknown_pool(spec: ClusterSpec, pool: str) -> Reason:
    return Reason(
        code="UnknownPool",
        kind="config",
        message=f"Cluster {spec.name} has no pool {pool[:60]!r}.{did_you_mean(pool, spec.pools)}",
        advice=f"Its pools are {', '.join(spec.pools)}.",
    )


def undefined_node(spec: ClusterSpec, node: str) -> Reason:
    pool = pool_of(spec.name, node)
    if pool in spec.pools:
        return pool_full(pool, spec.pools[pool].max, spec.pools[pool].has_slots)
    return Reason(
        code="UnknownNode",
        kind="config",
        message=f"{node} is not a node of cluster {spec.name}.",
        advice=f"Nodes are named {spec.name}-POOL-NUMBER, from 1. The pools are {', '.join(spec.pools)}.",
    )


def setup_failed(cluster: str, node: str, step: str, detail: str) -> Reason:
    return Reason(
        code="NodeSetupFailed",
        kind="boot",
        message=f"The step `{step}` failed: {detail}" if step else detail or "The node's set-up failed.",
        advice=f"`nodetide logs {cluster} {node}` has the output. Fix the cluster file or the image, and ask again.",
    )


def found_unhealthy(step: str, detail: str) -> Reason:
    is_maintenance = step == "maintenance"
    return Reason(
        code="MaintenanceScheduled" if is_maintenance else "HealthCheckFailed",
        kind="unhealthy",
        message=detail if is_maintenance else f"A health check failed: {detail}",
        advice="The node takes no new job, and its machine is replaced once its jobs have ended.",
    )


def mass_failure(pool: str, nodes: Sequence[str], first: Reason | None) -> Reason:
    cause = f" The first: {first.code}: {first.message}" if first else ""
    return Reason(
        code="PoolUnhealthy",
        kind="unhealthy",
        message=f"Much of pool {pool} is unhealthy at once, so no node is replaced: {shortened(fold(nodes))}.{cause}",
        advice="Mend what they share, such as a file server: they return by themselves. Or use `nodetide down`.",
    )


def outdated(keys: Sequence[str]) -> Reason:
    return Reason(
        code=_OUTDATED_CODE,
        kind="config",
        message=f"The machine is from before a change to {', '.join(keys)} in the cluster file.",
        advice="Nothing is needed. The node's next machine follows the present file.",
    )


def reported_unhealthy(detail: str | None) -> Reason:
    return Reason(
        code="ReportedUnhealthy",
        kind="unhealthy",
        message=detail or "The node was reported unhealthy.",
        advice="Its machine is deleted once it is idle. Ask for the node again to get a fresh one.",
    )


def reported_failed(detail: str) -> Reason:
    return Reason(
        code="ReportedFailed",
        kind="boot",
        message=detail or "The node was reported as failed.",
        advice="Look in the scheduler's log. Ask for the node again to get a fresh machine.",
    )


def not_registered(detail: str) -> Reason:
    return Reason(
        code=NOT_REGISTERED_CODE,
        kind="boot",
        message=detail or "The node's daemon has not registered with the scheduler.",
        advice="`nodetide logs CLUSTER NODE` has the daemon's last lines. The node needs the controller's key, its "
        "configuration, and a route to it.",
    )


def registration_refused(said: str) -> Reason:
    return Reason(
        code="RegistrationRefused",
        kind="boot",
        message=f"The scheduler refused the node's daemon: {said}",
        advice="Give the scheduler the current lines of `nodetide slurm conf`, or mend the image.",
    )


def out_of_service(entry: OutOfService) -> Reason:
    return Reason(
        code="NodeOutOfService",
        kind="unhealthy",
        message=f"The scheduler has it out of service ({entry.state.upper()}): {entry.reason}",
        advice="Its VM is still billed. Return it to service in the scheduler, or give it up with `nodetide down`.",
    )


def too_few_in_service(pool: str, nodes: Collection[str], entries: Sequence[OutOfService]) -> Reason:
    causes = "; ".join(f"{each.state.upper()}: {each.reason}" for each in entries)
    return Reason(
        code="NodesOutOfService",
        kind="config",
        message=f"Pool {pool} has too few nodes to start: the scheduler has {shortened(fold(nodes))} out of service"
        + (f" ({causes})." if causes else "."),
        advice="Return them to service in the scheduler, or wait until their reservation has ended.",
    )


def not_in_slurm(spec: ClusterSpec, nodes: Collection[str], conf: SlurmConf | None) -> Reason:
    later = f"Try again in a moment, or see `nodetide status {spec.name}`."
    return Reason(
        code="NotInSlurm",
        kind="config",
        message=f"Slurm does not know {shortened(fold(nodes))} yet.",
        advice=conf.problem.advice if conf and conf.problem else later,
    )
