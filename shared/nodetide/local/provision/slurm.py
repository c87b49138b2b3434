"""Slurm from any Debian release, made to run from its own folder."""

from functools import partial
from pathlib import Path

from nodetide.local.provision import debian
from nodetide.local.provision.steps import run
from nodetide.local.provision.tools import Tools, Unpacked, other_than_own

# Slurm 22.05, 24.11 and 26.05.
OLDEST_SUITE, USUAL_SUITE, NEWEST_SUITE = "bookworm", "trixie", "forky"
CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_PACKAGES = ["slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", "libnss-wrapper", "socat"]


def install_slurm(tools: Tools, suite: str | None = None) -> None:
    """Without a suite, this system's own."""
    target = tools.slurm(suite)
    debian.unpack(_PACKAGES, target.root, other_than_own(suite), partial(_link_to_own_libraries, tools, target))


def _link_to_own_libraries(tools: Tools, target: Unpacked, draft: Path) -> None:
    """LD_LIBRARY_PATH and LD_PRELOAD would pass on to jobs, whose programs need this system's libraries."""
    debian.unpack(["patchelf"], tools.patchelf.root)
    patchelf = partial(run, tools.patchelf.root / "usr/bin/patchelf", environment=tools.patchelf.environment())
    slurms = [*draft.glob("usr/sbin/slurm*"), *(draft / "usr/bin" / name for name in CLIENTS)]
    slurms = sorted({path.resolve() for path in slurms if path.exists()})
    for program in (*slurms, draft / "usr/sbin/munged", (draft / "usr/bin/socat").resolve()):
        if program in slurms:
            # It gives each daemon a host name of its own, and with that a loopback address of its own.
            patchelf("--add-needed", "libnss_wrapper.so", program)
        patchelf("--force-rpath", "--set-rpath", target.environment()["LD_LIBRARY_PATH"], program)
        loader = Path(patchelf("--print-interpreter", program).strip()).name
        if (Unpacked(draft).libraries / loader).exists():
            patchelf("--set-interpreter", target.libraries / loader, program)
    # A library with a search path of its own would ignore the program's, and find an installed Slurm.
    patchelf("--remove-rpath", *Unpacked(draft).libraries.glob("slurm*/*.so"))
