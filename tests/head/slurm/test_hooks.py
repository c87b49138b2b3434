import errno
import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nodetide.control.admin.dead_letters import dead_letters
from nodetide.head.background import start_in_background
from nodetide.head.link import Link
from nodetide.head.outbox import Outbox
from nodetide.head.slurm.hooks import run_hook
from nodetide.head.slurm.scripts import write_hook_scripts
from nodetide.head.splitting import parts_of
from nodetide.model.hostlist import fold
from nodetide.model.messages import events, signing
from tests.support.stack import eventually
from tests.support.world import World


@pytest.fixture
def outbox():
    """With a service that holds its lock and does nothing, so that no hook starts a shipper."""
    outbox = Outbox("lab")
    outbox.service_lock.acquire()
    yield outbox
    outbox.service_lock.release()


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    """Returns the arguments that scontrol was called with."""
    program, calls = tmp_path / "scontrol", tmp_path / "calls"
    program.write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" > {calls}.new; mv {calls}.new {calls}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: eventually(calls.exists) and calls.read_text().splitlines()


def waiting(outbox):
    return [events.parse_event(json.loads(entry.read_text()), outbox.cluster) for entry in outbox.waiting()]


def test_each_hook_leaves_its_event_in_the_outbox(outbox, scontrol):
    assert [run_hook(hook, "lab-cpu-[1-2]") for hook in ("resume", "suspend", "resume-fail")] == [0, 0, 0]
    up, down, failure = waiting(outbox)
    assert [event.queue for event in (up, down, failure)] == ["scale-up", "scale-down", "failure"]
    assert up.data.nodes == {"lab-cpu-1", "lab-cpu-2"}
    assert (down.data.closed, failure.data.closed) == (True, True)
    assert scontrol()[:3] == ["update", "NodeName=lab-cpu-[1-2]", "State=POWER_DOWN"]


def test_the_hook_waits_for_nothing_and_imports_nothing_heavy(outbox):
    command = [sys.executable, "-X", "importtime", "-m", "nodetide", "slurm", "resume", "lab-cpu-[1-1000]"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "nodetide.head.outbox" in imports
    assert not [name for name in ("azure", "pydantic", "typer", "socket", "subprocess") if f" {name}" in imports]
    assert len(waiting(outbox)[0].data.nodes) == 1000


def test_the_script_works_from_an_empty_environment_and_an_awkward_home(tmp_path, monkeypatch):
    monkeypatch.setenv("NODETIDE_HOME", str(tmp_path / "it's $HOME {x}"))
    outbox = Outbox("lab")
    outbox.service_lock.acquire()
    subprocess.run([write_hook_scripts()["resume"], "lab-cpu-1"], env={}, cwd="/", check=True)
    assert len(waiting(outbox)) == 1


def test_nodes_go_to_their_own_cluster_and_the_sites_to_none(outbox, home):
    other = Outbox("lab-gpu")
    other.service_lock.acquire()
    assert run_hook("suspend", "lab-gpu-[1-2],lab-gpu-a100-1,login1") == 0
    assert waiting(outbox)[0].data.nodes == {"lab-gpu-1", "lab-gpu-2"}
    assert waiting(other)[0].data.nodes == {"lab-gpu-a100-1"}
    assert "left alone login1" in (home / "hooks.log").read_text()


@pytest.mark.parametrize(("hostlist", "cause"), [("lab-cpu-[1-999999999]", "100,000"), ("$(id)", "not a host list")])
def test_a_bad_host_list_is_refused_and_logged(outbox, home, hostlist, cause):
    assert run_hook("resume", hostlist) == 2
    assert (cause in (home / "hooks.log").read_text(), outbox.waiting()) == (True, [])


@pytest.mark.parametrize(("requeue_and_batch", "state"), [("11", "FORCE"), ("01", "ASAP"), ("10", "ASAP")])
def test_a_hook_that_cannot_write_leaves_a_log_line_and_a_reason_and_ends_no_job(
    outbox, home, scontrol, tmp_path, requeue_and_batch, state
):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho {requeue_and_batch}\n")
    (tmp_path / "squeue").chmod(0o755)
    (outbox.folder / "outbox").rmdir()
    (outbox.folder / "outbox").touch()
    assert run_hook("resume", "lab-cpu-1") == 1
    assert "resume failed: 'lab-cpu-1': FileExistsError" in (home / "hooks.log").read_text()
    *update, reason = scontrol()
    assert update == ["update", "NodeName=lab-cpu-1", f"State=POWER_DOWN_{state}"]
    assert reason.startswith("Reason=nodetide: the resume hook failed: FileExistsError")


def test_what_a_hook_starts_can_be_stopped_although_slurm_blocks_signals(tmp_path):
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        start_in_background("cp", "/proc/self/status", str(tmp_path / "status"))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    status = eventually(lambda: (tmp_path / "status").exists() and (tmp_path / "status").read_text())
    assert "SigBlk:\t0000000000000000" in status


SPOILT = {
    "cut off": lambda entry: entry.write_text("{"),
    "no event": lambda entry: entry.write_text("[5]"),
    "a folder": lambda entry: (entry.unlink(), entry.mkdir()),
    "a pipe": lambda entry: (entry.unlink(), os.mkfifo(entry)),
    "a dead link": lambda entry: (entry.unlink(), entry.symlink_to("nowhere")),
    "another user's": lambda entry: entry.write_text("forbidden"),
}


@pytest.mark.parametrize("how", SPOILT)
def test_an_entry_that_cannot_be_read_holds_up_no_other_and_shows_in_status(outbox, monkeypatch, how):
    def read_bytes(path):
        if path.read_text() == "forbidden":
            raise PermissionError(errno.EACCES, "Permission denied")
        return path.read_text().encode()

    world, entry = World(), outbox.keep("")
    SPOILT[how](entry)
    run_hook("resume", "lab-cpu-1")
    world.runtime.time = datetime.now(UTC)
    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    monkeypatch.setattr(
        Link,
        "_send",
        lambda _, queue, body: world.deliver((queue, signing.sign(body, "event", "lab", world.key).encode())),
    )
    Link("lab").ship(outbox)
    assert (len(world.vms()), outbox.waiting(), [path.name for path in outbox.refused.iterdir()]) == (
        1,
        [],
        [entry.name],
    )
    (letter,) = dead_letters(world.context)
    assert (str(outbox.refused / entry.name) in letter.cause, world.problems()) == (
        True,
        [("dead-letters", "DeadLetters")],
    )


def test_an_entry_that_is_refused_still_protects_the_nodes_that_it_calls_busy(outbox, monkeypatch):
    world = World(idle_timeout="30s").start("lab-cpu-[1-2]")
    outbox.add("nodetide.node-health", {"busy": "lab-cpu-1", "jobs": 5}, [])
    monkeypatch.setattr(
        Link, "_send", lambda _, queue, body: world.queues.send(queue, signing.sign(body, "event", "lab", world.key))
    )
    Link("lab").ship(outbox)
    world.wait(60)
    assert world.states() == {"lab-cpu-1": "ready"}


@pytest.mark.parametrize("jobs", [5, "lab-cpu-1", [5], ["lab-cpu-[1-"], None, {"a": 1}])
def test_an_entry_whose_jobs_are_no_host_lists_still_starts_its_nodes(outbox, monkeypatch, jobs):
    sent = []
    monkeypatch.setattr(Link, "send", lambda _, event: sent.append(fold(event.data.nodes)))
    run_hook("resume", "lab-cpu-[1-2]")
    (entry,) = outbox.waiting()
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"jobs": jobs}))
    Link("lab").ship(outbox)
    assert (sent, outbox.waiting()) == (["lab-cpu-[1-2]"], [])


def test_an_event_too_large_for_a_message_is_split_without_loss(outbox):
    run_hook("suspend", f"lab-cpu-[{','.join(map(str, range(1, 40_000, 2)))}]")
    (event,) = waiting(outbox)
    parts = parts_of(event)
    assert len({part.id for part in parts}) == len(parts) > 1
    assert all(len(events.event_bytes(part)) <= signing.MAX_PAYLOAD_BYTES and part.data.closed for part in parts)
    assert set().union(*(part.data.nodes for part in parts)) == event.data.nodes


def test_a_large_snapshot_is_split_with_its_reasons_and_jobs():
    nodes = {f"lab-cpu-{number}" for number in range(1, 20_000, 2)}
    closed = [{"nodes": nodes, "state": "drain", "reason": "ticket 7"}]
    data = {"snapshot": True, "off": nodes, "out_of_service": closed, "overdue_jobs": ["lab-cpu-[1,3]"]}
    parts = parts_of(events.complete_event({"type": "nodetide.node-health", "data": data}, "lab", datetime.now(UTC)))
    assert len(parts) > 1
    assert all(part.data.out_of_service[0].nodes == part.data.off for part in parts)
    assert [job for part in parts for job in part.data.overdue_jobs] == [{"lab-cpu-1", "lab-cpu-3"}]


@pytest.mark.parametrize("key", ["nodes", "nodes_resume"])
def test_each_multi_node_job_of_the_resume_file_gets_all_its_nodes_or_none(outbox, tmp_path, monkeypatch, key):
    lists = ["lab-cpu-[1-2]", "lab-cpu-3", "lab-cpu-[4-6],static-1", "lab-cpu-[6-7]"]
    (tmp_path / "resume").write_text(json.dumps({"jobs": [{"job_id": 1, key: nodes} for nodes in lists]}))
    monkeypatch.setenv("SLURM_RESUME_FILE", str(tmp_path / "resume"))
    run_hook("resume", "lab-cpu-[1-7]")
    sent = []
    monkeypatch.setattr(Link, "send", lambda _, event: sent.append(event))
    Link("lab").ship(outbox)
    asked = [(fold(event.data.nodes), event.data.all_or_nothing) for event in sent]
    assert asked == [("lab-cpu-[1-2]", True), ("lab-cpu-[4-6]", True), ("lab-cpu-[6-7]", True), ("lab-cpu-3", False)]
    assert len({event.id for event in sent}) == 4


@pytest.mark.parametrize("content", [None, "", '{"jobs": [7]}'])
def test_a_resume_file_that_cannot_be_read_costs_no_node(outbox, home, tmp_path, monkeypatch, content):
    if content is not None:
        (tmp_path / "resume").write_text(content)
    monkeypatch.setenv("SLURM_RESUME_FILE", str(tmp_path / "resume"))
    assert (run_hook("resume", "lab-cpu-[1-2]"), len(waiting(outbox)[0].data.nodes)) == (0, 2)
    assert "SLURM_RESUME_FILE cannot be read" in (home / "hooks.log").read_text()
