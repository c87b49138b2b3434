"""`python -m nodetide.local.runner APP_FOLDER PORT`, with the app's settings in the environment."""

import importlib
import logging
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import azure.functions as func
import uvicorn
from azure.functions.timer import TimerRequest
from cronsim import CronSim
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nodetide.local.app_settings import TRIGGERS_UNSYNCED, WAKE_DELAY
from nodetide.local.runner.host_config import HostConfig, read_host_config
from nodetide.local.runner.queue_triggers import QueueTrigger

log = logging.getLogger("nodetide.runner")

_METHODS = [method.value for method in func.HttpMethod]

Function = Callable[..., Any]


def keep_time(function: Function, binding: dict[str, Any], stopping: threading.Event) -> None:
    def seconds_to_next() -> float:
        return next(CronSim(binding["schedule"], datetime.now(UTC))).timestamp() - time.time()

    while not stopping.wait(seconds_to_next()):
        try:
            function(**{binding["name"]: TimerRequest()})
        except Exception:
            log.exception("The timer %s failed", function.__name__)


def http_route(function: Function, binding: dict[str, Any], config: HostConfig) -> Route:
    async def endpoint(request: Request) -> Response:
        call = func.HttpRequest(
            request.method,
            str(request.url),
            headers=dict(request.headers),
            params=dict(request.query_params),
            route_params=request.path_params,
            body=await request.body(),
        )
        answer: func.HttpResponse = await function(**{binding["name"]: call})
        return Response(answer.get_body(), answer.status_code, dict(answer.headers), answer.mimetype)

    # The host writes a catch-all as {*name}.
    route = binding["route"].replace("{*", "{").replace("}", ":path}") if "{*" in binding["route"] else binding["route"]
    return Route("/" + f"{config.http.route_prefix}/{route}".strip("/"), endpoint, methods=_METHODS)


def build_host(app_folder: Path) -> Starlette:
    config = read_host_config(app_folder)
    sys.path.insert(0, str(app_folder))
    module = importlib.import_module("function_app")
    (app,) = (value for value in vars(module).values() if isinstance(value, func.FunctionRegister))
    listeners: list[Callable[[threading.Event], None]] = []
    routes = []
    for declared in app.get_functions():
        if os.environ.get(f"AzureWebJobs.{declared.get_function_name()}.Disabled") == "true":
            continue
        function, trigger = declared.get_user_function(), declared.get_trigger()
        binding = trigger.get_dict_repr() if trigger else {}
        match binding["type"]:
            case "queueTrigger" | "serviceBusTrigger":
                listeners.append(QueueTrigger(function, binding, config, float(os.environ.get(WAKE_DELAY, 0))).listen)
            case "timerTrigger":
                listeners.append(partial(keep_time, function, binding))
            case "httpTrigger":
                routes.append(http_route(function, binding, config))
            case other:
                raise NotImplementedError(f"The runner has no {other}.")

    if os.environ.get(TRIGGERS_UNSYNCED):
        listeners.clear()

    @asynccontextmanager
    async def listening(_: Starlette) -> AsyncIterator[None]:
        stopping = threading.Event()
        threads = [threading.Thread(target=listen, args=[stopping], daemon=True) for listen in listeners]
        for thread in threads:
            thread.start()
        yield
        stopping.set()
        for thread in threads:
            thread.join()

    return Starlette(routes=routes, lifespan=listening)


if __name__ == "__main__":
    # As Microsoft's worker does with PYTHON_ENABLE_DEBUG_LOGGING.
    logging.basicConfig(level=logging.DEBUG if os.environ.get("PYTHON_ENABLE_DEBUG_LOGGING") else logging.WARNING)
    uvicorn.run(build_host(Path(sys.argv[1])), host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
