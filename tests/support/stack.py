"""The real local stack, driven through the real command."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import requests
from ruamel.yaml import YAML

from nodetide.core.jobs.budgets import period_of
from nodetide.local.app_settings import AppSettings
from nodetide.local.stand_in.files import CloudFiles
from tests.support import clusters
from tests.support.forked import run_forked

NODETIDE = str(Path(sys.executable).with_name("nodetide"))
# As host.json has it. At the local stack's own pace, an idle one takes a good part of a core.
SLOW_POLLING = {"AzureFunctionsJobHost__extensions__queues__maxPollingInterval": "00:00:01"}
# The runner and the stand-in then start as a user's do, and not by a fork.
COLD_PARTS = {"TEST_COLD_PARTS": "1"}


def eventually(condition, patience=90, pause=None):
    """The limit only ends a test that hangs. It measures nothing."""
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < patience, "the condition never came true"
        # Each look costs CPU that the stack needs, so a long wait looks less often.
        time.sleep(pause or min(0.1 + waited / 4, 0.7))
    return result


def eventually_equal(found, expected):
    """If it never is, the failure shows the difference."""
    with suppress(AssertionError):
        eventually(lambda: found() == expected, patience=45, pause=1)
    assert (last := found()) == expected, f"{last} is not {expected}"


def not_at_the_turn_of_a_month():
    """A budget would begin again halfway through its test."""
    now = datetime.now(UTC)
    left = (period_of("month", now)[1] - now).total_seconds()
    time.sleep(left if left < 180 else 0)


def write_cluster(path, **settings):
    yaml = YAML()
    # A line that it folds inside a script can come back with a space added.
    yaml.width = 100_000
    yaml.dump(clusters.document(**settings), path)
    return str(path)


def processes_of(home):
    """Every process that was started with this NODETIDE_HOME, or that works inside it."""
    found = []
    for process in psutil.process_iter(["cwd", "environ", "status"]):
        inside = (process.info["cwd"] or "").startswith(str(home))
        started_there = (process.info["environ"] or {}).get("NODETIDE_HOME", "").startswith(str(home))
        if (inside or started_there) and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process)
    return found


def assert_all_ended(home):
    with suppress(AssertionError):
        eventually(lambda: processes_of(home) == [])
    assert [process.cmdline() for process in processes_of(home)] == []


class RunningStack:
    may_be_refused = False

    def __init__(self, folder, *options, environment=None, cell=None, program=NODETIDE):
        self._cell, self._program = cell, program
        self.folder, self.home, self._options = folder, folder / "home", options
        clean = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("NODETIDE_", "SLURM", "SGE_", "OTEL_"))
        }
        self.environment = clean | {"NODETIDE_HOME": str(self.home)} | SLOW_POLLING | (environment or {})

    def __enter__(self):
        self.run("local", "up", *self._options)
        return self

    def __exit__(self, *_):
        self.run("local", "down")
        # The app survives many a refused call, so a right that its roles lack would go unnoticed.
        assert self.may_be_refused or not [call for call in self.cloud.calls() if call.status == 403]

    def run(self, *arguments, expect=0, stdin="", **variables):
        command, environment = [self._program, *arguments], self.environment | variables
        if self._program == NODETIDE:
            done = run_forked(command, environment, stdin, timeout=180, cell=self._cell)
        else:
            done = subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=180)
        assert expect in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def apply(self, name, **settings):
        return self.run("cluster", "apply", write_cluster(self.folder / f"{name}.yaml", name=name, **settings))

    def post(self, cluster, kind, **data):
        return self.json("post", cluster, "-", stdin=json.dumps({"type": f"nodetide.{kind}", "data": data}))

    def states(self, cluster):
        # Tests poll this and `vms`, and a process for each look would starve the stack.
        nodes = self.json("nodes", cluster) if self._cell else self.api("GET", f"/clusters/{cluster}/nodes").json()
        return {node["name"]: node["state"] for node in nodes}

    def vms(self, cluster):
        ours = (vm for vm in self.cloud.vms() if vm.tags["nodetide-cluster"] == cluster)
        return [
            {key: getattr(vm, key) for key in ("name", "size", "priority", "zone", "tags", "address")} for vm in ours
        ]

    def api(self, method, route, **options):
        with requests.Session() as session:
            session.trust_env, session.headers["Authorization"] = False, f"Bearer {self.profile['admin_token']}"
            return session.request(method, self.profile["api_url"] + route, timeout=120, **options)

    def table_rows(self):
        port = AppSettings.read(self.home / "local/local.settings.json").ports["table"]
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://127.0.0.1:{port}/rows", timeout=120).json()

    def fault(self, **fault):
        values = AppSettings.read(self.home / "local/local.settings.json").values
        with requests.Session() as session:
            session.trust_env, session.headers["Authorization"] = False, f"Bearer {values['NODETIDE_COMPUTE_TOKEN']}"
            session.post(f"{values['NODETIDE_COMPUTE_URL']}/faults", json=fault, timeout=120).raise_for_status()

    @property
    def cloud(self):
        return CloudFiles(self.home / "local/cloud")

    def start_service(self, cluster, *options):
        with (self.folder / f"{cluster}-service.log").open("ab") as log:
            command = [*(self._cell.prefix if self._cell else ()), self._program, "head", "run", cluster, *options]
            return subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)

    @property
    def profile(self):
        return json.loads((self.home / "profile.json").read_text())
