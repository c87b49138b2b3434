import pytest

from tests.support.api import Api
from tests.support.world import World


@pytest.fixture
def api(issuer):
    return Api(World(idle_timeout="1d").start("lab-cpu-[1-2]"), issuer)
