import json
import random
import re
import socket
import subprocess
import sys

import psutil

from nodetide.local.app_settings import AppSettings
from nodetide.local.ports import free_ports, is_free
from nodetide.local.processes import Pid
from tests.support.clusters import PROJECT
from tests.support.stack import COLD_PARTS, RunningStack, eventually, processes_of


def listening_addresses(processes):
    return {c.laddr.ip for process in processes for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


def test_down_stops_everything_and_up_continues_from_the_same_data(tmp_path):
    with RunningStack(tmp_path, environment=COLD_PARTS) as stack:
        stack.apply("lab")
        stack.run("up", "lab", "cpu", "--wait")
        before = stack.json("local", "env")["api_url"], stack.json("nodes", "lab"), stack.vms("lab")
        assert listening_addresses(processes_of(stack.home)) == {"127.0.0.1"}
        stack.run("local", "down")
        assert processes_of(stack.home) == []
        assert "nodetide local up" in stack.run("nodes", "lab", expect=1).stderr

        stack.run("local", "up")
        assert (stack.json("local", "env")["api_url"], stack.json("nodes", "lab"), stack.vms("lab")) == before
        stack.run("down", "lab", "lab-cpu-1", "--wait")
        writes = [(call["method"], call["status"]) for call in stack.json("local", "calls") if call["method"] != "GET"]
        assert writes == [("PUT", 201), ("DELETE", 202)]


def test_events_posted_while_the_queue_is_away_are_delivered_later_even_on_other_ports(tmp_path):
    with RunningStack(tmp_path, "--boot", "instant") as stack, socket.socket() as squatter:
        stack.apply("lab")
        stack.run("local", "down")
        stack.run("slurm", "resume", "lab-cpu-[1-2]")
        assert not stack.post("lab", "scale-up", nodes="lab-cpu-3")["delivered"]

        squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        squatter.bind(("127.0.0.1", AppSettings.read(stack.home / "local/local.settings.json").ports["queue"]))
        squatter.listen()
        stack.run("local", "up")
        eventually(lambda: list(stack.states("lab").values()) == ["ready"] * 3)
    eventually(lambda: processes_of(stack.home) == [])


def test_up_restarts_a_part_that_was_killed(tmp_path):
    with RunningStack(tmp_path, "--boot", "instant") as stack:
        stack.apply("lab")
        before = stack.json("local", "env")["pids"]
        psutil.Process(before["runner"]).kill()
        eventually(lambda: "runner" not in stack.json("local", "env")["pids"])
        after = stack.json("local", "up")["pids"]
        assert [name for name in before if before[name] != after[name]] == ["runner"]
        stack.run("up", "lab", "cpu", "--wait")


def test_the_sample_settings_work_when_copied(tmp_path):
    text = (PROJECT / "local.settings.sample.json").read_text()
    # Only the ports differ, so that this can run beside a developer's own Azurite.
    moved = dict(zip(["10000", "10001", "10002", "7071", "7072"], free_ports(5), strict=True))
    (tmp_path / "local.settings.json").write_text(re.sub(r"(?<=127.0.0.1:)\d+", lambda port: str(moved[port[0]]), text))
    with RunningStack(tmp_path, "--settings", str(tmp_path / "local.settings.json")) as stack:
        stack.apply("lab")
        stack.run("up", "lab", "cpu", "--wait")
        assert [vm["tags"]["nodetide-deployment"] for vm in stack.vms("lab")] == ["sample"]


def test_settings_that_leave_loopback_are_refused(tmp_path):
    settings = json.loads((PROJECT / "local.settings.sample.json").read_text())
    settings["Values"]["NODETIDE_METADATA_URL"] = "http://metadata.invalid"
    (tmp_path / "away.json").write_text(json.dumps(settings))
    refusal = RunningStack(tmp_path).run("local", "up", "--settings", str(tmp_path / "away.json"), expect=2)
    assert "stays on loopback, and these do not: metadata" in refusal.stderr


def test_a_process_has_not_ended_while_one_of_its_threads_still_holds_its_port():
    (port,) = free_ports(1)
    # So it is for a moment after a kill: the first thread is listed as a zombie, and the others are yet to exit.
    program = f"""if True:
        import ctypes, os, socket, threading
        server = socket.create_server(("127.0.0.1", {port}))
        threading.Timer(1, os._exit, [0]).start()
        ctypes.CDLL(None).pthread_exit(0)"""
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        pid = Pid.of(process.pid)
        eventually(lambda: pid.process() is None)
        assert is_free(port)


def test_a_port_that_was_chosen_and_is_not_yet_bound_is_given_to_no_other_stack(monkeypatch):
    (port,) = free_ports(1)
    monkeypatch.setattr(random.SystemRandom, "sample", lambda *_: range(port, port + 100))
    assert free_ports(1) != [port]
    assert is_free(port)
