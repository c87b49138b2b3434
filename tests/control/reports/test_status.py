"""What is broken, and what a job can expect; and the alerts that follow from it."""

import dataclasses
import json

import pytest

from nodetide.adapters.webhook import HttpWebhook
from nodetide.control.admin import commands
from nodetide.control.admin.dead_letters import dead_letters, discard
from nodetide.control.admin.orphans import Orphanage
from nodetide.control.reports.status import checked_status_of, status_of
from nodetide.sim.compute.faults import REGIONAL_QUOTA, Faults, Shortage
from tests.support.clusters import pool
from tests.support.receiver import receiver
from tests.support.world import World

SIZE = "Standard_D4s_v5"


@pytest.fixture
def hook():
    with receiver(lambda call: (server.status, None)) as server:
        server.status = 200
        yield server


def alerting(hook, form="json", **settings):
    world = World(**{"idle_timeout": "1d", "boot_timeout": "1m"} | settings)
    world.context = dataclasses.replace(world.context, webhook=HttpWebhook(hook.url, form, "test"))
    return world


def told(hook):
    return [json.loads(call.body) for call in hook.calls if call.status == 200]


@pytest.mark.parametrize(
    ("settings", "outlook"),
    [
        ({"limits": {"max_cores": 100}}, "can start 9 more"),
        ({"limits": {"max_cores": 15}}, "can start 2 more"),
        ({"limits": {"max_cores": 15}, "sizes": [SIZE, "Standard_F2s_v2"]}, "can start 5 more"),
        ({"limits": {"max_hourly_cost": 1}, "sizes": [{"name": SIZE, "price": 0.25}]}, "can start 3 more"),
        ({"limits": {"max_hourly_cost": 1}, "sizes": [{"name": SIZE, "price": 0}]}, "can start 9 more"),
        ({"limits": {"max_cores": 12}, "sizes": [{"name": SIZE, "slots": 2}]}, "can start 4 more slots"),
        ({"limits": {"max_cores": 7}}, "at the cluster's cores limit"),
    ],
)
def test_a_pool_promises_no_more_than_the_clusters_limits_allow(settings, outlook):
    assert World(**settings).start("lab-cpu-1").status().pools[0].outlook == outlook


def test_each_node_is_counted_under_one_condition():
    world = World(idle_timeout="1d", max=20).start("lab-cpu-[1-9]")
    world.post("node-health", busy="lab-cpu-[1-3,5]")
    world.down("lab-cpu-3")
    world.keep("lab-cpu-4", "1h")
    world.report(world.vms("lab-cpu-5")[0], "unhealthy", detail="The disk is full.")
    world.cloud.faults.is_locked, world.agents_run = True, False
    world.down("lab-cpu-9")
    world.up(2)
    world.wait(4)
    (cpu,) = world.status().pools
    assert {condition: nodes.names for condition, nodes in cpu.nodes.items()} == {
        "booting": "lab-cpu-[9-10]",
        "busy": "lab-cpu-[1-2]",
        "idle": "lab-cpu-[6-8]",
        "unhealthy": "lab-cpu-5",
        "draining": "lab-cpu-3",
        "kept": "lab-cpu-4",
    }
    assert cpu.outlook == "2 on the way; can start 10 more"
    assert [(each.subject, each.reason.code) for each in world.status().problems] == [
        ("lab-cpu-5", "HealthCheckFailed"),
        ("lab-cpu-9", "ScopeLocked"),
    ]


def test_a_large_clusters_status_reads_no_nodes_row_and_does_not_wait_for_a_scan():
    world = World(max=250, sizes=[{"name": "Standard_D4s_v5", "price": 0.5}]).start("lab-cpu-[1-250]")
    world.post("node-health", busy="lab-cpu-[1-7]")
    world.wait(2)
    world.store.rows_read.clear()
    (pool,) = world.status().pools
    assert (pool.nodes["idle"].count, pool.nodes["busy"].names) == (243, "lab-cpu-[1-7]")
    assert (pool.outlook, pool.cost_per_hour.total) == ("at its max of 250", 125)
    assert sorted(world.store.rows_read.elements()) == ["cluster", "index", "ledger", "orphans"]


def test_passes_that_have_stopped_are_the_first_problem_even_on_a_fresh_count():
    world = World().start("lab-cpu-1")
    world.stall(301)
    assert status_of(world.records()).problems[0].topic == "stalled"


def test_a_shortage_that_a_fallback_covers_is_shown_and_is_no_problem():
    world = World(sizes=[SIZE, "Standard_F4s_v2"])
    world.cloud.faults.shortages.append(Shortage(SIZE))
    world.up(1)
    world.wait(20)
    assert (world.problems(), [SIZE in entry.what for entry in world.status().set_aside]) == ([], [True])


def cure(world):
    world.cloud.faults = Faults()
    commands.reset(world.context, "lab", "cpu")


def lose_records(world):
    world.start("lab-cpu-1")
    world.store.commit("lab", [], world.store.scan("lab", "node|"))


INCIDENTS = {
    "breaker": ({"min": 3}, lambda world: world.cloud.faults.broken_pools.add("cpu"), cure),
    "capacity": ({"min": 1}, lambda world: world.cloud.faults.shortages.append(Shortage(SIZE)), cure),
    "quota": ({"min": 1}, lambda world: world.cloud.faults.quotas.update({REGIONAL_QUOTA: 0}), cure),
    "head-silent": ({"scheduler": "slurm"}, World.snapshot, World.snapshot),
    "orphans": ({}, lose_records, lambda world: Orphanage(world.context, "lab").adopt([*world.cloud.vms])),
    "dead-letters": (
        {},
        lambda world: [world.deliver(("failure", rubbish)) for rubbish in (b"one", b"two")],
        lambda world: discard(world.context, [letter.id for letter in dead_letters(world.context)]),
    ),
    "cost-limit": (
        {"sizes": [{"name": SIZE, "price": 2}], "limits": {"max_hourly_cost": 3}},
        lambda world: world.up(2),
        lambda world: world.down("lab-cpu-1"),
    ),
}


@pytest.mark.parametrize("topic", INCIDENTS)
def test_an_incident_is_told_once_however_often_it_is_retried_and_once_when_it_ends(hook, topic):
    settings, begin, end = INCIDENTS[topic]
    world = alerting(hook, **settings)
    begin(world)
    world.wait(1800, step=15)
    assert [(each["topic"], each["status"]) for each in told(hook)] == [(topic, "firing")]
    assert world.problems()[0][0] == topic
    end(world)
    world.wait(1020 if topic == "cost-limit" else 120, step=15)
    began, ended = told(hook)
    assert (ended["status"], ended["id"], bool(began["reason"]["advice"])) == ("resolved", began["id"], True)


def test_an_incident_that_came_and_went_while_the_webhook_was_down_is_still_told(hook, caplog):
    world, hook.status = alerting(hook), 500
    world.deliver(("failure", b"rubbish"))
    world.wait(120, step=30)
    discard(world.context, [letter.id for letter in dead_letters(world.context)])
    world.wait(120, step=30)
    hook.status = 200
    world.wait(180, step=30)
    assert [(each["status"], each["ended_at"]) for each in told(hook)] == [
        ("firing", None),
        ("resolved", "2027-01-04T09:02:30Z"),
    ]
    assert ("answered 500" in caplog.text, hook.url in caplog.text) == (True, False)


@pytest.mark.parametrize("form", ["slack", "teams"])
def test_outside_text_reaches_a_chat_only_where_no_markup_is_read(hook, form):
    world, text = alerting(hook, form).start("lab-cpu-[1-3]"), "<!channel> [click](http://a.invalid)"
    world.post("node-health", unhealthy="lab-cpu-[1-3]", reason=text)
    world.wait(60, step=15)

    def holders(part):
        inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else []
        return [part.get("type") for each in inner if text in str(each) and isinstance(each, str)] + [
            found for each in inner for found in holders(each)
        ]

    assert holders(told(hook)) == [{"slack": "plain_text", "teams": "TextRun"}[form]]


def test_a_quota_that_pools_share_and_a_limit_that_comes_and_goes_are_one_incident_each(hook):
    priced = pool(sizes=[{"name": SIZE, "price": 2}])
    world = alerting(hook, pools={"cpu": priced, "more": priced}, limits={"max_hourly_cost": 2})
    for _ in range(3):
        world.start("lab-cpu-1").wait(60, step=15)
        world.down("lab-cpu-1")
        world.wait(120, step=15)
    world.cloud.faults.quotas[REGIONAL_QUOTA] = 0
    world.up(1)
    world.wait(120, step=15)
    assert [(each["topic"], each["status"]) for each in told(hook)] == [("cost-limit", "firing"), ("quota", "firing")]


def test_status_says_at_once_that_the_queues_do_not_answer():
    world = World()
    assert checked_status_of(world.records(), sees_all=True).problems == []
    with world.outage("queues."):
        (problem,) = checked_status_of(world.records(), sees_all=True).problems
    assert (problem.reason.code, problem.reason.message) == ("QueuesUnreachable", "queues.is_empty answered 503.")
