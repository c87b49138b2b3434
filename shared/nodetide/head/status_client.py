"""The two calls that `status` and completion need, apart from the rest, whose models take a while to import."""

from collections.abc import Callable
from concurrent.futures import wait
from functools import partial

from nodetide.head.api import Answer, Api
from nodetide.model.api.status import ClusterSummary, Status
from nodetide.model.errors import OperationFailed
from nodetide.model.names import checked_name
from nodetide.model.patience import in_background


class StatusClient(Api):
    def clusters(self) -> list[ClusterSummary]:
        return self.listed(list[ClusterSummary], "/clusters")

    def status(self, name: str, afresh: bool) -> Status:
        return self.call(Status, "GET", f"/clusters/{checked_name(name)}/status", params={"afresh": afresh})


class ImpatientClient(StatusClient):
    """Whoever asks how things stand is told soon, even if that is only what does not answer."""

    # After the first, the app is asked about its own health. After the second, we give up.
    _SLOW, _TOO_SLOW = 6, 12

    def clusters(self) -> list[ClusterSummary]:
        return self._in_time(super().clusters)

    def status(self, name: str, afresh: bool) -> Status:
        return self._in_time(partial(super().status, name, afresh))

    def _in_time(self, call: Callable[[], Answer]) -> Answer:
        answer = in_background(call)
        if wait([answer], self._SLOW).done:
            return answer.result()
        health = in_background(partial(Api("none").call, object, "GET", "/health"))
        if wait([answer], self._TOO_SLOW - self._SLOW).done:
            return answer.result()
        if not health.done():
            raise OperationFailed(f"The function app at {self.url} does not answer. Check the network and the app.")
        # The app's own word, if a part of it is away.
        health.result()
        raise OperationFailed(
            f"No answer within {self._TOO_SLOW} s, though the function app and its tables are up. "
            "Your sign-in may hang, or the app may be overloaded. Try again."
        )
