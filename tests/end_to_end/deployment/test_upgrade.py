"""What the released nodetide installed, and the agents that it started, against today's code."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from nodetide.local.app_settings import AppSettings
from nodetide.local.host_factory import HostFactory
from nodetide.local.ports import is_listening
from tests.support.clusters import PROJECT, pool
from tests.support.stack import SLOW_POLLING, RunningStack, eventually, write_cluster

RELEASED = "2f78d05"


class Released:
    """The command and the function app of that commit, from this repository's history."""

    def __init__(self, stack):
        self.stack, self.root = stack, stack.folder / "released"
        self.root.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASED], cwd=PROJECT)
        subprocess.run(["tar", "-x"], input=archive, cwd=self.root, check=True)
        self.environment = stack.environment | {"PYTHONPATH": str(self.root / "shared"), "PYTHONDONTWRITEBYTECODE": ""}

    def run(self, *arguments):
        command = [sys.executable, "-P", "-m", "nodetide", *arguments]
        return subprocess.check_output(command, env=self.environment, text=True)

    @contextmanager
    def function_app(self):
        settings = AppSettings.read(self.stack.home / "local/local.settings.json")
        command = [sys.executable, "-P", "-m", "nodetide.local.runner", self.root, str(settings.ports["api"])]
        with subprocess.Popen(command, env=self.environment | settings.values | SLOW_POLLING) as runner:
            try:
                eventually(lambda: is_listening(settings.ports["api"]))
                yield
            finally:
                runner.terminate()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with RunningStack(tmp_path_factory.mktemp("stack"), "--no-runner") as stack:
        released, pools = Released(stack), {"cpu": pool(health={"interval": "1s"}), "set": pool(launch="bulk")}
        with released.function_app():
            for name, settings in {
                "lab": {"pools": pools},
                "hpc": {"scheduler": "slurm"},
                "risk": {"scheduler": "symphony"},
            }.items():
                file = write_cluster(stack.folder / f"{name}.yaml", name=name, **settings)
                stack.run("cluster", "apply", file)
            released.run("slurm", "conf", "hpc")
            released.run("hostfactory", "install", "risk", "--dir", stack.folder / "provider")
            unit = released.run("head", "unit", "lab", "--no-system-files")
            stack.run("up", "lab", "cpu", "--wait")
            # The set appears only after the upgrade, so its agent asks today's app which node it is.
            stack.fault(kind="late-vm", count=1, seconds=4)
            stack.run("up", "lab", "set")
            eventually(lambda: any(call.status == 504 for call in stack.cloud.calls()), pause=0.05)
        stack.run("local", "up")
        yield SimpleNamespace(stack=stack, unit=unit, released=released)


def test_its_hook_scripts_start_and_release_nodes(site):
    def hook(name, nodes):
        subprocess.run([site.stack.home / f"hooks/slurm-{name}", nodes], env={}, check=name != "resume-fail")

    hook("resume", "hpc-cpu-[1-2]")
    eventually(lambda: [*site.stack.states("hpc").values()] == ["ready"] * 2)
    hook("suspend", "hpc-cpu-1")
    hook("resume-fail", "hpc-cpu-2")
    eventually(lambda: site.stack.vms("hpc") == [])


def test_its_provider_scripts_borrow_and_return_a_machine(site):
    provider = HostFactory(site.stack.folder / "provider")

    def outcome(answer):
        return eventually(lambda: (found := provider.status(answer["requestId"]))["status"] != "running" and found)

    assert provider.call("getAvailableTemplates", {}).answer["templates"][0]["templateId"] == "cpu"
    machines = outcome(provider.request("cpu", 1))["machines"]
    assert ([machine["result"] for machine in machines], provider.wanted_back(machines)) == (["succeed"], [])
    assert (outcome(provider.return_machines(machines))["status"], site.stack.vms("risk")) == ("complete", [])


def test_its_unit_starts_the_service(site):
    lines = [line.partition("=") for line in site.unit.splitlines()]
    variables = dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")
    (command,) = (shlex.split(value) for key, _, value in lines if key == "ExecStart")
    hosts = site.stack.home / "heads/lab/hosts"
    with subprocess.Popen(command, env=variables, cwd=os.sep) as service:
        try:
            eventually(lambda: hosts.exists() and " lab-cpu-1\n" in hosts.read_text())
        finally:
            service.terminate()
    assert service.returncode == 0


def test_its_agent_in_a_scale_set_claims_its_node_enrols_and_reports(site):
    eventually(lambda: site.stack.states("lab").get("lab-set-1") == "ready")


def test_its_running_agent_is_still_heard_and_its_command_reads_the_answer(site):
    def cause():
        return [node["reason"] and node["reason"]["code"] for node in site.stack.json("nodes", "lab")][:1]

    site.stack.post("lab", "node-health", busy="lab-cpu-1")
    (node,) = eventually(lambda: [node for node in site.stack.json("nodes", "lab") if node["busy"]])
    site.stack.fault(kind="bad-memory", target=node["vm"])
    eventually(lambda: cause() == ["HealthCheckFailed"])
    assert json.loads(site.released.run("status", "lab", "--json"))["problems"][0]["subject"] == "lab-cpu-1"
