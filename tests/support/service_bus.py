"""Runs the AMQP peer, on Debian's build of proton, so that set-up needs no compiler."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from nodetide.local.ports import free_ports, is_listening
from nodetide.local.provision.tools import Tools
from tests.support.stack import eventually


def connection_string(port):
    return f"Endpoint=sb://localhost:{port};SharedAccessKeyName=a;SharedAccessKey=b;UseDevelopmentEmulator=true"


@contextmanager
def amqp_peer(*queues, port=None):
    port = port or free_ports(1)[0]
    proton = Tools.in_environment().proton
    environment = proton.environment() | {"PYTHONPATH": str(proton.root / "usr/lib/python3/dist-packages")}
    command = [proton.root / "usr/bin/python3", Path(__file__).with_name("amqp_peer.py"), str(port), *queues]
    with subprocess.Popen(command, env=environment) as peer:
        try:
            eventually(lambda: is_listening(port) or peer.poll() is not None)
            assert peer.poll() is None, "the AMQP peer did not start: run `make test`"
            yield connection_string(port)
        finally:
            peer.kill()
