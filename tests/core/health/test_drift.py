"""Changing a live cluster."""

import json

import pytest

from nodetide.model.records import rows
from nodetide.sim.compute.faults import Shortage
from tests.support.clusters import pool
from tests.support.world import World

NEW = {"image": "a:b:c:2", "idle_timeout": "1d"}


def running(count, **settings):
    return World(idle_timeout="1d", **settings).start(f"lab-cpu-[1-{count}]")


def outdated(world):
    return {name: node.outdated for name, node in world.nodes().items() if node.outdated}


def test_outdated_nodes_are_replaced_two_at_a_time_and_never_under_a_job():
    world = running(8)
    world.post("node-health", busy="lab-cpu-1")
    (busy,) = world.vms("lab-cpu-1")
    assert len(world.apply(**NEW).outdated) == 8
    ready = []
    for _ in range(60):
        world.wait(1)
        ready.append(list(world.states().values()).count("ready"))
    assert (min(ready), ready[-1], outdated(world)) == (6, 8, {"lab-cpu-1": ["image"]})
    assert (world.vms("lab-cpu-1"), len(world.tried)) == ([busy], 15)
    world.post("node-health", idle="lab-cpu-1")
    world.wait(10)
    assert {vm.request.properties.storage_profile.image_reference.version for vm in world.vms()} == {"2"}


def test_two_reconciles_at_once_replace_no_more_than_one_would():
    world = running(8)
    world.apply(**NEW, replace_at_once=3)
    world.interrupt("store.commit", world.reconcile)
    world.work()
    assert len(outdated(world)) == 5


def test_a_change_that_does_not_boot_costs_only_the_first_few_and_taking_it_back_outdates_none():
    world = running(8, boot_timeout="1m")
    world.cloud.faults.broken_pools.add("cpu")
    world.apply(**NEW, boot_timeout="1m")
    world.wait(3600, step=20)
    assert len(outdated(world)) == 6
    assert world.apply(idle_timeout="1d").outdated == set()


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ({"max": 20, "min": 1, "boot_timeout": "5m", "priority": "spot-first"}, None),
        ({"sizes": ["Standard_F2s_v2", {"name": "Standard_D4s_v5", "price": 1}]}, None),
        ({"sizes": ["Standard_F2s_v2"], "zones": [1], "priority": "spot"}, ["sizes", "zones", "priority"]),
        ({"general": {"users": [{"name": "analyst", "uid": 2001}]}, "tags": {"a": "b"}}, ["tags", "users"]),
        ({"files": [{"source": "a", "path": "/a", "content": "YQ=="}]}, ["files"]),
        ({"health": {"interval": "1m"}, "ssh_between_nodes": True, "accelerated_networking": False}, None),
        ({"azure": {"resource_group": "elsewhere"}}, ["azure"]),
    ],
)
def test_only_what_would_give_another_machine_outdates_one(change, keys):
    world = running(1)
    world.apply(**change)
    assert outdated(world).get("lab-cpu-1") == keys


@pytest.mark.parametrize("seconds", [0, 120])
def test_a_machine_of_the_first_release_is_outdated_by_the_next_change_and_not_by_the_upgrade(seconds):
    world, key = running(1), rows.node_key("lab-cpu-1")
    stored = world.store.partitions["lab"]
    body = json.loads(stored[key].body)
    del body["machines"][0]["recipe"]
    # That release left a machine alone when its size left the file.
    body["machines"][0]["offering"]["size"] = "Standard_F4s_v2"
    stored[key] = rows.Row(key, json.dumps(body), 1, stored[key].etag)
    world.wait(seconds, step=10)
    assert (len(world.tried), world.apply(**NEW).outdated) == (1, {"lab-cpu-1"})


def test_lowering_max_or_removing_a_pool_drains_and_starts_no_successor():
    world = World(pools={"cpu": pool(), "gpu": pool()}).start("lab-cpu-[1-3],lab-gpu-1")
    world.post("node-health", busy="lab-cpu-3,lab-gpu-1")
    applied = world.apply(max=1, image="a:b:c:2")
    assert (applied.surplus, applied.outdated) == ({"lab-cpu-2", "lab-cpu-3", "lab-gpu-1"}, {"lab-cpu-1"})
    world.wait(20)
    assert world.states() == {"lab-cpu-1": "ready", "lab-cpu-3": "draining", "lab-gpu-1": "draining"}
    # Until then the pool is over its max, and the first node would get no new machine.
    world.post("node-health", idle="lab-cpu-3,lab-gpu-1")
    world.wait(20)
    assert (world.states(), outdated(world)) == ({"lab-cpu-1": "ready"}, {})


@pytest.mark.parametrize("least", [0, 8])
def test_while_azure_has_no_capacity_for_new_machines_the_pool_keeps_its_old_ones(least):
    world = running(8, min=least)
    world.cloud.faults.shortages.append(Shortage("Standard_D4s_v5"))
    world.apply(**NEW, min=least)
    world.wait(3600, step=20)
    assert len(outdated(world)) == 6


def test_on_slurm_the_scheduler_closes_the_few_before_their_machines_go():
    world, names = running(5, scheduler="slurm"), "lab-cpu-[1-5]"
    world.apply(**NEW, scheduler="slurm")
    world.wait(120, step=10)
    assert (world.snapshot(idle=names, addressed=names), len(world.vms())) == (
        [("close", "lab-cpu-1"), ("close", "lab-cpu-2")],
        5,
    )
    world.post("scale-down", nodes="lab-cpu-[1-2]", closed=True)
    world.wait(5)
    assert world.states() == {"lab-cpu-3": "draining", "lab-cpu-4": "draining", "lab-cpu-5": "ready"}


def test_a_node_is_not_replaced_while_nobody_has_said_whether_it_has_a_job():
    world = running(2, scheduler="lsf")
    world.post("node-health", idle="lab-cpu-2")
    world.apply(**NEW, scheduler="lsf")
    world.wait(60)
    assert list(outdated(world)) == ["lab-cpu-1"]
