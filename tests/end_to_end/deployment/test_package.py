"""The wheel and an install from git, each in a clean environment, on the oldest and the newest Python."""

import json

import pytest

from nodetide.local.provision.tools import Tools
from tests.support.admin import share_packed_libraries
from tests.support.clusters import SUBSCRIPTION
from tests.support.installs import UV, clean_environment, copy_of_project, run
from tests.support.stack import RunningStack

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def keeping_bytecode(monkeypatch):
    """uv compiles nothing, so each command would compile all that it imports."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return copy_of_project(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module", params=[("wheel", "3.11"), ("git", "3.13")], ids="-".join)
def installed(request, repository, tmp_path_factory):
    (way, version), folder = request.param, tmp_path_factory.mktemp("installed")
    python, fetch = clean_environment(folder, version)
    if way == "wheel":
        run(UV, "build", "--wheel", "--out-dir", folder, repository)
        run(*fetch, *folder.glob("*.whl"))
    else:
        run(*fetch, "--requirement", repository / "pyproject.toml")
        run(python, "-m", "pip", "install", f"git+{repository.as_uri()}")
        # The wheel's environment shows that Azurite and Slurm are fetched when they are needed.
        (folder / "env/tools").symlink_to(Tools.in_environment().root)
    return folder, version


def test_local_up_deploy_and_demo_work(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stack = RunningStack(tmp_path, program=installed[0] / "env/bin/nodetide")
    share_packed_libraries(stack.home)
    with stack:
        deployed = stack.run("deploy", "--subscription", SUBSCRIPTION, "--location", "westeurope", "--yes")
        assert "Deployment nodetide is running" in deployed.stdout
        stack.run("init")
        stack.run("cluster", "apply", "cluster.yaml")
        assert json.loads(stack.api("GET", "/clusters").text)[0]["name"] == "lab"
    stack.run("demo", *["--no-slurm"] * (installed[1] == "3.13"), CI="1")
