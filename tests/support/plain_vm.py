"""The agent as a VM gets it, under a scratch root. One loopback server is its control plane and its metadata."""

import json
import os
import random
import subprocess
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nodetide.local.stand_in.guest_files import write_files
from nodetide.model.records.cluster import SizeFacts
from nodetide.node.cloud_init import HEADER, custom_data
from nodetide.node.planning import Launch
from tests.support import clusters
from tests.support.stack import eventually

TOKEN = "the-enrolment-token"
PROCEED, WAIT, STOP = ((200, {"next": verdict}) for verdict in ("proceed", "wait", "stop"))


class PlainVm:
    def __init__(self, root, python, node="lab-cpu-1"):
        self.root, self.python, self.node, self.process = root, python, node, None
        self.address = f"127.200.{random.SystemRandom().randrange(256)}.{random.SystemRandom().randrange(1, 255)}"
        self.entry = {"names": [node], "address": self.address, "host_key": None, "since": 1}
        self.bootstrap_config = {
            "seconds_left": 600,
            "files": [],
            "card": json.dumps(self.entry),
            "key": node,
            "public_key": None,
            "signature": None,
            "peers": [],
        }
        self.events, self.calls = [], []
        # By route: what is answered before the usual answer.
        self.answers = defaultdict(list)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.write("/proc/sys/kernel/hostname", node)
        self.write("/proc/meminfo", "MemTotal: 16000000 kB")
        self.program("systemctl", 'test "$1" != restart || touch started')
        self.program("getent", 'test "$1" = ahostsv4 && cat etc/hosts || exec /usr/bin/getent "$@"')

    def write(self, path, content, mode="0644"):
        write_files(self.root, [{"path": path, "content": content, "permissions": mode}])

    def program(self, name, script):
        self.write(f"/bin/{name}", f"#!/bin/sh\n{script}\n", "0755")

    def create(self, gpus=0, url=None, **settings):
        size = SizeFacts(name="any", vcpus=4, threads_per_core=2, memory_gib=16, gpus=gpus)
        launch = Launch(self.node, "vm-1", url or self.url, TOKEN, self.url, is_spot=True, size=size)
        document = custom_data(clusters.spec(scheduler="slurm", **settings), "cpu", launch)
        write_files(self.root, json.loads(document.removeprefix(HEADER))["write_files"])
        return self

    def start(self):
        self.stop()
        self.calls.clear()
        command = [self.python, "-I", "-S", self.root / "var/lib/nodetide/agent.pyz", self.root]
        with (self.root / "console").open("ab") as console:
            self.process = subprocess.Popen(command, env={"PATH": f"{self.root}/bin:{os.defpath}"}, stderr=console)
        return self

    def boot(self):
        """Returns the last report, once the agent has ended or is keeping watch."""
        self.start()
        eventually(lambda: self.process.poll() is not None or (self.root / "run/nodetide/up").exists(), pause=0.01)
        return next(reversed(self.sent("report")), None)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.stop()
        self._server.shutdown()
        self._server.server_close()

    def sent(self, route):
        return [call["body"] for call in self.calls if call["route"] == route and call["body"] is not None]

    def statuses(self):
        return [report["status"] for report in self.sent("report")]

    def started(self):
        return (self.root / "started").exists()

    def _answer(self, route):
        usual = {
            "network": {"interface": [{"ipv4": {"ipAddress": [{"privateIpAddress": self.address}]}}]},
            "scheduledevents": {"Events": self.events},
            "briefing": self.bootstrap_config,
        }
        return self.answers[route].pop(0) if self.answers[route] else (200, usual.get(route, PROCEED[1]))

    def _handler(vm):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                route = self.path.partition("?")[0].rpartition("/")[2]
                call = {"route": route, "body": body, "bearer": self.headers["Authorization"], "path": self.path}
                status, answer = vm._answer(route)
                vm.calls.append(call | {"started": vm.started()})
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_GET

            def log_message(self, *_):
                """The calls are kept instead."""

        return Handler
