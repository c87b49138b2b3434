"""The real command against the real local stack. Each test has a cluster of its own."""

import json
from contextlib import suppress

import requests

from nodetide.adapters.endpoints import Endpoint
from nodetide.adapters.tables import TableStore
from nodetide.adapters.transports import open_queues
from nodetide.control.ports import Conflict
from tests.support.clusters import PROJECT
from tests.support.stack import eventually, write_cluster


def test_nodes_come_up_drain_and_go(stack):
    changes = stack.apply("a", priority="spot", zones=[3]).stdout.splitlines()
    assert {'+ pools.cpu.priority: "spot"', '+ pools.cpu.sizes: ["Standard_D4s_v5"]'} <= set(changes)
    assert "is unchanged" in stack.apply("a", priority="spot", zones=[3]).stdout
    assert stack.json("up", "a", "cpu", "--count", "2", "--wait")["ready"] == 2

    nodes, vms = stack.json("nodes", "a"), stack.vms("a")
    expected = {"name": "a-cpu-1", "pool": "cpu", "state": "ready", "size": "Standard_D4s_v5", "priority": "spot"}
    assert nodes[0].items() >= (expected | {"zone": "3", "reason": None}).items()
    assert [(node["vm"], node["address"]) for node in nodes] == [(vm["name"], vm["address"]) for vm in vms]

    stack.post("a", "node-health", busy="a-cpu-1")
    eventually(lambda: stack.json("nodes", "a")[0]["busy"])
    assert "a-cpu-1: draining" in stack.run("down", "a", "a-cpu-1").stdout
    stack.run("down", "a", "a-cpu-2", "--wait")
    assert [vm["name"] for vm in stack.vms("a")] == [nodes[0]["vm"]]

    assert "Jobs are running on a-cpu-1" in stack.run("cluster", "delete", "a", "--yes", expect=1).stderr
    assert "--yes" in stack.run("cluster", "delete", "a", "--force", expect=2).stderr
    stack.run("cluster", "delete", "a", "--yes", "--force")
    assert stack.vms("a") == []
    assert "a" not in [cluster["name"] for cluster in stack.json("cluster", "list")]


def test_up_exits_1_with_the_reason_when_it_falls_short(stack):
    stack.apply("b", limits={"max_cores": 4})
    assert "max_cores is 4" in stack.run("up", "b", "cpu", "--count", "2", "--all-or-nothing", expect=1).stderr
    stack.run("up", "b", "cpu", "--count", "2", "--wait", expect=1)
    outcomes = [(r["state"], r["asked"], r["ready"], r["reason"]["kind"]) for r in stack.json("requests", "b")]
    assert outcomes == [("failed", 2, 0, "limit"), ("partial", 2, 1, "limit")]
    assert "CoreLimitReached" in stack.run("requests", "b").stdout
    assert "1 node, 4 cores" in stack.run("cluster", "show", "b").stdout


def test_the_example_event_starts_the_example_cluster_once(stack):
    stack.run("cluster", "apply", str(PROJECT / "examples/by-hand.yaml"))
    event = stack.folder / "event.json"
    event.write_text(
        json.dumps(json.loads((PROJECT / "examples/scale-up.json").read_text()) | {"id": "a/b #1"}), "utf-16"
    )
    for _ in range(2):
        assert stack.run("post", "lab", str(event)).stdout == "a/b #1\n"
    eventually(lambda: [(r["id"], r["state"]) for r in stack.json("requests", "lab")] == [("a/b #1", "complete")])
    assert len(stack.vms("lab")) == 4


def test_the_minimum_comes_up_and_idle_nodes_go(stack):
    stack.apply("c", min=1, idle_timeout="2s")
    eventually(lambda: stack.states("c") == {"c-cpu-1": "ready"})
    stack.run("up", "c", "cpu", "--count", "2", "--wait")
    eventually(lambda: len(stack.vms("c")) == 1)


def test_bad_input_exits_2_and_names_its_cause(stack):
    stack.apply("d")
    unknown_size = write_cluster(stack.folder / "size.yaml", name="e", sizes=["Standard_F16_v2"])
    cases = [
        (["cluster", "apply", unknown_size], "", "size.yaml:13: pools.cpu.sizes[0]: Azure has no size"),
        (["validate", "absent.yaml"], "", "absent.yaml cannot be read"),
        (["nodes", "other"], "", "Unknown cluster 'other'"),
        (["nodes", "../clusters"], "", "not a cluster's name"),
        (["head", "run", "other"], "", "Unknown cluster 'other'"),
        (["up", "d", "gpu"], "", "no pool 'gpu'"),
        (["down", "d", "n[1-999999999]"], "", "100,000 hosts"),
        (["slurm", "conf", "d"], "", "scheduler: none"),
        (["post", "d", "-"], "{", "not JSON, at line 1"),
        (["post", "d", "-"], " " * 50_000, "too large"),
        (["post", "d", "-"], '{"type": "nodetide.node-health", "data": {"busy": "a", "busy": "b"}}', "given twice"),
        (["post", "other", "-"], (PROJECT / "examples/scale-up.json").read_text(), "Unknown cluster 'other'"),
    ]
    for arguments, stdin, cause in cases:
        assert cause in stack.run(*arguments, stdin=stdin, expect=2).stderr
    assert stack.json("requests", "d") == []


def test_rubbish_on_a_queue_is_listed_with_its_cause(stack):
    open_queues("storage", Endpoint(**stack.profile["queues"])).send("failure", "rubbish")
    (letter,) = eventually(lambda: stack.json("dead-letters"))
    assert (letter["queue"], letter["body"]) == ("failure", "rubbish")
    assert "not a signed event" in stack.run("dead-letters").stdout


def test_a_reason_from_outside_stays_text_in_the_terminal(stack):
    stack.apply("f")
    stack.run("up", "f", "cpu", "--wait")
    stack.post("f", "node-health", busy="f-cpu-1", unhealthy="f-cpu-1", reason="[red]\x1b[2Jboo")
    eventually(lambda: stack.states("f") == {"f-cpu-1": "draining"})
    assert r"[red]\x1b[2Jboo" in stack.run("nodes", "f").stdout


def test_the_api_is_closed_to_a_caller_without_a_credential(stack):
    with requests.Session() as session:
        session.trust_env = False
        assert session.get(stack.json("local", "env")["api_url"] + "/clusters").status_code == 401


def test_why_tells_the_story_of_a_fallback_and_orphans_are_adopted_or_deleted(stack):
    stack.apply("w", sizes=["Standard_E2s_v5", "Standard_E4s_v5"])
    stack.run("local", "fault", "no-capacity", "--size", "Standard_E2s_v5")
    request = stack.json("up", "w", "cpu", "--count", "2", "--wait")
    story = " ".join(stack.run("why", "w", request["id"]).stdout.split())
    assert "w-cpu-[1-2] Standard_E2s_v5 regular - AllocationFailed" in story
    assert "w-cpu-[1-2] Standard_E4s_v5 regular - ready" in story
    assert "no node or request" in stack.run("why", "w", "w-cpu-99", expect=2).stderr
    assert "with its unit" in stack.run("keep", "w", "w-cpu-1", "--for", "5", expect=2).stderr

    eventually(
        lambda: {tried["state"] for tried in stack.json("why", "w", request["id"])["tried"]} == {"gone", "ready"}
    )
    store = TableStore(Endpoint(connection_string=stack.json("local", "env")["storage_connection_string"]), "nodetide")

    def lose_the_records():
        # A reconcile may write one of them in between.
        with suppress(Conflict):
            store.commit("w", [], store.scan("w", "node|") + store.scan("w", "ledger"))
            return True

    eventually(lose_the_records)
    first, second = (orphan["vm"] for orphan in stack.json("orphans", "w"))
    assert first in stack.run("cluster", "delete", "w", "--yes", "--force", expect=1).stderr
    assert "--yes" in stack.run("orphans", "w", "--delete", second, expect=2).stderr
    stack.run("orphans", "w", "--delete", second, "--yes")
    assert stack.json("orphans", "w", "--adopt", "--all") == {"done": [first], "refused": {}}
    eventually(lambda: [vm["name"] for vm in stack.vms("w")] == [first])
