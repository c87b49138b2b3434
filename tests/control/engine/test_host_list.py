"""The host list that booting nodes and head nodes are given."""

import dataclasses
import hashlib
import json
import random
import threading

import pytest

from nodetide.control.engine import hosts
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.triggers.bootstrap import host_entries
from nodetide.control.triggers.peers import public_key_and_signature
from nodetide.core.machines import agents
from nodetide.model.api.views import Enrolment
from nodetide.model.records import rows
from nodetide.node.agent.peers import _is_proven
from tests.support.world import World


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """So that thirty nodes take every path that thousands do."""
    for name, value in {"_MOST_WAITING": 1, "_MOST_SINCE_PARTS": 6, "_PART_CHARACTERS": 700}.items():
        monkeypatch.setattr(hosts, name, value)
    monkeypatch.setattr(agents, "_MOST_SEALS", 3)


def booting(count):
    world = World(max=count + 5, idle_timeout="1d")
    world.agents_run = False
    world.post("scale-up", nodes=f"lab-cpu-[1-{count}]")
    world.wait(3)
    return world


def listed(world):
    return {entry["names"][-1]: entry["address"] for entry in host_entries(world.records())}


def enrolled(world):
    return {name: node.address for name, node in world.nodes().items() if node.address and node.state != "deleting"}


def test_each_node_is_told_of_all_that_enrolled_before_it_without_reading_their_rows():
    world = booting(30)
    for number, vm in enumerate(vms := world.vms()):
        world.enrol(vm)
        world.store.rows_read.clear()
        peers = world.bootstrap_config(vm)["peers"]
        assert sorted(peer["card"]["address"] for peer in peers) == sorted(each.address for each in vms[:number])
        assert world.store.rows_read["node"] == 1
    assert sum(key.startswith(rows.HOST_LIST_PARTS) for key in world.stored()) > 1


def test_a_machine_leaves_the_list_with_its_node_and_its_successor_takes_its_place():
    world = World(max=30, idle_timeout="1d").start("lab-cpu-[1-30]")
    world.down("lab-cpu-[3-20]")
    assert (listed(world), len(listed(world))) == (enrolled(world), 12)
    world.start("lab-cpu-[3-5]")
    assert (listed(world), len(listed(world))) == (enrolled(world), 15)


def test_no_node_is_missed_when_two_workers_work_changes_in_at_once():
    world = booting(12)
    *early, last = world.vms()
    public_key_and_signature(world.records(), b"")
    for vm in early:
        world.enrol(vm)
    other_worker = dataclasses.replace(world.context, tidying_hosts=threading.Lock())
    world.interrupt("store.commit", lambda: (world.enrol(last), host_entries(ClusterRecords(other_worker, "lab"))))
    assert len(world.bootstrap_config(early[0])["peers"]) == 10
    assert (listed(world), len(listed(world))) == (enrolled(world), 12)


@pytest.mark.parametrize("lost", [rows.HOSTS, rows.HOST_LIST_PARTS])
def test_a_list_that_is_missing_as_after_an_upgrade_is_made_from_the_nodes_rows_once(lost):
    world = World(max=30, idle_timeout="1d").start("lab-cpu-[1-30]")
    for key in [key for key in world.stored() if key.startswith(lost)]:
        del world.store.partitions["lab"][key]
    world.context.host_lists.clear()
    assert len(listed(world)) == 30
    world.store.rows_read.clear()
    assert (len(listed(world)), world.store.rows_read["node"]) == (30, 0)


def test_every_peer_accepts_its_proof_whichever_release_its_agent_and_the_newcomers_are_of():
    world = booting(6)
    vms = world.vms()
    for vm in vms[::2]:
        digest = hashlib.sha256(world.agent(vm).credential.encode()).hexdigest()
        world.agent(vm)._call().enrol(Enrolment(credential_digest=digest, address=vm.address, listens=True))
    for vm in vms[1::2]:
        world.enrol(vm)
    configs = {vm.address: world.bootstrap_config(vm) for vm in vms}
    for config in configs.values():
        for peer in config["peers"]:
            reader = configs[peer["card"]["address"]]
            assert (peer["seal"] is None) == bool(config["signature"] and reader["public_key"])
            proof = peer["seal"] or config["signature"]
            assert _is_proven(
                (proof + config["card"]).encode(), reader["key"].encode(), int(reader["public_key"] or "0", 16)
            )
    assert sum(config["signature"] is not None for config in configs.values()) == 3
    assert "BEGIN ENCRYPTED PRIVATE KEY" in json.loads(world.stored()[rows.SIGNING_KEY])["pem"]


def test_a_scan_clears_all_changes_away_and_no_machine_that_has_left_comes_back(monkeypatch):
    monkeypatch.setattr(hosts, "_MOST_WORKED_IN", 2)
    world = booting(8)
    for vm in world.vms():
        world.enrol(vm)
        world.down(vm.tags["nodetide-node"])
    world.reconcile()
    assert not any(key.startswith(rows.HOST_CHANGES) for key in world.stored())
    assert listed(world) == {}


@pytest.mark.parametrize("mishap", ["the secret is changed", "its row is damaged"])
def test_a_signing_key_that_cannot_be_opened_is_replaced(mishap):
    world = World()
    before, stored = public_key_and_signature(world.records(), b""), world.store.partitions["lab"]
    if mishap == "the secret is changed":
        world.context = dataclasses.replace(world.context, secret="t" * 32)
    else:
        stored[rows.SIGNING_KEY] = dataclasses.replace(stored[rows.SIGNING_KEY], body="{", etag="other")
    assert before != public_key_and_signature(world.records(), b"") == public_key_and_signature(world.records(), b"")


@pytest.mark.parametrize("seed", range(4))
def test_a_node_is_told_of_each_other_once_however_they_have_come_and_gone(seed):
    dice, world = random.Random(seed), booting(30)
    waiting, up = dice.sample(world.vms(), 30), []
    while waiting:
        if up and dice.random() < 0.3:
            world.down(up.pop(dice.randrange(len(up))).tags["nodetide-node"])
        world.enrol(newcomer := waiting.pop())
        up.append(newcomer)
        for vm in (newcomer, dice.choice(up)):
            told = sorted(peer["card"]["address"] for peer in world.bootstrap_config(vm)["peers"])
            assert told == sorted(each.address for each in up if each is not vm)
    assert world.context.signed_peers["lab"].spans
