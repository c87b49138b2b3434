import json
import os
import subprocess

import pytest

from tests.sim.trial.planted_bugs import BUGS, hunt
from tests.support.stack import NODETIDE


def simulate(*options, **environment):
    command = [NODETIDE, "local", "simulate", "--json", *options]
    return json.loads(subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=900).stdout)


def test_the_promises_hold_for_100_seeds():
    result = simulate("--seeds", "100")
    assert (result["seeds"], result["failures"]) == (100, {})


@pytest.mark.parametrize("seed", ["4", "5", "6", "7"])
def test_a_seed_replays_exactly_in_another_process(seed):
    first, second = (simulate("--seed", seed, PYTHONHASHSEED=hashing)["story"] for hashing in "12")
    assert first == second
    assert any("fault: " in line for line in first)


def test_each_planted_bug_is_caught():
    results = hunt(lambda bug: [BUGS[bug], *range(300)])
    caught = {name: result and result.failure[:7] for name, result in results.items()}
    assert caught == {bug.__name__: "Promise" for bug in BUGS}
