"""Starts the stack's runner and stand-in by a fork too, since their imports take longer than many a test.

Where the start itself is under test, the stack's environment has TEST_COLD_PARTS, and they start as a user's do.
"""

import atexit
import gc
import os
import runpy
import sys
import traceback
from importlib import import_module

from nodetide.local.processes import Pid, start_detached

MODULES = [
    *("local.runner.queue_triggers", "local.stand_in.api", "control.api.app"),
    *("adapters.compute", "adapters.storage_queues", "adapters.tables", "adapters.telemetry", "adapters.wiring"),
]

for name in (*(f"nodetide.{each}" for each in MODULES), "cronsim", "uvicorn"):
    import_module(name)
# Or each fork's collector would walk, and so copy, all of that.
gc.freeze()


def start_warm(command, environment, log):
    if command[:3] != [sys.executable, "-P", "-m"] or "TEST_COLD_PARTS" in environment:
        return start_detached(command, environment, log)
    if pid := os.fork():
        return Pid.of(pid)
    try:
        os.setsid()
        os.chdir(log.parent)
        os.environ.clear()
        os.environ.update(environment)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 1)
        os.dup2(1, 2)
        # Among them are the stack's lock, and the pipe by which the test sees `local up` end.
        os.closerange(3, 1024)
        sys.argv = [*map(str, command[3:])]
        runpy.run_module(sys.argv[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        os._exit(0)
