"""What an agent is given, what it may say, and what is kept of that."""

import base64
import json

import pytest
from pydantic import ValidationError

from nodetide.control.admin.clusters import apply_cluster
from nodetide.control.reports.why import node_logs
from nodetide.control.triggers.agents import Unauthorised
from nodetide.model.api.views import Enrolment
from nodetide.model.validation import Invalid
from nodetide.node.agent.peers import seal_of
from nodetide.node.cloud_init import plan_in
from tests.support.clusters import pool
from tests.support.world import World

SECRET = base64.b64encode(b"the munge key of this site").decode()
KEY_FILE = {"source": "munge.key", "path": "/etc/munge/munge.key", "content": SECRET}


def booting(nodes="lab-cpu-1", **settings):
    world = World(**settings)
    world.agents_run = False
    world.post("scale-up", nodes=nodes)
    world.wait(3)
    return world


def test_a_secret_reaches_its_own_pools_booting_machine_and_is_in_no_row_answer_or_custom_data():
    world = booting("lab-cpu-1,lab-gpu-1", pools={"cpu": pool(files=[KEY_FILE]), "gpu": pool()})
    cpu, gpu = world.vms()
    with pytest.raises(Unauthorised):
        world.agent(cpu).signed_in()
    world.enrol(cpu), world.enrol(gpu)
    assert [[file["content"] for file in world.bootstrap_config(vm)["files"]] for vm in (cpu, gpu)] == [
        [SECRET],
        [],
    ]
    world.report(cpu)
    assert world.bootstrap_config(cpu)["files"] == []
    seen = json.dumps(world.stored()) + cpu.custom_data + world.cluster().model_dump_json()
    assert not any(form in seen for form in (SECRET, "munge key of"))


def test_a_cluster_that_was_read_back_can_be_applied_again_without_its_secrets():
    world = booting(files=[KEY_FILE])
    shown = world.cluster().spec
    assert world.apply(files=[KEY_FILE]).changes == []
    apply_cluster(world.context, shown.model_copy(update={"domain": "hpc.internal"}))
    world.enrol(world.vms()[0])
    assert world.bootstrap_config(world.vms()[0])["files"][0]["content"] == SECRET
    world.apply()
    with pytest.raises(Invalid, match="digest of no content"):
        apply_cluster(world.context, shown)


def test_a_token_is_refused_once_someone_else_has_used_it_or_its_time_is_up():
    world = booting("lab-cpu-[1-2]", boot_timeout="1m")
    used, late = world.vms()
    world.enrol(used, credential="someone else's")
    with pytest.raises(Unauthorised):
        world.enrol(used)
    world.wait(70)
    with pytest.raises(Unauthorised):
        world.enrol(late)


def test_an_agent_gets_seals_for_its_own_host_entry_only_and_each_opens_for_one_reader():
    world = World(domain="hpc.internal").start("lab-cpu-[1-3]")
    first, second, third = (world.bootstrap_config(vm) for vm in world.vms())
    assert json.loads(third["card"])["names"] == ["lab-cpu-3.hpc.internal", "lab-cpu-3"]
    expected = [seal_of(third["card"].encode(), reader["key"].encode()) for reader in (first, second)]
    assert [peer["seal"] for peer in third["peers"]] == expected
    assert not any(other["key"] in json.dumps(third) for other in (first, second))


@pytest.mark.parametrize(
    "claim",
    [{"host_key": "ssh-ed25519 AAAA\n* ssh-ed25519 BBBB"}, {"host_key": "ssh-ed25519 AAAA\n"}, {"address": "::1%\na"}],
)
def test_an_agent_cannot_add_a_line_to_other_machines_files(claim):
    with pytest.raises(ValidationError):
        Enrolment.model_validate({"credential_digest": "0" * 64, "address": "10.0.0.4"} | claim)


def test_the_console_of_a_vm_that_never_reports_outlasts_it():
    world = World(boot_timeout="1m")
    world.cloud.faults.mishaps["never-boots"] = 1
    request = world.up(1)
    world.wait(10)
    assert "not found" in node_logs(world.records(), "lab-cpu-1", False)[0].text
    world.wait(80)
    assert world.vms() == []
    for subject in ("lab-cpu-1", request.id):
        assert world.why(subject).log.text.endswith("\n[FAILED] The root file system was not found.\n")
    world.start("lab-cpu-1")
    assert (world.why("lab-cpu-1").log, len(node_logs(world.records(), "lab-cpu-1", True))) == (None, 2)


def test_a_console_that_cannot_be_had_does_not_hold_the_deletion_up():
    world = booting(boot_timeout="1m")
    world.cloud.faults.throttled_until["create"] = float(2**32)
    world.wait(80)
    assert (world.vms(), world.why("lab-cpu-1").log) == ([], None)


def test_a_failed_steps_output_is_kept_without_the_token_and_no_console_is_fetched():
    world = booting()
    (vm,) = world.vms()
    world.enrol(vm)
    world.report(vm, "failed", step="users", detail="No.", output=f"{plan_in(vm.custom_data)['token']} password=x1")
    world.wait(10)
    story = world.why("lab-cpu-1")
    assert (story.reason.message, story.log.text) == ("The step `users` failed: No.", "[hidden] password=...")
    assert (world.vms(), "cloud.console_of" in world.calls) == ([], False)
