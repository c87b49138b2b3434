from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from nodetide.head import stamps
from nodetide.head.outbox import Outbox


@pytest.fixture
def set_clock(monkeypatch):
    def set_clock(**ahead):
        class Clock:
            now = staticmethod(lambda zone: datetime.now(zone) + timedelta(**ahead))

        monkeypatch.setattr(stamps, "datetime", Clock)

    return set_clock


def test_times_and_the_outbox_keep_their_order_when_the_clock_is_set_back(set_clock):
    set_clock(minutes=4)
    first, entry = Outbox("lab").stamp(), Outbox("lab").keep("first")
    set_clock()
    assert (Outbox("lab").stamp() > first, Outbox("lab").keep("second") > entry) == (True, True)


def test_a_time_that_the_function_app_would_refuse_is_not_kept_to(set_clock):
    set_clock(days=365)
    Outbox("lab").stamp()
    set_clock()
    assert Outbox("lab").stamp() <= datetime.now(UTC)


def test_hooks_that_run_at_once_get_different_times(set_clock):
    set_clock(minutes=4)
    Outbox("lab").stamp()
    set_clock()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: Outbox("lab").stamp(), range(200)))) == 200


@pytest.mark.parametrize("content", [b"", b"\xff" * 20, b"rubbish"])
def test_a_damaged_file_gives_the_clocks_time(content):
    outbox, before = Outbox("lab"), datetime.now(UTC)
    (outbox.folder / "last-stamp").write_bytes(content)
    assert before <= outbox.stamp() <= datetime.now(UTC)
