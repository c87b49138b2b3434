import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.stack import RunningStack

# EXAMPLES=5000 searches further, from a fresh seed. SHRINK=1 looks for the smallest failing case.
settings.register_profile(
    "nodetide",
    max_examples=int(os.environ.get("EXAMPLES", 100)),
    derandomize="EXAMPLES" not in os.environ,
    database=None,
    # Shrinking a failed run of the whole system takes minutes.
    phases=[Phase.explicit, Phase.generate] + [Phase.shrink] * ("SHRINK" in os.environ),
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("brief", settings.get_profile("nodetide"), max_examples=5)
settings.load_profile("nodetide")

LONGEST = {
    "test_package",
    "test_other_python",
    "test_gridengine",
    "test_node_setup",
    "test_slurm",
    "test_slurm_jobs",
    "test_slurm_limits",
    "test_slurm_releases",
    "test_demo",
    "test_simulation",
    "test_promises",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test reads the developer's profile or settings."""
    for name in list(os.environ):
        if name.upper().startswith(("NODETIDE_", "AZURE", "SLURM", "OTEL_", "APPLICATIONINSIGHTS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NODETIDE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with RunningStack(tmp_path_factory.mktemp("stack")) as running:
        yield running


def pytest_collection_modifyitems(items):
    """A long file that started last would run on alone."""
    items.sort(key=lambda item: (item.path.stem not in LONGEST, item.path.parent.name != "end_to_end"))
