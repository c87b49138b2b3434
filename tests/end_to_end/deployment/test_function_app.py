import json
import shutil
import subprocess

import pytest

from nodetide.local.provision.tools import Tools
from tests.support.admin import Machine, share_packed_libraries
from tests.support.clusters import PROJECT

QUEUES = {
    "scale_up": "scale-up",
    "scale_down": "scale-down",
    "node_health": "node-health",
    "failure": "failure",
    "work": "work",
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The deployment's zip, unpacked by itself."""
    folder = tmp_path_factory.mktemp("published")
    share_packed_libraries(folder / "home")
    Machine(folder / "home").run("pack", "app", folder / "app.zip")
    shutil.unpack_archive(folder / "app.zip", folder / "root")
    return folder / "root"


def libraries_of(published):
    return {"PYTHONPATH": str(published / ".python_packages/lib/site-packages")}


@pytest.mark.parametrize(
    ("transport", "trigger", "connection"),
    [("storage", "queueTrigger", "AzureWebJobsStorage"), ("servicebus", "serviceBusTrigger", "NodetideServiceBus")],
)
def test_microsofts_worker_indexes_the_app(published, transport, trigger, connection):
    settings = json.loads((PROJECT / "local.settings.sample.json").read_text())["Values"]
    command = [Tools.in_environment().worker / "bin/python", "-P", PROJECT / "tests/support/index_app.py"]
    variables = settings | libraries_of(published) | {"NODETIDE_TRANSPORT": transport}
    done = subprocess.run(command, cwd=published, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    found = json.loads(done.stdout)
    expected = dict.fromkeys(QUEUES, trigger) | {
        "reconcile": "timerTrigger",
        "reap": "timerTrigger",
        "http": "httpTrigger",
    }
    assert {name: binding["type"] for name, binding in found.items()} == expected
    assert {name: (found[name]["queueName"], found[name]["connection"]) for name in QUEUES} == {
        name: (queue, connection) for name, queue in QUEUES.items()
    }


def test_the_zip_holds_all_that_the_functions_import_late(published):
    late = ("adapters.compute", "adapters.tables", "adapters.service_bus", "adapters.storage_queues", "control.api.app")
    code = f"import azure.identity, {', '.join(f'nodetide.{module}' for module in late)}"
    command = [Tools.in_environment().worker / "bin/python", "-S", "-c", code]
    subprocess.run(command, cwd=published / "shared", env=libraries_of(published), check=True)
