"""The provider's real scripts, called as Symphony and LSF call them. Each test has a cluster of its own."""

import json
import subprocess
from datetime import datetime, timedelta

import pytest

from nodetide.local.host_factory import HostFactory
from tests.support.stack import RunningStack, eventually

WEIGHTED = {"sizes": [{"name": f"Standard_F{n}s_v2", "slots": n} for n in (16, 8, 4)], "max": 64, "priority": "spot"}


def provider(stack, name, scheduler="symphony", **settings):
    stack.apply(name, scheduler=scheduler, **settings)
    folder = stack.folder / f"{name}'s $(provider)"
    stack.run("hostfactory", "install", name, "--dir", str(folder))
    return HostFactory(folder)


def ended(factory, answer):
    return eventually(lambda: (status := factory.status(answer["requestId"]))["status"] != "running" and status)


def test_slots_are_planned_given_recalled_and_returned(stack):
    factory = provider(stack, "risk", **WEIGHTED)
    (template,) = factory.call("getAvailableTemplates", {}).answer["templates"]
    assert (template["templateId"], template["maxNumber"], [*template["vmTypes"].values()]) == ("cpu", 64, [16, 8, 4])
    assert (template["attributes"]["ncpus"], template["attributes"]["nram"]) == (["Numeric", "1"], ["Numeric", "1792"])
    plan = factory.request("cpu", 50, **{"dry-run": True})["plan"]
    assert ([(part["count"], part["slots"]) for part in plan], stack.json("requests", "risk")) == (
        [(3, 16), (1, 4)],
        [],
    )

    odd = "a 'b' $(touch x)\n\"c\""
    status = ended(factory, factory.request("cpu", "50", rc_account="rates", user_data={"desk": odd, "tier": 2}))
    machines, vms = status["machines"], {vm["name"]: vm for vm in stack.vms("risk")}
    assert (status["status"], [machine["result"] for machine in machines]) == ("complete", ["succeed"] * 4)
    assert {m["machineId"]: m["privateIpAddress"] for m in machines} == {n: vm["address"] for n, vm in vms.items()}
    assert {vm["tags"]["rc_account"] for vm in vms.values()} == {"rates"}
    values = stack.home / "local/cloud/vms" / min(vms) / "root/etc/nodetide/environment"
    said = subprocess.check_output(
        ["sh", "-c", '. "$0"; echo "$rc_account|$desk|$tier|$template_id"', values], text=True
    )
    assert said == f"rates|{odd}|2|cpu\n"
    partly = ended(factory, factory.request("cpu", 16))
    assert (partly["status"], len(partly["machines"]), "PoolMaxReached" in partly["message"]) == (
        "complete_with_error",
        2,
        True,
    )
    assert factory.request("cpu", 1)["status"] == "complete_with_error"

    assert factory.wanted_back([*machines, {"name": "made-by-another-provider"}]) == []
    stack.run("local", "fault", "evict", machines[0]["machineId"], "--notice", "8")
    stack.post("risk", "node-health", unhealthy=machines[1]["name"])
    recalls = eventually(lambda: (found := factory.wanted_back(machines))[1:] and found)
    assert [(recall["machine"], recall["gracePeriod"] > 8) for recall in recalls] == [
        ("risk-cpu-1", False),
        ("risk-cpu-2", True),
    ]

    hosts = [{"machineId": m["machineId"]} for m in machines] + [
        {"name": f"{m['name'].upper()}.corp"} for m in partly["machines"]
    ]
    for _ in range(2):
        status = ended(factory, factory.return_machines(hosts))
        assert (status["status"], {m["status"] for m in status["machines"]}) == ("complete", {"terminated"})
    assert (stack.vms("risk"), factory.call("getReturnRequests", {}).answer["requests"]) == ([], [])


@pytest.fixture(scope="module")
def lsf(stack):
    return provider(stack, "batch", "lsf")


def test_lsf_gets_its_own_attributes_and_registration_and_other_providers_stay(stack, lsf):
    (template,) = lsf.call("getAvailableTemplates", b"").answer["templates"]
    assert (template["vmType"], [*template["attributes"]]) == (
        "Standard_D4s_v5",
        ["type", "ncpus", "ncores", "mem", "nodetidehost"],
    )
    registry = stack.folder / "connector/conf/hostProviders.json"
    registry.parent.mkdir(parents=True)
    registry.write_text('{"providers": [{"name": "aws"}]}')
    for _ in range(2):
        printed = stack.run("hostfactory", "install", "batch", "--dir", str(registry.parents[1])).stdout
    assert [entry["name"] for entry in json.loads(registry.read_text())["providers"]] == ["aws", "nodetide"]
    assert 'LSB_RC_EXTERNAL_HOST_FLAG="nodetidehost"' in printed


def wanting(count, template="cpu", **more):
    return {"template": {"templateId": template, "machineCount": count}} | more


REFUSED = [
    ("requestMachines", b'{"template": ', "not JSON, at line 1"),
    ("requestMachines", [], "must be a mapping"),
    ("requestMachines", wanting(1, "cpuu"), "Did you mean cpu?"),
    *(("requestMachines", wanting(count), "machineCount: must be") for count in (0, -1, 10**30, 1.5, True)),
    ("requestMachines", wanting(1, user_data={"LD_PRELOAD": "a"}), "LD_PRELOAD may not be set"),
    ("requestMachines", wanting(1, userData="a b=c"), "cannot be a variable's name"),
    ("requestReturnMachines", {"machines": [{}]}, "needs a name or a machineId"),
    ("requestReturnMachines", {"machines": [{"name": "head"}]}, "no such host: head"),
    ("getRequestStatus", {"requests": 5}, "must be a list"),
    ("getRequestStatus", {"requests": [{"requestId": "../../profile"}]}, "Unknown request id"),
    ("getReturnRequests", b"\xff\xfe\xff", "The input is invalid"),
]


@pytest.mark.parametrize(("script", "given", "words"), REFUSED, ids=range(len(REFUSED)))
def test_bad_input_gets_a_well_formed_answer_with_its_cause(lsf, script, given, words):
    code, answer = lsf.call(script, given)
    (answer,) = answer.get("requests") or [answer]
    assert (code, answer["status"], words in answer["message"]) == (0, "complete_with_error", True)


def test_while_the_function_app_is_away_nothing_is_lost_and_no_host_is_called_gone(tmp_path):
    with RunningStack(tmp_path, "--boot", "instant") as stack:
        factory = provider(stack, "away")
        first = factory.request("cpu", 2)
        kept, returned = machines = ended(factory, first)["machines"]
        stack.run("local", "down")

        assert factory.call("getAvailableTemplates", {}).answer["templates"][0]["templateId"] == "cpu"
        assert factory.wanted_back([*machines, {"name": "away-cpu-9"}]) == []
        asked, stale, back = factory.request("cpu", 1), factory.request("cpu", 5), factory.return_machines([returned])
        assert {factory.status(each["requestId"])["status"] for each in (first, asked, stale, back)} == {"running"}
        ticket = stack.home / f"heads/away/tickets/{stale['requestId']}.json"
        stored = json.loads(ticket.read_text())
        ticket.write_text(
            json.dumps(stored | {"time": str(datetime.fromisoformat(stored["time"]) - timedelta(hours=1))})
        )
        assert "was withdrawn" in factory.status(stale["requestId"])["message"]

        stack.run("local", "up")
        (new,) = ended(factory, asked)["machines"]
        assert [ended(factory, each)["status"] for each in (back, stale)] == ["complete", "complete_with_error"]
        assert {vm["name"] for vm in stack.vms("away")} == {kept["machineId"], new["machineId"]}


def test_a_script_answers_even_if_nodetide_is_gone(stack, lsf):
    script = stack.folder / "broken/scripts/requestMachines.sh"
    script.parent.mkdir(parents=True)
    installed = next(stack.folder.glob("batch*/scripts/requestMachines.sh"))
    script.write_text(installed.read_text().replace("-m nodetide.", "-m absent."))
    script.chmod(0o755)
    code, answer = HostFactory(script.parents[1]).call("requestMachines", wanting(1))
    assert (code, "absent" in (stack.home / "hostfactory.log").read_text()) == (1, True)
    assert "hostfactory.log" in answer["message"]
