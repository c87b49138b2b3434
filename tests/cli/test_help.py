import json
import subprocess
import sys

from nodetide.cli.help_pages import PAGES, rendered_pages
from tests.support.stack import NODETIDE


def test_the_stored_help_is_current_and_needs_no_heavy_import():
    with open(PAGES) as file:
        assert json.load(file) == rendered_pages(), "run `make generate`"
    command = [sys.executable, "-X", "importtime", NODETIDE, "cluster", "apply", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage: nodetide cluster apply" in done.stdout
    assert not [name for name in ("typer", "pydantic", "requests") if name in done.stderr]
