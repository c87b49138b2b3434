"""The real stack on both transports, while the function app is dead or its storage fails."""

import json
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import psutil
import pytest
from azure.data.tables import TableClient

from nodetide.adapters.endpoints import Endpoint
from nodetide.adapters.transports import open_queues
from nodetide.local.app_settings import PORT_NAMES, AppSettings
from nodetide.local.ports import free_ports
from nodetide.model.messages import events
from nodetide.model.names import EVENT_QUEUES, WORK_QUEUE
from nodetide.sim.harness import signed
from tests.support.depth import DEPTH
from tests.support.service_bus import amqp_peer
from tests.support.stack import RunningStack, eventually

# Nodes, messages ahead of their reports, and seconds: of idle_timeout, of the app's death and of the tables' outage.
NODES, AHEAD, IDLE, DEAD, AWAY = (40, 500, 30, 40, 50) if DEPTH == "long" else (4, 20, 8, 8, 8)


@pytest.fixture(scope="module", params=["storage", "servicebus"])
def stack(request, tmp_path_factory):
    folder, values = (
        tmp_path_factory.mktemp("stack"),
        AppSettings.fresh(dict(zip(PORT_NAMES, free_ports(5), strict=True))).values,
    )
    with ExitStack() as running:
        if request.param == "servicebus":
            connection = running.enter_context(amqp_peer(*EVENT_QUEUES, WORK_QUEUE))
            values |= {"NODETIDE_TRANSPORT": "servicebus", "NodetideServiceBus": connection}
        (folder / "settings.json").write_text(AppSettings(values).text())
        yield running.enter_context(
            RunningStack(folder, "--boot", "instant", "--settings", str(folder / "settings.json"))
        )


@pytest.fixture
def queues(stack):
    with closing(open_queues(stack.profile["transport"], Endpoint(**stack.profile["queues"]))) as opened:
        yield opened


def table_of(stack):
    connection = stack.json("local", "env")["storage_connection_string"]
    return TableClient.from_connection_string(connection, "nodetide", use_env_settings=False)


def busy(stack, cluster):
    return {node["name"] for node in stack.api("GET", f"/clusters/{cluster}/nodes").json() if node["busy"]}


def start_busy(stack, cluster, count, **settings):
    names = f"{cluster}-cpu-[1-{count}]"
    stack.apply(cluster, max=50, idle_timeout="1h")
    stack.post(cluster, "scale-up", nodes=names)
    eventually(lambda: list(stack.states(cluster).values()) == ["ready"] * count)
    stack.post(cluster, "node-health", busy=names)
    eventually(lambda: len(busy(stack, cluster)) == count)
    stack.apply(cluster, max=50, **settings)
    return names


@pytest.mark.search
def test_no_node_is_deleted_whose_busy_report_waited_while_the_app_was_dead(stack, queues):
    def send(**data):
        event = events.complete_event({"type": "nodetide.node-health", "data": data}, "a", datetime.now(UTC))
        queues.send(event.queue, signed(event, key))

    names = start_busy(stack, "a", NODES + 1, idle_timeout=f"{IDLE}s")
    key = stack.api("GET", "/clusters/a/identity").json()["key"]
    runner = psutil.Process(stack.json("local", "env")["pids"]["runner"])
    send(idle=names)
    eventually(lambda: not busy(stack, "a"))
    runner.kill()
    for _ in range(AHEAD):
        send(healthy="a-cpu-1")
    for number in range(1, NODES + 1):
        send(busy=f"a-cpu-{number}")
    time.sleep(DEAD)
    stack.run("local", "up")
    # The last node is really idle. That it goes shows that the deadlines have fired.
    eventually(lambda: len(stack.vms("a")) <= NODES, patience=240)
    assert busy(stack, "a") == stack.states("a").keys() - {f"a-cpu-{NODES + 1}"}
    assert {vm["tags"]["nodetide-node"] for vm in stack.vms("a")} == {f"a-cpu-{n}" for n in range(1, NODES + 1)}


@pytest.mark.search
def test_no_event_is_lost_while_the_tables_answer_503(stack):
    start_busy(stack, "b", 4, idle_timeout=f"{IDLE}s")
    stack.post("b", "node-health", idle="b-cpu-[1,4]")
    eventually(lambda: len(busy(stack, "b")) == 2)
    stack.run("local", "fault", "storage-outage", "--service", "tables", "--seconds", "3600")
    stack.post("b", "node-health", busy="b-cpu-[1,5]")
    stack.post("b", "scale-down", nodes="b-cpu-2", closed=True)
    stack.post("b", "failure", nodes="b-cpu-3", closed=True, reason="It hangs.")
    request = stack.post("b", "scale-up", nodes="b-cpu-6")["id"]
    assert "Table storage failed: The server is busy" in stack.run("status", "b", expect=1).stderr
    time.sleep(AWAY)
    stack.run("local", "fault", "clear")
    eventually(lambda: {"b-cpu-2", "b-cpu-3", "b-cpu-4"}.isdisjoint(stack.states("b")))
    eventually(lambda: {each["id"]: each["state"] for each in stack.json("requests", "b")}.get(request) == "complete")
    assert ("b-cpu-1" in busy(stack, "b"), stack.json("dead-letters")) == (True, [])


def test_a_bad_row_keeps_only_its_own_node_from_an_event_and_rubbish_is_listed(stack, queues):
    def letters():
        return {letter["queue"]: letter for letter in stack.json("dead-letters")}

    stack.apply("c")
    stack.run("up", "c", "cpu", "--wait")
    table_of(stack).create_entity({"PartitionKey": "c", "RowKey": "node|c-cpu|000002", "format": 999})
    stack.post("c", "scale-down", nodes="c-cpu-[1-2]")
    queues.send("failure", "junk")
    eventually(lambda: stack.vms("c") == [] and letters().keys() == {"scale-down", "failure"})
    assert "newer nodetide" in letters()["scale-down"]["cause"]
    assert "RowUnreadable" in stack.run("status", "c").stdout

    table_of(stack).delete_entity("c", "node|c-cpu|000002")
    assert "malformed" in stack.run("dead-letters", "--replay", "--all", expect=1).stderr
    stack.run("dead-letters", "--delete", letters()["failure"]["id"])
    eventually(lambda: letters() == {})


@pytest.mark.parametrize("stack", ["storage"], indirect=True)
def test_a_raw_copy_of_the_table_is_noticed_when_it_is_put_back(stack):
    def codes():
        return [problem["reason"]["code"] for problem in stack.api("GET", "/clusters/d/status").json()["problems"]]

    stack.apply("d")
    stack.run("up", "d", "cpu", "--wait")
    table = table_of(stack)
    copy = list(table.query_entities("PartitionKey eq 'd'"))
    stack.post("d", "node-health", busy="d-cpu-1")
    eventually(lambda: busy(stack, "d"))
    assert codes() == []
    for row in copy:
        table.upsert_entity(row, mode="replace")
    stack.run("down", "d", "d-cpu-1")
    eventually(lambda: "TableRestored" in codes())
    assert stack.states("d") == {"d-cpu-1": "draining"}


@pytest.mark.parametrize("stack", ["storage"], indirect=True)
def test_while_storage_hangs_post_keeps_its_event_and_status_names_what_does_not_answer(stack):
    stack.apply("e")
    stack.run("local", "fault", "storage-outage", "--hang", "--seconds", "3600")
    try:
        posted = stack.post("e", "scale-up", nodes="e-cpu-1")
        kept = [json.loads(path.read_text())["id"] for path in stack.home.glob("heads/e/outbox/*")]
        assert (posted["delivered"], kept) == (False, [posted["id"]])
        assert "Table storage does not answer" in stack.run("status", "e", expect=1).stderr
    finally:
        stack.run("local", "fault", "clear")
    eventually(lambda: stack.states("e") == {"e-cpu-1": "ready"})
