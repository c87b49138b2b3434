import pytest

from nodetide.model.config.cluster import Pool
from nodetide.model.validation import Invalid, closest
from tests.support import clusters


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(("size", "sizes"), ("imgae", "image"), ("mxa", "max"), ("Idle-Timeout", "idle_timeout"), ("zone", "zones")),
        *(("features", None), ("count", None), ("partition", None), ("weight", None), ("gres", None)),
    ],
)
def test_only_a_close_key_is_suggested(typed, meant):
    assert closest(typed, Pool.model_fields) == meant


def test_a_key_that_is_like_none_gets_the_list_of_keys():
    with pytest.raises(Invalid, match=r"features: unknown key\. The keys here are accelerated_networking, .* zones\."):
        clusters.spec(features=["avx512"])
