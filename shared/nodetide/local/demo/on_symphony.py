"""The main job through the HostFactory provider. Symphony cannot be installed, so a driver calls the real scripts."""

import json

from nodetide.local.demo.stage import CLUSTER, Stage
from nodetide.local.host_factory import HostFactory
from nodetide.model.errors import OperationFailed

_SLOTS, _SMALLEST_COVER, _MACHINES = 50, 52, 4


def with_symphony(stage: Stage) -> None:
    stage.result("Symphony itself does not run here. A driver calls the provider's scripts as HostFactory does.")
    stage.start_cluster("symphony")
    stage.nodetide("hostfactory", "install", CLUSTER, "--dir", "provider")
    stage.done("Start the local stack, apply the cluster file, install the provider")
    factory = HostFactory(stage.folder / "provider")

    stage.say("$ getAvailableTemplates.sh", "bold")
    stage.result(json.dumps(factory.call("getAvailableTemplates", {}).answer["templates"]))
    stage.say(f"$ requestMachines.sh, for {_SLOTS} slots: as a dry run, and then in earnest", "bold")
    stage.result(factory.request("cpu", _SLOTS, **{"dry-run": True})["message"])
    request = factory.request("cpu", _SLOTS, rc_account="risk")["requestId"]
    stage.until(
        "The VMs boot, while getRequestStatus.sh is polled", lambda: factory.status(request)["status"] != "running"
    )
    status = factory.status(request)
    machines = [machine for machine in status["machines"] if machine["result"] == "succeed"]
    stage.result("\n".join([status["message"], *(f"    {m['name']} at {m['privateIpAddress']}" for m in machines)]))
    if status["status"] != "complete" or not status["message"].startswith(f"{_SMALLEST_COVER} of"):
        raise OperationFailed(f"The request should have ended with {_SMALLEST_COVER} slots.")

    stage.nodetide("local", "fault", "evict", machines[0]["machineId"], "--notice", "10")
    stage.until("Azure gives notice, and getReturnRequests.sh tells", lambda: bool(factory.wanted_back(machines)))
    stage.result(json.dumps(factory.wanted_back(machines)))
    stage.say("$ requestReturnMachines.sh, for all", "bold")
    returned = factory.return_machines(machines)["requestId"]
    stage.until("The return is complete", lambda: factory.status(returned)["status"] == "complete")
    stage.see_out(_MACHINES, evicted=1)
