"""What the demo's flows share: running commands, watching nodes, and timing steps."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nodetide.head.client import Client
from nodetide.local.stack import Stack
from nodetide.model.api.views import NodeView
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import fold
from nodetide.model.records.nodes import MachineState

CLUSTER = "lab"
NODETIDE = [sys.executable, "-P", "-m", "nodetide"]

_STEP_SECONDS = 75
_COLOURS = {"ready": "green", "deleting": "red", "gone": "dim"}


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes: list[NodeView] = []
        # Further things to show as they change, such as the scheduler's view.
        self.watchers: list[Callable[[], None]] = []
        self._results, self._progress = Console(highlight=False), Console(stderr=True, highlight=False)
        self._began = self._step_began = time.monotonic()
        self._steps: list[tuple[str, float]] = []
        self._shown: dict[str, dict[str, str]] = {}
        self._announced: set[tuple[str, str]] = set()

    def say(self, text: str, style: str = "") -> None:
        stamp = Text(f"{time.monotonic() - self._began:6.1f}s  ", style="dim")
        self._progress.print(Text.assemble(stamp, (text, style)), soft_wrap=True)

    def result(self, text: str) -> None:
        self._results.print(Text(text), soft_wrap=True)

    def nodetide(self, *arguments: str) -> str:
        self.say(f"$ nodetide {' '.join(arguments)}", "bold")
        done = subprocess.run([*NODETIDE, *arguments], capture_output=True, text=True, cwd=self.folder)
        if done.returncode:
            raise OperationFailed(done.stderr.strip())
        return done.stdout

    def start_cluster(self, scheduler: str, *stack_options: str) -> None:
        """A scheduler that needs other keys has a file of its own."""
        own = Path(__file__).with_name(f"{scheduler}.yaml")
        text = (own if own.exists() else own.with_name("cluster.yaml")).read_text()
        (self.folder / "lab.yaml").write_text(text.replace("scheduler: slurm", f"scheduler: {scheduler}"))
        self.nodetide("local", "up", *stack_options)
        self.nodetide("cluster", "apply", "lab.yaml")

    def done(self, step: str) -> None:
        now = time.monotonic()
        self._steps.append((step, now - self._step_began))
        self._step_began = now

    def until(self, step: str, has_happened: Callable[[], bool]) -> None:
        while True:
            self._watch_nodes()
            for watch in self.watchers:
                watch()
            if has_happened():
                return self.done(step)
            if time.monotonic() > self._step_began + _STEP_SECONDS:
                raise OperationFailed(f"This did not happen within {_STEP_SECONDS} s: {step}.")
            time.sleep(0.2)

    def show_changes(self, source: str, states: dict[str, str]) -> None:
        before, self._shown[source] = self._shown.get(source, {}), states
        changed = {name: state for name, state in states.items() if before.get(name) != state}
        for state in dict.fromkeys(changed.values()):
            self._show(source, fold(name for name in changed if changed[name] == state), state)

    def calls(self, method: str) -> int:
        calls = Stack().cloud().calls()
        return len({call.path for call in calls if call.method == method and call.status < 300})

    def vms_left(self) -> int:
        return len(Stack().cloud().vms())

    def ready_nodes(self) -> set[str]:
        return {node.name for node in self.nodes if node.state == "ready"}

    def see_out(self, expected_vms: int, evicted: int = 0) -> None:
        self.until("The VMs are deleted", lambda: not self.nodes and not self.vms_left())
        created, deleted, left = self.calls("PUT"), self.calls("DELETE"), self.vms_left()
        table = Table("Step", "Seconds", box=None, padding=(0, 2, 0, 0))
        table.columns[1].justify = "right"
        for step, seconds in [*self._steps, ("In all", time.monotonic() - self._began)]:
            table.add_row(step, f"{seconds:.1f}")
        self._results.print("", table, "")
        self.result(f"VMs created: {created}. Deleted: {deleted}. Left: {left}.")
        if (created, deleted, left) != (expected_vms, expected_vms - evicted, 0):
            raise OperationFailed(f"Exactly {expected_vms} VMs should have come and gone.")
        self.result("No VM is left.")

    def _watch_nodes(self) -> None:
        before, self.nodes = self.nodes, Client().nodes(CLUSTER)
        # From the timelines, so that a state is shown even if it came and went between two looks.
        reached = {(node.name, str(state)) for node in self.nodes for state in node.timeline}
        reached |= {(name, "gone") for name in {node.name for node in before} - {node.name for node in self.nodes}}
        for state in MachineState:
            if names := [name for name, entered in reached - self._announced if entered == state]:
                self._show("nodetide", fold(names), state)
        self._announced |= reached
        for node in self.nodes:
            if node.reason and node.reason.kind != "evicted":
                raise OperationFailed(f"{node.name} failed: {node.reason.message}")

    def _show(self, source: str, names: str, state: str) -> None:
        self.say(f"{source:<9}{names:<16}{state}", _COLOURS.get(state, ""))
