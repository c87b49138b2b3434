"""Runs functions in this process against a stack whose own workers stand still, and counts their calls to Azurite."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import requests
from busy_stack import BusyStack

from nodetide.adapters import wiring
from nodetide.control.context import Context
from nodetide.control.triggers import timers
from nodetide.control.triggers.events import handle_event
from nodetide.control.triggers.work import handle_work
from nodetide.model.names import SCALE_UP_QUEUE, WORK_QUEUE

_LONGEST_DELAY = 52


@contextmanager
def _counting(busy: BusyStack) -> Iterator[tuple[Context, Counter[str]]]:
    settings, counts, send = busy.stack.settings(), Counter[str](), requests.Session.request
    os.environ.update(settings.values | {"NODETIDE_LOG_LEVEL": "error"})

    def counted(session: requests.Session, method: str, url: str, **options: Any) -> requests.Response:
        address = urlsplit(url)
        if address.port == settings.ports["table"]:
            counts["table reads" if method == "GET" else "table writes"] += 1
        counts["messages"] += address.port == settings.ports["queue"] and method == "POST"
        return send(session, method, url, **options)

    for worker in busy.workers:
        worker.suspend()
    try:
        context = wiring.context()
        _work(context, _LONGEST_DELAY)
        with patch.object(requests.Session, "request", counted):
            yield context, counts
    finally:
        for worker in busy.workers:
            worker.resume()


def _work(context: Context, seconds: float) -> None:
    end = time.monotonic() + seconds
    while (deliveries := context.queues.receive(WORK_QUEUE, 1)) or time.monotonic() < end:
        for delivery in deliveries:
            delivery.complete()
            handle_work(context, delivery.body)
        time.sleep(0.2)


def count_calls(busy: BusyStack, node: str) -> tuple[dict[str, int], dict[str, int]]:
    """Of a quiet minute. Then of one more node: its event, and the next two reconciles."""
    busy.link("lab").identity()
    with _counting(busy) as (context, counts):
        timers.reconcile_clusters(context)
        timers.reap_requests(context)
        _work(context, _LONGEST_DELAY)
        quiet = dict(counts)
        busy.post("lab", "scale-up", nodes=node)
        counts.clear()
        (delivery,) = context.queues.receive(SCALE_UP_QUEUE, 1)
        delivery.complete()
        handle_event(context, SCALE_UP_QUEUE, delivery.body)
        for _ in range(2):
            while not (deliveries := context.queues.receive(WORK_QUEUE, 1)):
                time.sleep(0.1)
            deliveries[0].complete()
            handle_work(context, deliveries[0].body)
        return quiet, dict(counts)
