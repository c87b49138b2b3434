"""What an earlier release stored must open whole. Never edit a file in formats/: add one for a new format."""

import json
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

from nodetide.core.health.drift import config_hashes_of
from nodetide.head.gridengine import membership
from nodetide.head.gridengine.over_budget import DeferredMemory
from nodetide.head.hostfactory.tickets import Ticket
from nodetide.head.jobs.meter import MeterMemory
from nodetide.head.slurm.memory import Memory
from nodetide.head.slurm.queue.waits import WaitsMemory
from nodetide.model import records
from nodetide.model.api.jobs import BudgetNews, JobQueue, JobUsage
from nodetide.model.errors import OperationFailed
from nodetide.model.keys import derive_key
from nodetide.model.messages import events, signing
from nodetide.model.messages.replies import Reply
from nodetide.model.messages.work import WorkMessage
from nodetide.model.records import rows
from nodetide.model.records.cluster import Cluster, Orphans

RENAMED = {"Census": "Summary", "NextPass": "NextReconcile", "Receipt": "IdempotencyRecord"}
RECORDS = {
    name: shape
    for found in pkgutil.iter_modules(records.__path__, f"{records.__name__}.")
    for name, shape in vars(import_module(found.name)).items()
}
RECORDS |= {"JobQueue": JobQueue}
# The samples name each record as its class was called then.
RECORDS |= {then: RECORDS[now] for then, now in RENAMED.items()}
SHAPES = {
    "reply": Reply,
    "work": WorkMessage,
    "slurm_memory": Memory,
    "gridengine_memory": membership.Memory,
    "ticket": Ticket,
    "meter_memory": MeterMemory,
    "job_report": JobUsage,
    "budget_news": BudgetNews,
    "slurm_start_times": WaitsMemory,
    "gridengine_start_times": DeferredMemory,
}
STORED = [json.loads(path.read_text()) for path in sorted(Path(__file__).with_name("formats").glob("*.json"))]


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


def test_the_current_format_has_its_sample():
    assert [stored["format"] for stored in STORED] == list(range(1, rows.FORMAT + 1))


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored["format"])
def test_stored_rows_and_messages_open_whole(stored):
    for row in stored["rows"]:
        opened = rows.Row(row["key"], json.dumps(row["body"]), stored["format"]).open(RECORDS[row["record"]])
        assert holds_all_of(opened.model_dump(mode="json"), row["body"])
    key = derive_key("s" * 32, "head", "lab", stored["uid"])
    for message, expected in stored["events"].items():
        event = events.parse_event(events.read_json(signing.verify(message.encode(), "event", key)), "lab")
        assert holds_all_of(event.model_dump(mode="json"), expected)
    for name in stored.keys() - {"format", "uid", "rows", "events"}:
        assert holds_all_of(SHAPES[name].model_validate(stored[name]).model_dump(mode="json"), stored[name])


def test_a_cluster_that_uses_no_newer_key_is_still_shown_as_the_first_release_can_read_it():
    for row in (row for row in STORED[0]["rows"] if row["record"] == "Cluster"):
        shown, stored = Cluster.model_validate(row["body"]).spec.model_dump(mode="json"), row["body"]["spec"]
        for now, then in ((shown, stored), (shown["pools"]["cpu"], stored["pools"]["cpu"])):
            assert now.keys() - then.keys() <= {"capacity_timeout"}


def test_the_configuration_hashes_of_stored_machines_still_match_so_that_an_upgrade_replaces_no_node():
    cluster, node = (next(r["body"] for r in STORED[1]["rows"] if r["record"] == n) for n in ("Cluster", "Node"))
    assert config_hashes_of(Cluster.model_validate(cluster).spec, "cpu") == node["machines"][0]["recipe"]


def test_an_older_row_passes_through_the_migrations(monkeypatch):
    monkeypatch.setitem(rows.MIGRATIONS, 1, lambda _, body: {"vms": body["names"]})
    assert rows.Row("orphans", '{"names": ["a"]}', format=1).open(Orphans).vms == ["a"]


def test_a_row_from_a_newer_release_is_refused_and_not_misread():
    with pytest.raises(OperationFailed, match="newer nodetide"):
        rows.Row("orphans", '{"vms": []}', format=rows.FORMAT + 1).open(Orphans)
