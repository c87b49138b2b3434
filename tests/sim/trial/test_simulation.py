import json
import os
import subprocess
import sys

import pytest

from nodetide.sim.trial.run import run_seed
from tests.sim.trial.planted_bugs import BUGS, hunt
from tests.support.depth import SEEDS
from tests.support.stack import NODETIDE


def simulate(*options, **environment):
    command = [NODETIDE, "local", "simulate", "--json", *options]
    return json.loads(subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=3600).stdout)


@pytest.mark.search
def test_the_promises_hold_for_every_seed():
    result = simulate("--seeds", str(SEEDS))
    assert (result["seeds"], result["failures"]) == (SEEDS, {})


def test_a_seed_of_each_kind_replays_exactly_in_another_process():
    code = """if True:
        import json
        from nodetide.sim.trial.run import run_seed
        print(json.dumps([run_seed(seed).story for seed in range(4, 9)]))
    """
    stories = json.loads(subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": "1"}))
    assert stories == [run_seed(seed).story for seed in range(4, 9)]
    assert stories[0] == simulate("--seed", "4", PYTHONHASHSEED="2")["story"]
    assert all(any("fault: " in line for line in story) for story in stories)


def test_each_planted_bug_is_caught(monkeypatch):
    # A bug that keeps a run from settling would be simulated for hours. Without it, the same seed must settle in time.
    monkeypatch.setattr("nodetide.sim.trial.run._LONGEST_RECOVERY", 1200)
    results = hunt()
    caught = {name: result and result.failure.startswith(("Promise", "The index")) for name, result in results.items()}
    assert caught == {bug.__name__: True for bug in BUGS}
    unsettled = {result.seed for result in results.values() if "after the last fault" in result.failure}
    assert [run_seed(seed).failure for seed in unsettled] == [None] * len(unsettled)
