"""The project's virtual environment, and the other Pythons that the tests need."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from nodetide.local.provision import debian
from nodetide.local.provision.programs import install_from_conda_forge
from nodetide.local.provision.steps import run, say, when_changed
from nodetide.local.provision.tools import Tools

WORKER = "azure-functions-runtime==1.3.0"
# A third of the packages' source. Compiling it is most of an install's time.
_NEVER_IMPORTED = r"/site-packages/(azure/mgmt/.*/aio|mypyc?|playwright/async_api|pygments/lexers|setuptools)/"


def install_project(project: Path, venv: Path) -> None:
    pins = project / "requirements-dev.txt"

    def install() -> None:
        say(f"installing nodetide and the Python packages of {pins.name} into {venv}")
        pip = (venv / "bin/python", "-m", "pip", "install", "--no-deps", "--no-compile")
        run(*pip, "--requirement", pins, "--editable", project)
        # As pip does, this passes over a file that does not compile.
        subprocess.run([venv / "bin/python", "-m", "compileall", "-qq", "-j0", "-x", _NEVER_IMPORTED, venv / "lib"])

    when_changed(venv / "installed", [pins, project / "pyproject.toml"], install)
    # A hook may run as a user who cannot write bytecode here, and would then compile itself on every call.
    run(venv / "bin/python", "-m", "compileall", "-q", project / "shared")


def install_worker(venv: Path) -> None:
    """With nothing of the app's, which its package must bring."""
    worker = Tools.in_environment(venv).worker

    def install() -> None:
        say(f"installing {WORKER} for Python 3.13 into {worker}")
        run(find_python("3.13", venv), "-m", "venv", "--clear", "--without-pip", worker)
        pip = (venv / "bin/python", "-m", "pip", "--python", worker / "bin/python")
        run(*pip, "install", "--no-compile", WORKER)

    when_changed(worker / "installed", [Path(__file__)], install)


def link_oldest(venv: Path) -> None:
    link = Tools.in_environment(venv).oldest_python
    if not link.exists():
        link.unlink(missing_ok=True)
        # A version manager's shim would not work inside an isolated VM.
        link.symlink_to(run(find_python("3.9", venv), "-c", "import sys; print(sys.executable)").strip())


def create(venv: Path) -> None:
    if (venv / "bin/pip").exists() and (venv / "bin/python").exists():
        return
    if importlib.util.find_spec("ensurepip"):
        run(sys.executable, "-m", "venv", venv)
        return
    # Debian's Python comes without pip, which can install itself from its wheel.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    folder = Tools.in_environment(venv).root / "pip"
    debian.unpack(["python3-pip-whl"], folder)
    wheel = next(folder.rglob("pip-*.whl"))
    run(venv / "bin/python", wheel / "pip", "install", wheel)


def find_python(version: str, venv: Path) -> Path:
    prefix, program = Tools.in_environment(venv).root / f"python-{version}", f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in (shutil.which(program), *pyenv.glob(f"versions/{version}.*/bin/{program}")):
        # A version manager's shim is on PATH even when it refuses to run.
        if candidate and subprocess.run([candidate, "--version"], capture_output=True).returncode == 0:
            return Path(candidate)
    install_from_conda_forge(f"python={version}", prefix, venv)
    return prefix / "bin" / program
