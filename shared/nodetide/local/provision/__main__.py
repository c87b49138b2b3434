"""`python -m nodetide.local.provision product|tests|long-tests`, from the project's top folder."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from nodetide.local.provision import debian, python
from nodetide.local.provision.debian_root import install_debian_root
from nodetide.local.provision.programs import (
    BICEP,
    GRIDENGINE_PACKAGES,
    IMAGE_PACKAGES,
    install_azurite,
    install_from_conda_forge,
)
from nodetide.local.provision.slurm import NEWEST_SUITE, OLDEST_SUITE, USUAL_SUITE, install_slurm
from nodetide.local.provision.steps import SetupError, say
from nodetide.local.provision.tools import Tools

# By purpose: the Debian releases whose Slurm is needed, besides this system's own.
_SUITES: dict[str, list[str]] = {
    "product": [],
    "tests": [USUAL_SUITE],
    "long-tests": [OLDEST_SUITE, USUAL_SUITE, NEWEST_SUITE],
}


def provision(purpose: str) -> None:
    for_tests = purpose != "product"
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        raise SetupError("nodetide needs Python 3.11 to 3.13. Name one, as in `make PYTHON=python3.12`.")
    project = Path.cwd()
    venv = project / ".venv"
    tools = Tools.in_environment(venv)
    python.create(venv)
    with ThreadPoolExecutor() as pool:
        others = pool.submit(install_azurite, tools), pool.submit(_unpack_programs, tools, for_tests, _SUITES[purpose])
        python.install_project(project, venv)
        if for_tests:
            python.link_oldest(venv)
            python.install_worker(venv)
            install_from_conda_forge(BICEP, tools.bicep, venv)
        for other in others:
            other.result()
    if purpose == "long-tests":
        debian.unpack(["firefox-esr", "fonts-dejavu-core"], tools.firefox.root)
        debian.unpack(["slurmdbd", "slurm-client", "mariadb-server", "libnss-wrapper"], tools.accounting.root)
    if purpose == "long-tests" and os.geteuid() == 0:
        install_debian_root(tools, USUAL_SUITE)


def _unpack_programs(tools: Tools, for_tests: bool, suites: list[str]) -> None:
    optional = {"Slurm": partial(install_slurm, tools)}
    if os.geteuid() == 0:
        optional["isolated VMs"] = partial(debian.unpack, IMAGE_PACKAGES, tools.image.root)
        optional["Grid Engine"] = partial(debian.unpack, GRIDENGINE_PACKAGES, tools.gridengine.root)
    for purpose, install in optional.items():
        try:
            install()
        except SetupError as error:
            if for_tests or os.environ.get("CI"):
                raise
            say(f"going on without {purpose}: {error}")
    if for_tests:
        debian.unpack(["python3-qpid-proton"], tools.proton.root)
        debian.unpack(["cloud-init"], tools.cloud_init.root)
        debian.unpack(["chromium-headless-shell", "fonts-dejavu-core"], tools.chromium.root)
        debian.unpack(["shellcheck"], tools.shellcheck.root)
        debian.unpack(["prometheus"], tools.prometheus.root)
        for suite in suites:
            install_slurm(tools, suite)


if __name__ == "__main__":
    try:
        provision(sys.argv[1])
    except SetupError as error:
        sys.exit(f"setup: {error}")
    except KeyboardInterrupt:
        sys.exit("setup: interrupted. Run it again to continue.")
