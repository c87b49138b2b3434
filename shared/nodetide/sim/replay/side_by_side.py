"""Runs the replays of several timeouts in processes of their own, as many at once as there are cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from nodetide.sim.replay.runs import Replay, Run, Setting

# Takes a function that hears how many jobs are done. Returns the runs, and the bounds.
Results = Callable[[Callable[[int], None]], tuple[list[Run], list[Run]]]

# In each process.
_work: Replay
_jobs_done: Any


@contextmanager
def started(work: Replay, settings: Sequence[Setting]) -> Iterator[Results]:
    """The processes start here, before the caller has any thread that a fork would catch halfway."""
    jobs_done = multiprocessing.RawArray("q", len(settings))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ProcessPoolExecutor(min(cores, len(settings) + 1), initializer=_take_over, initargs=(work, jobs_done))

    def results(tell: Callable[[int], None]) -> tuple[list[Run], list[Run]]:
        while wait(runs, timeout=0.2).not_done:
            tell(sum(jobs_done))
        return [run.result() for run in runs], bounds.result()

    try:
        runs = [pool.submit(_run, place, setting) for place, setting in enumerate(settings)]
        bounds = pool.submit(_bounds)
        yield results
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for child in multiprocessing.active_children():
            child.terminate()


def _take_over(work: Replay, jobs_done: Any) -> None:
    global _work, _jobs_done
    _work, _jobs_done = work, jobs_done
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(place: int, setting: Setting) -> Run:
    return _work.run(setting, partial(_jobs_done.__setitem__, place))


def _bounds() -> list[Run]:
    return _work.bounds()
