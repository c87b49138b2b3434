"""Runs `nodetide` in a process forked from one that has done the imports, which are most of a command's time."""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path
from subprocess import CompletedProcess, TimeoutExpired
from unittest.mock import patch

from nodetide.__main__ import main
from nodetide.cli.app import module_of

PRELOADED = "why nodes up status dashboard cost logs orphans doctor cluster post head slurm hostfactory local"
WARM_PARTS = "tests.support.warm_parts"
STREAMS = {"stdin": "r", "stdout": "w", "stderr": "w"}


@cache
def context():
    multiprocessing.set_forkserver_preload([__name__, *map(module_of, PRELOADED.split()), WARM_PARTS])
    # The server outlives the test that first needs it, so it takes nothing of that test's.
    with patch.dict(os.environ, NODETIDE_HOME=os.devnull), chdir(Path(__file__).parents[2]):
        multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def become(command, environment, folder, cell):
    os.environ.clear()
    os.environ.update(environment)
    if cell:
        cell.enter()
    for number, (name, mode) in enumerate(STREAMS.items()):
        with (folder / name).open(mode) as stream:
            os.dup2(stream.fileno(), number)
    sys.argv, sys.stdin = command, os.fdopen(0)
    with patch("nodetide.local.stack.start_detached", sys.modules[WARM_PARTS].start_warm):
        main()


def run_forked(command, environment, stdin, timeout, cell=None):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "stdin").write_text(stdin)
        process = context().Process(target=become, args=([*map(str, command)], environment, folder, cell))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise TimeoutExpired(command, timeout)
        return CompletedProcess(command, process.exitcode, *((folder / s).read_text() for s in ("stdout", "stderr")))
