import gc
import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from nodetide.local.issuer import LocalIssuer
from tests.support.depth import examples
from tests.support.receiver import receiver
from tests.support.stack import RunningStack

# EXAMPLES=5000 searches further, from a fresh seed. SHRINK=1 looks for the smallest failing case.
settings.register_profile(
    "nodetide",
    max_examples=int(os.environ.get("EXAMPLES", examples(100))),
    derandomize="EXAMPLES" not in os.environ,
    database=None,
    # Shrinking a failed run of the whole system takes minutes.
    phases=[Phase.explicit, Phase.generate] + [Phase.shrink] * ("SHRINK" in os.environ),
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("nodetide")

# A file that started last would run on alone, so the longest go first.
LONGEST = [
    *("test_simulation", "test_other_python", "test_package", "test_gridengine", "test_demo", "test_node_setup"),
    *(
        "test_outages",
        "test_nodes",
        "test_university",
        "test_jobs",
        "test_killed",
        "test_head_install",
        "test_releases",
        "test_limits",
        "test_money",
        "test_promises",
    ),
    *("test_agent", "test_bulk", "test_races"),
]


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


@pytest.fixture(scope="session")
def issuer(tmp_path_factory):
    with receiver(lambda call: (200, local.keys() if call.path.endswith("/keys") else local.configuration())) as server:
        local = LocalIssuer(tmp_path_factory.mktemp("issuer"), server.url)
        yield local


def pytest_collection_modifyitems(items):
    def rank(path):
        return LONGEST.index(path.stem) if path.stem in LONGEST else len(LONGEST) + ("end_to_end" not in path.parts)

    items.sort(key=lambda item: rank(item.path))
    # The collector would otherwise walk all the imported modules again and again.
    gc.freeze()
    gc.set_threshold(20_000)
