"""A new process imports the app and handles its first event, beside one that only imports the SDKs for that event."""

import os
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime

from bench_stack import running_stack

from nodetide.deploy.shipped import SHIPPED
from nodetide.head.link import Link
from nodetide.model.messages import events, signing

RUNS, TARGET = 11, 1.3
BARE = "import azure.functions, azure.data.tables, azure.storage.queue, azure.mgmt.compute"
APP = """\
import sys, function_app
from azure.functions.queue import QueueMessage
function_app.scale_up(QueueMessage(body=sys.stdin.read(), dequeue_count=1))
"""


def seconds(code: str, variables: dict[str, str], given: str = "") -> float:
    """Up to its last line, since a worker does not exit."""
    began, command = time.time(), [sys.executable, "-c", f"{code}\nimport time; print(time.time())"]
    done = subprocess.run(command, input=given, env=variables, cwd=SHIPPED, text=True, capture_output=True, check=True)
    return float(done.stdout.split()[-1]) - began


def main() -> None:
    with running_stack() as stack:
        variables, key = os.environ | stack.settings().values, Link("lab").identity().key
        bare, app = [], []
        for number in range(1, RUNS + 1):
            document = {"type": "nodetide.scale-up", "data": {"nodes": f"lab-cpu-{number}"}}
            event = events.event_bytes(events.complete_event(document, "lab", datetime.now(UTC)))
            bare.append(seconds(BARE, variables))
            app.append(seconds(APP, variables, signing.sign(event, "event", "lab", key)))
            time.sleep(3)
        if len(stack.cloud().vms()) != RUNS:
            raise RuntimeError("An event was not handled.")
    ours, theirs = statistics.median(app), statistics.median(bare)
    print(f"Cold start, medians of {RUNS} (target: {TARGET} x the SDKs' import)")
    print(f"  {ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f} x")


if __name__ == "__main__":
    main()
