"""Which key a head node signs with."""

import pytest

from nodetide.head import head_api
from nodetide.head.api import NoAnswer
from nodetide.model.api.head_views import HeadIdentity

ON_DISK, PRESENT = (HeadIdentity(scheduler="none", key=letter * 64) for letter in "ab")


@pytest.mark.parametrize(("seconds_to_answer", "expected"), [(10, PRESENT), (3600, ON_DISK)])
def test_the_key_on_disk_is_used_while_the_app_is_away_but_not_while_it_starts(
    monkeypatch, seconds_to_answer, expected
):
    class SlowApi:
        def __init__(self, patience):
            self._patience = patience

        def call(self, *_):
            if self._patience < seconds_to_answer:
                raise NoAnswer("No answer.")
            return PRESENT

    monkeypatch.setattr(head_api, "Api", SlowApi)
    head_api.keep_identity("lab", ON_DISK)
    assert head_api.HeadApi("lab").identity() == expected
