"""The scripts that slurm.conf names. Slurm gives a hook no arguments of ours and almost no environment."""

import os
import shutil
import sys
from importlib.resources import files
from pathlib import Path
from shlex import quote

from nodetide.head.home import home, log_path, write_atomically
from nodetide.head.slurm.commands import Release
from nodetide.head.slurm.hooks import HOOKS, OUR_MARK, after_failure
from nodetide.head.slurm.site import SiteConf

SEVERAL_PROLOGS_FROM = (24, 5)

_SCRIPT = """\
#!/bin/sh
# Written by `nodetide slurm conf`.
{exports}
said=$({python} -P -m nodetide slurm {hook} "$1" 2>&1) && exit 0
case $said in "{mark}"*) exit 1 ;; esac

# Python itself did not get far enough to say so.
cause=$(printf '%s\\n' "$said" | tail -n 1)
printf '%s\\n' "$(date '+%F %T') {hook} failed: $1: $cause" >>{log} || logger -t nodetide -- "$cause"
# Not in the background: newer releases of Slurm kill what a hook leaves running.
timeout 20 sh -c {after_failure} sh "$1" "{mark} the {hook} hook failed: $cause" >/dev/null 2>&1
exit 1
"""


def hook_paths() -> dict[str, Path]:
    return {hook: home() / "hooks" / f"slurm-{hook}" for hook in HOOKS}


def prolog_path() -> Path:
    return home() / "hooks/slurm-prolog"


def write_hook_scripts() -> dict[str, Path]:
    paths = hook_paths()
    paths["resume"].parent.mkdir(parents=True, exist_ok=True)
    scontrol = shutil.which("scontrol")
    search_path = [os.path.dirname(scontrol)] if scontrol else []
    variables = {
        "NODETIDE_HOME": str(home()),
        "PATH": os.pathsep.join([*search_path, "/usr/local/bin", "/usr/bin", "/bin"]),
        "SLURM_CONF": os.environ.get("SLURM_CONF"),
    }
    exports = "\n".join(f"export {name}={quote(value)}" for name, value in variables.items() if value)
    _write_prolog(variables)
    for hook, path in paths.items():
        script = _SCRIPT.format(
            exports=exports,
            python=quote(sys.executable),
            hook=hook,
            mark=OUR_MARK,
            log=quote(str(log_path())),
            after_failure=quote(after_failure(hook)),
        )
        write_atomically(path, script, mode=0o755)
    return paths


def note_site_prolog(site: SiteConf, release: Release) -> None:
    """Ours runs the program that this file names. From 24.05 on, Slurm runs each prolog itself."""
    note, theirs = _site_prolog_note(), [path for path in site.prologs if path != str(prolog_path())]
    if not theirs or release >= SEVERAL_PROLOGS_FROM:
        note.unlink(missing_ok=True)
    # An admin may have edited slurm.conf ahead of installing the program.
    elif note.parent.is_dir() and os.access(theirs[-1], os.X_OK):
        line = f"{theirs[-1]}\n"
        if not (note.exists() and note.read_text() == line):
            write_atomically(note, line, mode=0o644)


def _site_prolog_note() -> Path:
    return home() / "hooks/site-prolog"


def _write_prolog(variables: dict[str, str | None]) -> None:
    """The site's prolog gets Slurm's variables, and none of ours."""
    for_scontrol = " ".join(f"{name}={quote(value)}" for name, value in variables.items() if value)
    start = [
        f"#!{shutil.which('bash', path=os.defpath) or '/bin/bash'}",
        "# Written by `nodetide slurm conf`.",
        f"heads={quote(str(home() / 'heads'))} site_prolog={quote(str(_site_prolog_note()))}",
        f"for_scontrol=({for_scontrol})",
        files(__package__).joinpath("prolog.bash").read_text(),
    ]
    write_atomically(prolog_path(), "\n".join(start), mode=0o755)
