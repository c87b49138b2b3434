"""One contract for Table storage and for the store in memory that the other tests rely on."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nodetide.adapters.tables import TableStore
from nodetide.control.ports import Conflict
from nodetide.model.records.rows import Row
from nodetide.sim.memory_store import MemoryStore


@pytest.fixture
def tables(storage):
    return TableStore(storage, f"t{uuid.uuid4().hex}")


@pytest.fixture(params=[pytest.param("tables", marks=pytest.mark.daemons), "memory"])
def store(request):
    return request.getfixturevalue("tables") if request.param == "tables" else MemoryStore()


def bodies(store):
    return {row.key: row.body for row in store.scan("lab", "")}


def test_a_row_comes_back_whole_even_when_no_property_could_hold_it(store):
    body = "\U0001f30a" * 50_000 + "'\"\\"
    etags = store.commit("lab", [Row("node|a", body, format=7)])
    assert store.read("lab", ["node|a", "b"]) == {"node|a": Row("node|a", body, 7, etags["node|a"])}
    store.commit("lab", [Row("node|a", "short", etag=etags["node|a"])])
    assert bodies(store) == {"node|a": "short"}


@pytest.mark.parametrize("company", [[], [Row("new", "1")]], ids=["alone", "in a transaction"])
@pytest.mark.parametrize("race", ["changed", "added", "removed", "changed before removal"])
def test_a_lost_race_writes_nothing(store, race, company):
    seen = Row("a", "mine", etag=store.commit("lab", [Row("a", "first")])["a"])
    if race == "removed":
        store.commit("lab", [], [seen])
    elif race != "added":
        store.commit("lab", [replace(seen, body="theirs")])
    before = bodies(store)
    put, remove = {"added": ([Row("a", "mine")], []), "changed before removal": ([], [seen])}.get(race, ([seen], []))
    with pytest.raises(Conflict):
        store.commit("lab", company + put, remove)
    assert bodies(store) == before


def test_rewriting_a_row_unchanged_still_fences_off_its_other_readers(store):
    seen = Row("ledger", "same", etag=store.commit("lab", [Row("ledger", "same")])["ledger"])
    store.commit("lab", [seen])
    with pytest.raises(Conflict):
        store.commit("lab", [seen])


def test_reads_follow_pages_and_keep_to_their_partition_and_prefix(store):
    keys = [f"node|{number:04}" for number in range(1100)]
    for start in range(0, len(keys), 100):
        store.commit("lab", [Row(key, "x") for key in keys[start : start + 100]])
    store.commit("lab", [Row("nodes", "x")])
    store.commit("o'ther", [Row("node|0000", "x")])
    assert [row.key for row in store.scan("lab", "node|")] == keys
    assert list(store.read("lab", [*keys[::250], "node|none"])) == keys[::250]
    assert [row.key for row in store.scan("o'ther", "")] == ["node|0000"]
    assert store.partitions_with("node|0000") == ["lab", "o'ther"]


def test_racing_writers_lose_no_update(tables):
    def add_one(mark):
        while True:
            ledger = tables.read("lab", ["ledger"])["ledger"]
            try:
                return tables.commit("lab", [Row(f"m{mark}", "x"), replace(ledger, body=str(int(ledger.body) + 1))])
            except Conflict:
                continue

    tables.commit("lab", [Row("ledger", "0")])
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(24)))
    assert (bodies(tables)["ledger"], len(bodies(tables))) == ("24", 25)
