"""What a scheduler's polls read. A process that remembers machines must answer as one that has just started."""

import dataclasses
import random
from functools import partial

import pytest

from nodetide.control.engine.store import ClusterRecords
from nodetide.control.schedulers.lending import borrow, progress_of, recalls
from nodetide.control.schedulers.overview import overview
from nodetide.core.index import filing
from nodetide.model.api.head_views import Holding
from nodetide.model.records import rows
from nodetide.model.records.nodes import Node
from tests.support.world import World

NODE = "lab-cpu-1"


def lent(scheduler="symphony", count=6):
    world = World(scheduler=scheduler, max=8, idle_timeout="1d")
    world.post("scale-up", id="first", pool="cpu", count=count, lend=True)
    return world


def holdings(world):
    return [Holding(node=name, vm=node.vm) for name, node in world.nodes().items()]


def polls(context, held):
    records = partial(ClusterRecords, context, "lab")
    asked = (recalls(records(), each) for each in (held, []))
    return overview(records(), True), list(progress_of(records(), ["first"])), *asked


def polls_of_all_rows(world, held):
    stored = world.store.partitions["lab"]
    index = stored.pop(rows.INDEX, None)
    try:
        return polls(dataclasses.replace(world.context, sound_machines={}), held)
    finally:
        stored |= {rows.INDEX: index} if index else {}


@pytest.mark.parametrize("scheduler", ["symphony", "gridengine"])
def test_a_poll_reads_only_the_nodes_that_have_changed_since_the_last(scheduler):
    world = lent(scheduler)
    world.wait(70)
    held = holdings(world)
    polls(world.context, held)
    world.wait(120, step=5)
    world.store.rows_read.clear()
    assert [machine.phase for machine in polls(world.context, held)[0].machines] == ["ready"] * 6
    assert world.store.rows_read["node"] == 0

    world.down(NODE)
    world.wait(3)
    world.store.rows_read.clear()
    assert [recall.node for recall in recalls(world.records(), held)] == [NODE]
    assert world.store.rows_read["node"] == 1


@pytest.mark.parametrize("seed", range(6))
def test_polls_answer_as_if_they_had_read_every_row(seed, monkeypatch):
    dice, world, held = random.Random(seed), lent(["symphony", "gridengine"][seed % 2]), []
    monkeypatch.setattr(filing, "_RECENT_CHARACTERS", dice.choice([1, 12_000]))
    world.agents_run, phases = False, set()
    happenings = [
        lambda vm, node: world.run_agents(),
        lambda vm, node: world.enrol(vm),
        lambda vm, node: borrow(world.context, "lab", [vm.name]),
        lambda vm, node: world.down(node),
        lambda vm, node: world.cloud.remove(vm.name),
        lambda vm, node: world.post("node-health", unhealthy=node),
        lambda vm, node: world.post("scale-down", returned=True, vms=[vm.name]),
        lambda vm, node: world.post("scale-up", pool="cpu", count=1, lend=True),
        lambda vm, node: world.apply(scheduler=world.cluster().scheduler, max=8, domain=f"{node}.example"),
    ]
    for _ in range(40):
        world.wait(dice.choice([0, 0, 1, 3, 20]))
        if vms := [vm for vm in world.vms() if vm.runs_its_agent]:
            vm = dice.choice(vms)
            dice.choice(happenings)(vm, vm.tags["nodetide-node"])
        else:
            world.post("scale-up", pool="cpu", count=3, lend=True)
        if dice.random() < 0.7:
            assert polls(world.context, held) == polls_of_all_rows(world, held)
            held = holdings(world)
            phases |= {machine.phase for machine in overview(world.records(), True).machines}
    assert len(phases) > 1


def test_a_change_that_an_earlier_release_made_shows_after_the_next_scan():
    world = lent(count=1)
    world.wait(70)
    polls(world.context, [])
    stored, key = world.store.partitions["lab"], rows.node_key(NODE)
    node = stored[key].open(Node)
    node.wanted, node.machine.state = False, "draining"
    node.machine.timeline["draining"] = world.runtime.now()
    stored[key] = dataclasses.replace(stored[key], body=node.model_dump_json(warnings=False), etag="other")
    world.wait(60)
    assert [machine.phase for machine in overview(world.records(), True).machines] == ["draining"]


def test_a_poll_for_many_requests_reads_the_index_once():
    world, ids = World(scheduler="symphony", idle_timeout="1d"), ["a", "b", "c"]
    for each in ids:
        world.post("scale-up", id=each, pool="cpu", count=1, lend=True)
    world.wait(70)
    world.store.rows_read.clear()
    assert [len(progress.machines) for progress in progress_of(world.records(), ids)] == [1, 1, 1]
    assert world.store.rows_read["index"] <= 2
