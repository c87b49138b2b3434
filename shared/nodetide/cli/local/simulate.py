"""`local simulate`."""

import gc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Annotated

import typer

from nodetide.cli.output import AsJson, counted, print_json, say
from nodetide.sim.trial.run import Result, run_seed


def simulate(
    seeds: Annotated[int, typer.Option(min=1, help="Run this many seeds.")] = 100,
    first: Annotated[int, typer.Option(min=0, help="Begin with this seed.")] = 0,
    seed: Annotated[int | None, typer.Option(min=0, help="Run one seed, and tell its story.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the control code through crashes and a hostile cloud, on a virtual clock."""
    if seed is None:
        with ProcessPoolExecutor(initializer=gc.freeze) as pool:
            results = list(pool.map(_without_story, range(first, first + seeds), chunksize=5))
    else:
        results = [run_seed(seed)]
    failed = [result for result in results if result.failure]
    if as_json:
        print_json({"seeds": len(results), "failures": {r.seed: r.failure for r in failed}, "story": results[0].story})
    else:
        for line in [*results[0].story, *(f"Seed {result.seed}: {result.failure}" for result in failed)]:
            say(line)
        hint = f" For the story: nodetide local simulate --seed {failed[0].seed}" if failed and seed is None else ""
        say(f"{counted(len(results), 'seed')}, {len(failed)} failed.{hint}")
    if failed:
        raise typer.Exit(1)


def _without_story(seed: int) -> Result:
    return replace(run_seed(seed), story=[])
