"""Writes the hook scripts, and gives the lines that suit this head node's Slurm."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nodetide.adapters.endpoints import is_loopback
from nodetide.head.home import head_folder, home
from nodetide.head.profile import read_profile
from nodetide.head.slurm.commands import Release, SlurmCommands
from nodetide.head.slurm.conf import OLDEST_RELEASE, Site, slurm_conf
from nodetide.head.slurm.scripts import note_site_prolog, prolog_path, write_hook_scripts
from nodetide.head.slurm.site import SiteConf, find_site_conf
from nodetide.model.api.layout import Layout
from nodetide.model.errors import BadInput, OperationFailed

_SPLITS_PATHS_FROM = (26, 5)


class Written(NamedTuple):
    lines: str
    scripts: list[Path]
    # What the admin should know.
    notes: list[str]


def set_up(layout: Layout, conf: SiteConf | None, default_pool: str | None, prolog: bool | None) -> Written:
    """`conf` is None where there is no slurm.conf yet. A choice of `prolog` is kept for the next time."""
    cluster, release = layout.spec.name, release_here() if conf else OLDEST_RELEASE
    if release >= _SPLITS_PATHS_FROM and " " in str(home()):
        raise BadInput(f"This Slurm cannot run a hook whose path has a space. Move {home()} to a folder with none.")
    hooks = write_hook_scripts()
    if prolog is not None:
        _choice_path(cluster).write_text("on" if prolog else "off")
    if conf:
        note_site_prolog(conf, release)
    has_prolog, risk = wants_prolog(cluster, conf, release), _prolog_risk(conf, release)
    notes = [f"The prolog, which starts jobs up to 30 s sooner, is off. {risk}"] if risk and not has_prolog else []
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
        note_site_prolog(conf, SlurmCommands().release() if is_own else OLDEST_RELEASE)


def wants_prolog(cluster: str, conf: SiteConf | None, release: Release) -> bool:
    choice = _choice_path(cluster)
    return choice.read_text() == "on" if choice.exists() else not _prolog_risk(conf, release)


def _prolog_risk(conf: SiteConf | None, release: Release) -> str | None:
    """Why it is off unless the admin asks for it."""
    if (23, 11) <= release < (23, 11, 8):
        return "Slurm 23.11 before 23.11.8 can crash if it is reconfigured while a prolog runs."
    if conf and conf.controllers[1:]:
        return f"A backup controller without {prolog_path()} would fail every job. Copy it there, and give --prolog."
    return None


def _choice_path(cluster: str) -> Path:
    return head_folder(cluster) / "prolog-choice"


def _has_real_vms() -> bool:
    return not is_loopback(read_profile().api_url)
