"""The programs that do not come from PyPI."""

import shutil
from pathlib import Path

from nodetide.local.provision.steps import run, say, when_changed
from nodetide.local.provision.tools import Tools

GRIDENGINE_PACKAGES = ["gridengine-master", "gridengine-exec", "gridengine-client", "iproute2"]
IMAGE_PACKAGES = ["openssh-server", "openssh-client", "sudo", "fuse2fs", "cryptsetup-bin", "xfsprogs"]
BICEP = "bicep=0.29.47"


def install_azurite(tools: Tools) -> None:
    manifests = sorted(Path(__file__).with_name("azurite").glob("package*.json"))

    def install() -> None:
        say(f"installing Azurite from npm into {tools.azurite}")
        tools.azurite.mkdir(parents=True, exist_ok=True)
        for manifest in manifests:
            shutil.copy(manifest, tools.azurite)
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=tools.azurite)

    when_changed(tools.azurite / "installed", manifests, install)


def install_from_conda_forge(package: str, prefix: Path, venv: Path) -> None:
    stamp = prefix / package
    if not stamp.exists():
        say(f"installing {package} from conda-forge into {prefix}")
        shutil.rmtree(prefix, ignore_errors=True)
        prefix.parent.mkdir(parents=True, exist_ok=True)
        run(venv / "bin/python", "-m", "nodetide.local.provision.conda_forge", package, prefix)
        stamp.touch()
