"""Real Grid Engine, with the service and the local stack, all inside the cell's own network."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from nodetide.local.private_cell import PrivateCell
from tests.support.stack import RunningStack, eventually, processes_of


class CellSite:
    def __init__(self, stack, cell):
        self.stack, self.cell, self.service = stack, cell, None

    def start_service(self):
        self.service = self.stack.start_service("lab", "--hosts-file", str(self.cell.hosts_file))

    def stop_service(self):
        self.service.terminate()
        assert self.service.wait(60) == 0

    def log(self):
        return (self.stack.folder / "lab-service.log").read_text()

    def submit(self, pool, *options, script="true"):
        command = [
            "qsub",
            "-terse",
            "-N",
            pool,
            "-cwd",
            "-j",
            "y",
            "-q",
            f"all.q@@lab-{pool}",
            *options,
            "-b",
            "y",
            script,
        ]
        return self.cell.run(*command).strip().partition(".")[0]

    def until_told(self, name):
        """A job's script that runs until `tell`, and notes each of its starts and its end."""
        return f"echo start >>{name}; while [ ! -e {name}.go ]; do sleep 0.2; done; echo end >>{name}"

    def tell(self, name):
        (self.cell.folder / f"{name}.go").touch()

    def notes(self, name):
        path = self.cell.folder / name
        return path.read_text().split() if path.exists() else []

    def hosts_of(self, job):
        """The master's first."""
        rows = (row.split() for row in self.cell.run("qstat", "-g", "t").splitlines()[2:])
        return [row[7].partition("@")[2] for row in rows if row[0] == job and row[4] in ("r", "Rr")]

    def exec_hosts(self, pool):
        return [host for host in self.cell.run("qconf", "-sel").split() if host.startswith(f"lab-{pool}-")]

    def queue_state(self, node):
        return "".join(self.cell.run("qstat", "-f", "-q", f"*@{node}").splitlines()[2].split()[5:])

    def vms(self, pool):
        return {vm["tags"]["nodetide-node"]: vm["name"] for vm in self.stack.vms("lab") if f"-{pool}-" in vm["name"]}

    def created(self, pool):
        calls = self.stack.cloud.calls()
        return len({call.path for call in calls if call.method == "PUT" and f"/lab-{pool}-" in call.path})


@contextmanager
def cell_site(pools):
    before = Path("/etc/hosts").read_bytes(), os.uname().nodename
    with tempfile.TemporaryDirectory() as name:
        cell = PrivateCell(Path(name) / "cell")
        try:
            cell.start()
            with RunningStack(Path(name), environment=cell.environment(), cell=cell) as stack:
                stack.apply("lab", scheduler="gridengine", pools=pools, general={"daemon": "gridengine-exec"})
                site = CellSite(stack, cell)
                site.start_service()
                try:
                    eventually(
                        lambda: "lab-standby" in cell.run("qconf", "-shgrp", f"@lab-{[*pools][-1]}", check=False)
                    )
                    yield site
                finally:
                    site.stop_service()
                assert "Traceback" not in site.log(), site.log()
        finally:
            cell.stop()
        eventually(lambda: processes_of(name) == [])
    assert (Path("/etc/hosts").read_bytes(), os.uname().nodename) == before
