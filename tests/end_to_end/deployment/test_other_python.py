"""The unit tests, on whichever of the oldest and the newest Python this run is not on."""

import sys

import pytest

from tests.support.installs import clean_environment, copy_of_project, run

pytestmark = pytest.mark.long

OTHERS = sorted({"3.11", "3.13"} - {"{}.{}".format(*sys.version_info)})
UNIT_TESTS = "tests/control", "tests/core", "tests/head", "tests/model", "--ignore=tests/control/api/test_openapi.py"


@pytest.mark.parametrize("version", OTHERS)
def test_the_unit_tests_pass(version, tmp_path, monkeypatch):
    # uv compiles nothing, so each hook that a test starts would compile all that it imports.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("TEST_DEPTH", "quick")
    project, (python, fetch) = copy_of_project(tmp_path / "project"), clean_environment(tmp_path, version)
    run(*fetch, f"{project}[dev]")
    assert " passed" in run(python, "-m", "pytest", "--quiet", *UNIT_TESTS, cwd=project)
