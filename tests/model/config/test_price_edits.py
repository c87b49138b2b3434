import json

import pytest

from nodetide.model.config.price_edits import with_currency, with_prices

BOTH = {"price": 0.192, "spot_price": 0.00004}
ENTRY = "{name: A, price: 0.192, spot_price: 0.00004}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (" [A, B]  # best first", f" [{ENTRY}, B]  # best first"),
        (" 'A'", f" [{ENTRY}]"),
        (" A, B", f" [{ENTRY}, {{name: B}}]"),
        ("\n      - A  # größer\n      - B", f"\n      - {ENTRY}  # größer\n      - B"),
        (" [{name: A, slots: 4, price: 9}]", " [{name: A, spot_price: 0.00004, slots: 4, price: 0.192}]"),
        (" [{price: 9, name: A, spot_price: 1}]", " [{price: 0.192, name: A, spot_price: 0.00004}]"),
        (
            "\n    - name: A # note\n      slots: 4",
            "\n    - name: A # note\n      price: 0.192\n      spot_price: 0.00004\n      slots: 4",
        ),
        (
            "\n    - name: A\n      spot_price:\n      price: # soon",
            "\n    - name: A\n      spot_price: 0.00004\n      price: 0.192 # soon",
        ),
        (" [&first A]", f" [&first {ENTRY}]"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_the_size_changes(before, after, ending):
    def file(sizes):
        return f"# é\npools:\n  cpu:\n    sizes:{sizes}\n    max: 007\n".replace("\n", ending)

    assert with_prices(file(before), {("cpu", 0): BOTH}) == file(after)


def test_pools_that_share_their_sizes_get_one_edit():
    text = "pools:\n  cpu: &base\n    sizes: [A]\n  more:\n    <<: *base\n"
    assert with_prices(text, {("cpu", 0): BOTH, ("more", 0): BOTH}) == text.replace("[A]", f"[{ENTRY}]")


def test_a_json_file_stays_json():
    text = json.dumps({"pools": {"cpu": {"sizes": ["A", {"name": "B"}]}}}, indent=1)
    sizes = json.loads(with_prices(text, {("cpu", 0): BOTH, ("cpu", 1): BOTH}))["pools"]["cpu"]["sizes"]
    assert sizes == [{"name": name} | BOTH for name in "AB"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("name: lab  # ours\r\npools: {}\r\n", "name: lab  # ours\r\ncurrency: EUR\r\npools: {}\r\n"),
        ('{"name": "lab"}', '{"name": "lab", "currency": "EUR"}'),
        ("currency: eur\nname: lab\n", "currency: eur\nname: lab\n"),
    ],
)
def test_the_currency_follows_the_name_unless_the_file_has_one(before, after):
    assert with_currency(before, "EUR") == after
