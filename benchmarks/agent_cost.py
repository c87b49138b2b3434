"""What the agent adds to a boot, and what it holds while idle. It speaks to the real function app."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from itertools import pairwise
from pathlib import Path

import psutil
from bench_stack import running_stack

from nodetide.head.client import Client
from nodetide.local.provision.tools import Tools
from nodetide.local.stack import Stack
from nodetide.local.stand_in.faults import Fault
from nodetide.local.stand_in.guest_files import write_files
from nodetide.model.api.views import Down, Up
from nodetide.model.names import AGENT_FOLDER
from nodetide.node.cloud_init import HEADER
from nodetide.sim.compute.vm import ModelVm

RUNS, OTHERS = 9, (100, 400)
IMAGE = Path(__file__).parents[1] / "shared/nodetide/local/stand_in/image"


def ask_for(count: int) -> str:
    return Client().up("lab", Up(id=str(uuid.uuid4()), pool="cpu", count=count)).id


def silent_vm(stack: Stack) -> ModelVm:
    """The stand-in runs no agent for it, so that this program can."""
    before = {vm.name for vm in stack.cloud().vms() if not vm.boots}
    stack.inject(Fault(kind="never-boots", count=1))
    ask_for(1)
    while not (new := [vm for vm in stack.cloud().vms() if not vm.boots and vm.name not in before]):
        time.sleep(0.5)
    return new[0]


def one_boot(python: Path, vm: ModelVm, folder: Path) -> tuple[float, float, float, float]:
    """Seconds from the agent's start to where it starts the daemon, its CPU time, a bare start, and idle MB."""
    root = folder / "root"
    facts = {"sys/kernel/hostname": vm.request.properties.os_profile.computer_name, "meminfo": "MemTotal: 16000000"}
    write_files(root, json.loads(vm.custom_data.removeprefix(HEADER))["write_files"])
    write_files(root, [{"path": f"/proc/{name}", "content": text} for name, text in facts.items()])
    started = time.perf_counter()
    subprocess.run([python, "-I", "-S", "-c", ""], check=True)
    bare, started = time.perf_counter() - started, time.perf_counter()
    command = [str(python), "-I", "-S", f"{root}{AGENT_FOLDER}/agent.pyz", str(root)]
    environment = {"PATH": f"{IMAGE}:{os.defpath}", "GUEST_STATE": str(folder)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as agent:
        try:
            while not (root / "run/nodetide/up").exists():
                if agent.poll() is not None:
                    raise SystemExit("The agent ended before the node was up.")
                time.sleep(0.005)
            seconds = time.perf_counter() - started
            cpu = sum(psutil.Process(agent.pid).cpu_times()[:4])
            time.sleep(1.5)
            return seconds, cpu, bare, psutil.Process(agent.pid).memory_info().rss / 1e6
        finally:
            agent.kill()


def report(stack: Stack, python: Path, label: str) -> None:
    found = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            vm = silent_vm(stack)
            found.append(one_boot(python, vm, Path(folder)))
            # Or the next agent would wait for this one to answer.
            Client().down("lab", Down(nodes={vm.request.properties.os_profile.computer_name}))
    seconds, cpu, bare, megabytes = map(statistics.median, zip(*found, strict=True))
    print(f"  {label}: {seconds:.2f} s ({cpu:.2f} of CPU), {seconds / bare:.0f}x bare Python; {megabytes:.1f} MB")


def main() -> None:
    print(f"The agent, medians of {RUNS} boots (targets: 1 s, 25 MB)")
    oldest, this = Tools.in_environment().oldest_python, Path(sys.executable)
    with running_stack() as stack:
        if oldest.exists():
            report(stack, oldest, "alone, Python 3.9")
        report(stack, this, "alone, this Python")
        for before, others in pairwise((0, *OTHERS)):
            request = ask_for(others - before)
            while Client().requests("lab", request)[0].state == "running":
                time.sleep(2)
            report(stack, this, f"among {others} nodes, this Python")


if __name__ == "__main__":
    main()
