import re

from tests.support.clusters import PROJECT


def test_every_requirement_is_pinned_and_the_tests_run_on_the_same_versions():
    names = "requirements.txt", "requirements-head.txt", "requirements-dev.txt"
    pins, head_pins, dev_pins = ((PROJECT / name).read_text().splitlines() for name in names)
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; .*)?", line) for line in dev_pins)
    assert {*pins, *head_pins} < set(dev_pins)
