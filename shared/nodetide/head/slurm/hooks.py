"""Slurm's three hooks. Each writes to the outbox and returns, so this imports nothing heavy."""

import json
import os
import re
import sys
import time
from collections import defaultdict
from contextlib import suppress

from nodetide.head.background import start_in_background
from nodetide.head.home import home, known_clusters, log_path
from nodetide.head.outbox import Outbox
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.hostlist_syntax import shortened, split_hostlist
from nodetide.model.names import pool_of

# Marks a node's reason in Slurm as ours, not an admin's.
OUR_MARK = "nodetide:"
GAVE_UP = "Slurm gave up on the node: it did not start within ResumeTimeout."

_EVENTS: dict[str, tuple[str, dict[str, object]]] = {
    "resume": ("nodetide.scale-up", {}),
    "suspend": ("nodetide.scale-down", {"closed": True}),
    "resume-fail": ("nodetide.failure", {"closed": True, "reason": GAVE_UP}),
}
HOOKS = tuple(_EVENTS)
# For a shell, with the nodes as $1 and the reason as $2. The scripts use these too, where Python does not start.
_POWER_DOWN = 'scontrol update "NodeName=$1" State=POWER_DOWN "Reason=$2"'
# A job must not wait out ResumeTimeout for a start that nobody has heard of. Force would end one that cannot be
# requeued, though. Its nodes are only closed to further jobs, and the service's snapshot asks for them.
_END_FAILED_RESUME = """\
state=POWER_DOWN_FORCE
case $(squeue --noheader --all "--nodelist=$1" --Format=Requeue:,BatchFlag:) in *0*) state=POWER_DOWN_ASAP ;; esac
scontrol update "NodeName=$1" "State=$state" "Reason=$2"\
"""


def after_failure(hook: str) -> str:
    return _END_FAILED_RESUME if hook == "resume" else _POWER_DOWN


def run_hook(hook: str, hostlist: str) -> int:
    """Returns the exit code. Slurm throws a hook's output away, so every outcome is logged."""
    try:
        _log(f"{hook} {hostlist[:200]!r}: {_post(hook, hostlist)}")
    except BadInput as error:
        _complain(hook, str(error))
        return 2
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        _complain(hook, f"{hostlist[:200]!r}: {cause}")
        _tell_slurm(hostlist, after_failure(hook), f"the {hook} hook failed: {cause}")
        return 1
    return 0


def _post(hook: str, hostlist: str) -> str:
    by_cluster = _sort_by_cluster(split_hostlist(hostlist))
    strangers = shortened(",".join(by_cluster.pop(None, [])))
    if not by_cluster:
        raise BadInput(f"{strangers!r} names no node of {' or '.join(known_clusters())}.")
    kind, data = _EVENTS[hook]
    notes = [f"left alone {strangers}"] if strangers else []
    jobs = _multi_node_jobs() if hook == "resume" else []
    for cluster, patterns in by_cluster.items():
        outbox, nodes = Outbox(str(cluster)), ",".join(patterns)
        notes.append(f"event {outbox.add(kind, {'nodes': nodes} | data, jobs)}")
        outbox.see_it_shipped()
        if hook == "resume-fail":
            # Slurm leaves the node DOWN. RESUME would leave it not responding, and never used again.
            _tell_slurm(nodes, _POWER_DOWN, GAVE_UP)
    return "; ".join(notes)


def _multi_node_jobs() -> list[str]:
    """The host list of each. Only a Slurm that was built with JSON support says."""
    path = os.environ.get("SLURM_RESUME_FILE")
    if not path:
        return []
    try:
        with open(path, "rb") as file:
            jobs = json.load(file)["jobs"]
        # The key changed its name in 23.02.
        lists = [job.get("nodes_resume") or job.get("nodes") or "" for job in jobs]
        return [nodes for nodes in lists if "," in nodes or "[" in nodes]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        _log(f"SLURM_RESUME_FILE cannot be read, so each node starts by itself: {error!r}")
        return []


def _sort_by_cluster(patterns: list[str]) -> dict[str | None, list[str]]:
    clusters = sorted(known_clusters(), key=len, reverse=True)
    if not clusters:
        raise OperationFailed(f"No cluster is set up in {home()}. Run `nodetide slurm conf` as this user.")
    by_cluster = defaultdict(list)
    for pattern in patterns:
        example = re.sub(r"\[.*?\]", "1", pattern.lower())
        by_cluster[next((name for name in clusters if pool_of(name, example)), None)].append(pattern)
    return by_cluster


def _tell_slurm(nodes: str, script: str, reason: str) -> None:
    # Not waited for: the controller may itself be waiting for this hook.
    try:
        start_in_background("/bin/sh", "-c", script, "sh", nodes, marked(reason))
    except OSError as error:
        _log(f"could not run scontrol: {error}")


def slurm_reason(text: str) -> str:
    return f"Reason={marked(text)}"


def marked(text: str) -> str:
    """One printable line, without the quotes that scontrol would strip or the bars that sinfo is read by."""
    plain = "".join(c if c.isprintable() and c not in '"|' else " " for c in text)
    return f"{OUR_MARK} {plain[:700]}"


def _complain(hook: str, message: str) -> None:
    print(f"{OUR_MARK} {message}", file=sys.stderr)
    _log(f"{hook} failed: {message}")


def _log(message: str) -> None:
    try:
        with log_path().open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")
    except OSError:
        with suppress(OSError, ValueError):
            import syslog

            syslog.syslog(syslog.LOG_ERR, f"{OUR_MARK} {message}")
