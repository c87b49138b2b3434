"""How long `--help`, `status` and the page's first paint take with 5,000 nodes, beside listing those nodes."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench_stack import running_stack

from nodetide.adapters.tables import TableStore
from nodetide.control.ports import in_transactions
from nodetide.head.client import Client
from nodetide.head.profile import read_profile
from nodetide.local.browser import chromium
from nodetide.local.stack import Stack
from nodetide.model.api.views import Up
from nodetide.model.records import rows
from nodetide.model.records.nodes import Node
from nodetide.sim.compute.vm import ModelVm

NODES, RUNS = 5000, 15
NODETIDE = Path(sys.executable).with_name("nodetide")


def fill(stack: Stack) -> None:
    """One node really starts, and the rest are copies of it. Azure's throttle would make 5,000 take minutes."""
    Client().up("lab", Up(id="first", pool="cpu", count=1))
    while Client().requests("lab", "first")[0].state == "running":
        time.sleep(1)
    stack.down()
    (vm,), names = stack.cloud().vms(), [f"lab-cpu-{number}" for number in range(2, NODES + 1)]
    text = vm.model_dump_json(by_alias=True, exclude_unset=True)
    for name in names:
        copy = ModelVm.model_validate_json(text.replace("lab-cpu-1", name))
        # Its agent would report again.
        copy.boots = False
        stack.cloud().save(copy)
    stack.up(runner=False)
    table = TableStore(read_profile().queues, "nodetide")
    (row,) = table.scan("lab", rows.NODES)
    nodes = [Node.model_validate_json(row.body.replace("lab-cpu-1", name)) for name in names]
    for index, node in enumerate(nodes):
        # Scattered, so that the host lists fold badly.
        node.busy = index * index % 7 < 3
    for batch in in_transactions([rows.Row(rows.node_key(node.name), node.model_dump_json()) for node in nodes]):
        table.commit("lab", batch)
    stack.up()
    while Client().clusters()[0].nodes < NODES:
        time.sleep(5)
    time.sleep(30)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*arguments: str) -> Callable[[], float]:
    return lambda: seconds(lambda: subprocess.run([NODETIDE, *arguments], capture_output=True, check=True))


def main() -> None:
    print(f"With {NODES:,} nodes (targets: 0.2 s for --help, 2 s for status and the first paint)")
    with running_stack(most_nodes=NODES) as stack, chromium() as browser:
        fill(stack)

        def first_paint() -> float:
            url = json.loads(subprocess.check_output([NODETIDE, "dashboard", "--json"], stderr=subprocess.DEVNULL))[
                "url"
            ]
            with browser.new_context() as context:
                page = context.new_page()
                page.goto(url, wait_until="commit")
                drawn = "document.querySelector('.pool canvas')?.height > 100 && performance.now()"
                while not (milliseconds := page.evaluate(drawn)):
                    time.sleep(0.02)
                return float(milliseconds) / 1000

        measures: dict[str, Callable[[], float]] = {
            "a bare Python's start": lambda: seconds(lambda: subprocess.run([sys.executable, "-c", ""])),
            "--help": command("--help"),
            "status": command("status"),
            "the page's first paint, with its map": first_paint,
            "the page's refresh": lambda: seconds(lambda: Client().status("lab", afresh=False)),
        }
        # In turns, so that each meets the minutely pass as often.
        times = [[measure() for measure in measures.values()] for _ in range(RUNS)]
        for label, own in zip(measures, zip(*times, strict=True), strict=True):
            print(f"  {label}: median {statistics.median(own):.3f} s, slowest of {RUNS} {max(own):.3f} s")
        print(f"  every node, through the API: {seconds(lambda: Client().nodes('lab')):.1f} s")


if __name__ == "__main__":
    main()
