"""Schemathesis, seeded, against the API over a cluster in memory."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn

from nodetide.control.api.app import PREFIX
from nodetide.model.keys import head_token
from tests.support.depth import examples

SETTINGS = """
[parameters]
"path.cluster" = "lab"
"path.pool" = "cpu"
"body.pool" = "cpu"
[checks]
# A schema cannot say which pools, nodes or periods there are, so sound data may still be refused.
positive_data_acceptance.enabled = false
# A number sent as text, or a host list as a list, is taken on purpose.
negative_data_rejection.enabled = false
"""


@pytest.fixture
def url(api):
    server = uvicorn.Server(uvicorn.Config(api.app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]])
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}{PREFIX}"
        server.should_exit = True
        thread.join()


def test_every_answer_is_as_the_document_says(api, url, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        headers = {{Authorization = "Bearer {api.world.context.admin_token}"}}
        {SETTINGS}
        [[operations]]
        include-path-regex = "^/heads"
        headers = {{Authorization = "Bearer {head_token(api.world.key)}"}}
        # The cluster is to stay, with its key, for the routes that come later.
        [[operations]]
        include-operation-id = ["delete_cluster", "rotate_key"]
        parameters = {{"path.cluster" = "spare"}}
        """
    )
    api.world.apply(name="spare")
    further = os.environ.get("EXAMPLES")
    options = ["--max-examples", further] if further else ["--max-examples", str(examples(8)), "--seed", "1"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", "--url", url, *options]
    command += [
        "--phases",
        "coverage,fuzzing" if further else "fuzzing",
        "--no-shrink",
        "--suppress-health-check",
        "all",
    ]
    done = subprocess.run(command, cwd=tmp_path, env={"NO_COLOR": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {each["action"] for each in api.get("/audit") if each["status"] == 200} >= {"up", "pause", "reset"}
