"""Writes the hook scripts, and gives the lines that suit this head node's Slurm."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nodetide.adapters.endpoints import is_loopback
from nodetide.head.home import head_folder
from nodetide.head.profile import read_profile
from nodetide.head.slurm.commands import Release, SlurmCommands
from nodetide.head.slurm.conf import OLDEST_RELEASE, Site, slurm_conf
from nodetide.head.slurm.scripts import link_site_prolog, prolog_path, write_hook_scripts
from nodetide.head.slurm.site import SiteConf, find_site_conf
from nodetide.model.errors import OperationFailed
from nodetide.model.layout import Layout


class Written(NamedTuple):
    lines: str
    scripts: list[Path]
    # What the admin should know.
    notes: list[str]


def set_up(layout: Layout, conf: SiteConf | None, default_pool: str | None, prolog: bool | None) -> Written:
    """`conf` is None where there is no slurm.conf yet. A choice of `prolog` is kept for the next time."""
    hooks, release, notes = write_hook_scripts(), OLDEST_RELEASE, []
    if prolog is not None:
        _choice_path(layout.spec.name).write_text("on" if prolog else "off")
    if conf:
        release = release_here()
        link_site_prolog(conf, release)
    has_prolog = wants_prolog(layout.spec.name, conf)
    if not (has_prolog or _choice_path(layout.spec.name).exists()):
        notes.append(f"To start jobs up to 30 s sooner, give the backup controller {prolog_path()}, and add --prolog.")
    site = Site(release, conf.own if conf else (), prolog_path() if has_prolog else None, _has_real_vms())
    return Written(
        slurm_conf(layout.spec, layout.sizes, hooks, default_pool, site), [*hooks.values(), prolog_path()], notes
    )


def release_here() -> Release:
    """Only where there is a slurm.conf. With none, Slurm's commands ask a name server for one."""
    with suppress(OperationFailed):
        return SlurmCommands().release()
    return OLDEST_RELEASE


def follow_site_prolog() -> None:
    """The site may add or change its own prolog at any time."""
    if conf := find_site_conf():
        is_own = set(conf.prologs) - {str(prolog_path())}
        link_site_prolog(conf, SlurmCommands().release() if is_own else OLDEST_RELEASE)


def wants_prolog(cluster: str, conf: SiteConf | None) -> bool:
    """A backup controller that lacked the script would fail every job."""
    choice = _choice_path(cluster)
    return choice.read_text() == "on" if choice.exists() else not (conf and conf.controllers[1:])


def _choice_path(cluster: str) -> Path:
    return head_folder(cluster) / "prolog-choice"


def _has_real_vms() -> bool:
    return not is_loopback(read_profile().api_url)
