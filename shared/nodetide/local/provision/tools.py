"""Where the fetched programs live."""

import os
import platform
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path


def other_than_own(suite: str | None) -> str | None:
    """None for the release that this machine runs."""
    return suite if suite and suite != platform.freedesktop_os_release().get("VERSION_CODENAME") else None


@dataclass(frozen=True)
class Unpacked:
    """Debian packages unpacked into a folder instead of installed."""

    root: Path

    @property
    def libraries(self) -> Path:
        return self.root / "usr/lib" / str(sysconfig.get_config_var("MULTIARCH"))

    def environment(self) -> dict[str, str]:
        """What its programs need to find each other and their libraries."""
        programs = [self.root / "usr/bin", self.root / "usr/sbin", os.environ.get("PATH", os.defpath)]
        libraries = [self.libraries / folder for folder in ("", "slurm-wlm", "slurm", "pulseaudio")]
        return {
            "PATH": os.pathsep.join(map(str, programs)),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        }


@dataclass(frozen=True)
class Tools:
    root: Path

    @classmethod
    def in_environment(cls, prefix: str | Path = sys.prefix) -> "Tools":
        return cls(Path(prefix) / "tools")

    @property
    def azurite(self) -> Path:
        return self.root / "azurite"

    @property
    def azurite_script(self) -> Path:
        return self.azurite / "node_modules/azurite/dist/src/azurite.js"

    def slurm(self, suite: str | None = None) -> Unpacked:
        return Unpacked(self.root / (f"slurm-{suite}" if other_than_own(suite) else "slurm"))

    @property
    def patchelf(self) -> Unpacked:
        return Unpacked(self.root / "patchelf")

    def debian_root(self, suite: str) -> Path:
        return self.root / f"debian-{suite}"

    @property
    def debootstrap(self) -> Unpacked:
        return Unpacked(self.root / "debootstrap")

    @property
    def gridengine(self) -> Unpacked:
        return Unpacked(self.root / "gridengine")

    @property
    def image(self) -> Unpacked:
        """What an isolated VM has that this machine may lack."""
        return Unpacked(self.root / "image")

    @property
    def cloud_init(self) -> Unpacked:
        return Unpacked(self.root / "cloud-init")

    @property
    def chromium(self) -> Unpacked:
        return Unpacked(self.root / "chromium")

    @property
    def accounting(self) -> Unpacked:
        return Unpacked(self.root / "accounting")

    @property
    def firefox(self) -> Unpacked:
        return Unpacked(self.root / "firefox")

    @property
    def prometheus(self) -> Unpacked:
        return Unpacked(self.root / "prometheus")

    @property
    def shellcheck(self) -> Unpacked:
        return Unpacked(self.root / "shellcheck")

    @property
    def bicep(self) -> Path:
        return self.root / "bicep"

    @property
    def oldest_python(self) -> Path:
        """The oldest that a node may have."""
        return self.root / "python3.9"

    @property
    def proton(self) -> Unpacked:
        return Unpacked(self.root / "proton")

    @property
    def worker(self) -> Path:
        """A Python 3.13 environment with Microsoft's Functions worker."""
        return self.root / "worker"
