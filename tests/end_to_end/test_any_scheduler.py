import os
import re
import subprocess

from tests.support.clusters import PROJECT
from tests.support.stack import NODETIDE


def test_the_example_in_the_docs_runs_as_it_stands(stack):
    (example,) = re.findall(r"(?s)```sh\n(.*?)```", (PROJECT / "docs/guides/any-scheduler.md").read_text())
    environment = stack.environment | {"PATH": os.pathsep.join([os.path.dirname(NODETIDE), os.defpath])}
    subprocess.run(["sh", "-ec", example], cwd=PROJECT, env=environment, check=True, timeout=180)
    calls = [call["method"] for call in stack.json("local", "calls") if call["method"] != "GET"]
    assert (calls, stack.vms("lab"), stack.json("requests", "lab")[0]["state"]) == (["PUT", "DELETE"], [], "complete")
