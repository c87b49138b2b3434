"""The way to Azure, or to a stand-in for it, with the admin's own credential."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from azure.core.exceptions import ResourceNotFoundError
from azure.core.pipeline import PipelineRequest
from azure.core.pipeline.policies import SansIOHTTPPolicy

from nodetide.adapters.arm_errors import classified
from nodetide.adapters.hosts import Hosts
from nodetide.control.ports import CloudError
from nodetide.core.azure.errors import for_an_admin

Client = TypeVar("Client")
Found = TypeVar("Found")

_PATIENCE: dict[str, Any] = {"retry_total": 3, "connection_timeout": 10, "read_timeout": 120}
_WAYS_OF_SAYING_NO_SUBSCRIPTION = ("SubscriptionNotFound", "InvalidSubscriptionId")


class _Bearer(SansIOHTTPPolicy[Any, Any]):
    """The SDK's own policy insists on TLS, which a stand-in on loopback lacks."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    def on_request(self, request: PipelineRequest[Any]) -> None:
        request.http_request.headers["Authorization"] = f"Bearer {self._hosts.token()}"


class Azure:
    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self._clients: dict[tuple[object, str], Any] = {}

    def client(self, kind: Callable[..., Client], subscription: str) -> Client:
        if (kind, subscription) not in self._clients:
            way = {"authentication_policy": _Bearer(self.hosts), "use_env_settings": not self.hosts.is_stand_in}
            # The policy takes the credential's place.
            client: Any = kind(object(), subscription, base_url=self.hosts.management_url, **way, **_PATIENCE)
            self._clients[kind, subscription] = client
        found: Client = self._clients[kind, subscription]
        return found


@contextmanager
def as_admin() -> Iterator[None]:
    try:
        with classified():
            yield
    except CloudError as error:
        raise CloudError(for_an_admin(error.reason), definite=error.definite) from None


def if_there(read: Callable[[], Found]) -> Found | None:
    with as_admin():
        try:
            return read()
        except ResourceNotFoundError as error:
            if error.error and error.error.code in _WAYS_OF_SAYING_NO_SUBSCRIPTION:
                raise
            return None
