"""Free ports on loopback."""

import random
import socket

# Below the range that outgoing connections draw from, so that none takes a port before its server starts.
_PORTS = range(15_000, 32_000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_ports(count: int) -> list[int]:
    # Not the shared generator: a test that seeds it would make two stacks choose alike.
    candidates = filter(_reserve, random.SystemRandom().sample(_PORTS, 500))
    return [next(candidates) for _ in range(count)]


def _reserve(port: int) -> bool:
    """
    Leaves the port in TIME_WAIT. For a minute, a server can then bind it, since each sets SO_REUSEADDR,
    but another stack that looks for ports cannot.
    """
    with socket.socket() as server, socket.socket() as client:
        try:
            server.bind(("127.0.0.1", port))
        except OSError:
            return False
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.listen()
        client.connect(("127.0.0.1", port))
        server.accept()[0].close()
    return True
