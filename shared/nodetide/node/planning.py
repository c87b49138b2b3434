"""A pool's set-up, in the form that the agent follows."""

from dataclasses import dataclass
from pathlib import PurePath

from nodetide.model.config import setup
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.values import Scheduler
from nodetide.model.names import ADMIN_USER
from nodetide.model.records.cluster import SizeFacts
from nodetide.node.agent import plan

_DAEMONS: dict[Scheduler, str] = {"slurm": "slurmd"}
# An eviction's notice is 30 seconds. All other events give five minutes or more.
_EVENTS_INTERVAL = {True: 1, False: 10}


@dataclass(frozen=True)
class Launch:
    """What differs from one machine of a pool to the next."""

    node: str
    vm: str
    url: str
    token: str
    metadata_url: str
    is_spot: bool = False
    size: SizeFacts | None = None


def plan_for(spec: ClusterSpec, given: setup.Setup, launch: Launch) -> plan.Plan:
    scratch, proxy = given.scratch, given.proxy
    return {
        "url": launch.url,
        "token": launch.token,
        "metadata_url": launch.metadata_url,
        "vm": launch.vm,
        "node": launch.node,
        "admin": ADMIN_USER,
        "daemon": given.daemon.removesuffix(".service") if given.daemon else _DAEMONS.get(spec.scheduler),
        "events_interval": _EVENTS_INTERVAL[launch.is_spot],
        "groups": [{"name": group.name, "gid": group.gid} for group in given.groups],
        "users": list(map(_user, given.users)),
        "directory_user": given.directory_user,
        "mounts": [{"source": m.source, "path": m.path, "type": m.type, "options": m.options} for m in given.mounts],
        "data_disks": [{"lun": n, "path": d.path, "filesystem": d.filesystem} for n, d in enumerate(given.data_disks)],
        "scratch": {"path": scratch.path, "encrypt": scratch.encrypt, "filesystem": scratch.filesystem}
        if scratch
        else None,
        "proxy": {"url": proxy.url, "no_proxy": proxy.no_proxy} if proxy else None,
        "pre_install": _scripts("pre_install", given.pre_install),
        "post_install": _scripts("post_install", given.post_install),
        "has_files": bool(given.files),
        "has_cloud_init": bool(given.cloud_init),
        "ssh_between_nodes": given.ssh_between_nodes is not False,
        "health": _health(given.health or setup.Health(), launch.size),
    }


def _user(user: setup.User) -> plan.User:
    return {
        "name": user.name,
        "uid": user.uid,
        "gid": user.gid or user.uid,
        "groups": user.groups,
        "ssh_keys": user.ssh_keys,
        "sudo": user.sudo,
        "shell": user.shell,
        "home": user.home or f"/home/{user.name}",
    }


def _scripts(stage: str, scripts: list[setup.Script]) -> list[plan.Script]:
    return [
        {
            "name": PurePath(script.path).name,
            "file": f"{stage}-{number}",
            "args": script.args,
            "timeout": script.timeout.total_seconds() if script.timeout else None,
        }
        for number, script in enumerate(scripts, 1)
    ]


def _health(health: setup.Health, size: SizeFacts | None) -> plan.Health:
    return {
        "interval": health.interval.total_seconds(),
        "min_free_mb": health.min_free_mb,
        # The kernel and the firmware keep some, and the catalogue rounds up.
        "memory_mib": size.memory_mib_less(0.1) if size and health.memory else 0,
        "gpus": size.gpus if size and health.gpus else 0,
        "checks": [{"command": check.command, "timeout": check.timeout.total_seconds()} for check in health.checks],
    }
