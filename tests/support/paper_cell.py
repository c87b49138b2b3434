"""The real Grid Engine service, between the model of a cell and a World."""

import json

from nodetide.control.schedulers import lending
from nodetide.control.schedulers.overview import overview
from nodetide.head.gridengine.membership import Memory
from nodetide.head.gridengine.scheduler import GridEngine
from nodetide.head.state_file import StateFile
from nodetide.model.messages.events import event_bytes


class Service:
    """The real one, wired to a World and on its clock."""

    def __init__(self, world, cell, folder):
        self.world, self.cell, self._path = world, cell, folder / "memory"
        self.restart()

    def restart(self):
        self._engine = GridEngine(
            "lab", self, StateFile(self._path, Memory), self.cell, lambda: None, self.world.runtime.now
        )

    def run(self, seconds, step=1):
        for _ in range(0, seconds, step):
            self._engine.tend(self.world.runtime.now().timestamp())
            self.world.wait(step, step)

    def send(self, event):
        self.world.post(event.type.partition(".")[2], **json.loads(event_bytes(event))["data"])

    def overview(self, machines):
        return overview(self.world.records(), machines)

    def ask(self, event):
        document = json.loads(event_bytes(event)) | {"time": self.world.runtime.now()}
        return lending.ask(self.world.context, "lab", document, dry_run=False)

    def borrow(self, vms):
        lending.borrow(self.world.context, "lab", vms)

    def recalls(self, held):
        return lending.recalls(self.world.records(), held)
