import sys

import pytest

from nodetide.local.provision.tools import Tools
from tests.support.plain_vm import PlainVm

OLDEST_PYTHON = pytest.param(Tools.in_environment().oldest_python, id="python 3.9", marks=pytest.mark.other_python)


@pytest.fixture(params=[OLDEST_PYTHON, pytest.param(sys.executable, id="this python")])
def new_vm(request, tmp_path):
    made = []

    def make(node="lab-cpu-1"):
        made.append(PlainVm(tmp_path / str(len(made)), request.param, node))
        return made[-1]

    yield make
    for vm in made:
        vm.close()


@pytest.fixture
def vm(new_vm):
    return new_vm()
