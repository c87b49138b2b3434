"""How long each provider script takes to answer about 1,000 machines, beside the start of a bare interpreter."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from bench_stack import running_stack

from nodetide.head.client import Client
from nodetide.head.head_api import HeadApi
from nodetide.head.home import home
from nodetide.head.hostfactory.install import install
from nodetide.head.hostfactory.templates import Templates
from nodetide.local.host_factory import HostFactory
from nodetide.local.stand_in.faults import Fault

MACHINES, RUNS = 1000, 9


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(label: str, work: Callable[[], object], runs: int = RUNS) -> None:
    bare = statistics.median(seconds(lambda: subprocess.run([sys.executable, "-c", ""])) for _ in range(RUNS))
    times = [seconds(work) for _ in range(runs)]
    median = statistics.median(times)
    print(
        f"  {label}: {median:.2f} s, slowest of {runs} {max(times):.2f} s, {median / bare:.0f}x bare Python", flush=True
    )


def installed() -> HostFactory:
    install("lab", "symphony", home(), "nodetide", Templates("lab", "symphony", HeadApi("lab")).current())
    return HostFactory(home())


def before_agents_call() -> None:
    with running_stack() as stack:
        factory = installed()
        stack.inject(Fault(kind="broken-image", target="cpu"))
        request = factory.request("cpu", MACHINES)["requestId"]
        time.sleep(20)
        if len(factory.status(request)["machines"]) != MACHINES:
            raise SystemExit("Not every machine is on its way.")
        report("getRequestStatus, while they boot", lambda: factory.status(request))


def up_and_down() -> None:
    with running_stack():
        factory, ids = installed(), []
        report("getAvailableTemplates", lambda: factory.call("getAvailableTemplates", {}))
        report("requestMachines", lambda: ids.append(factory.request("cpu", MACHINES)["requestId"]), runs=1)
        time.sleep(30)
        report("getRequestStatus, while their agents fill both cores", lambda: factory.status(ids[0]))
        while Client().requests("lab", ids[0])[0].state == "running":
            time.sleep(5)
        time.sleep(10)
        machines = factory.status(ids[0])["machines"]
        if [machine["result"] for machine in machines] != ["succeed"] * MACHINES:
            raise SystemExit("Not every machine came up.")
        report("getRequestStatus, all ready", lambda: factory.status(ids[0]))
        report("getReturnRequests", lambda: factory.wanted_back(machines))
        report("requestReturnMachines", lambda: ids.append(factory.return_machines(machines)["requestId"]), runs=1)
        report("getRequestStatus, while they go", lambda: factory.status(ids[1]))


def main() -> None:
    print(f"Provider scripts, {MACHINES:,} machines (target: 1 s)", flush=True)
    for part in (before_agents_call, up_and_down):
        # A client's settings are read once in a process.
        with ProcessPoolExecutor(1) as process:
            process.submit(part).result()


if __name__ == "__main__":
    main()
