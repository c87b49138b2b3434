"""`python worker.py APP_FOLDER PORT`: the runner of that app, on a port that it shares with other workers."""

import runpy
import socket
import sys
from typing import Any


class SharedSocket(socket.socket):
    def bind(self, address: Any) -> None:
        self.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        super().bind(address)


if __name__ == "__main__":
    socket.socket = SharedSocket  # type: ignore[misc]
    sys.path.insert(0, f"{sys.argv[1]}/shared")
    runpy.run_module("nodetide.local.runner", run_name="__main__")
