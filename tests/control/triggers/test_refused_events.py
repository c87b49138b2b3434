"""A bad message changes nothing, and is kept with its cause."""

import json

import jwt
import pytest

from nodetide.control.admin.clusters import delete_cluster
from nodetide.control.admin.dead_letters import dead_letters
from nodetide.control.triggers.work import handle_work
from nodetide.model.messages.signing import sign
from tests.support.world import World


def payload(**changes):
    event = {"specversion": "1.0", "id": "x", "source": "/clusters/lab", "type": "nodetide.scale-up"}
    return json.dumps(event | {"time": "2027-01-04T09:00:00Z", "data": {"nodes": "lab-cpu-1"}} | changes).encode()


def signed(**changes):
    return lambda key: sign(payload(**changes), "event", "lab", key)


CASES = {
    "empty": (lambda key: "", "malformed"),
    "unsigned": (lambda key: payload().decode(), "not a signed event"),
    "wrong key": (lambda key: sign(payload(), "event", "lab", "k" * 64), "signature"),
    "no algorithm": (
        lambda key: jwt.api_jws.encode(payload(), None, "none", {"kid": "lab", "typ": "nodetide-event"}),
        "signature",
    ),
    "a reply sent back": (lambda key: sign(payload(), "reply", "lab", key), "not nodetide-event"),
    "unknown cluster": (lambda key: sign(payload(), "event", "other", key), "Unknown cluster 'other'"),
    "a query as its cluster": (lambda key: sign(payload(), "event", "lab' or 1 eq '1", key), "not a cluster's name"),
    "another cluster's source": (signed(source="/clusters/other"), "its own cluster only"),
    "too large": (lambda key: "x" * 70_000, "too large"),
    "not JSON": (lambda key: sign(b"{", "event", "lab", key), "not JSON"),
    "not an object": (lambda key: sign(b"[]", "event", "lab", key), "one JSON object"),
    "nested too deeply": (lambda key: sign(b"[" * 40_000, "event", "lab", key), "too deep"),
    "half a character": (signed(id="\ud800"), "id:"),
    "half a character as a pool": (signed(data={"pool": "\ud800", "count": 1}), "data.pool:"),
    "unknown type": (signed(type="nodetide.scaleup"), "Did you mean nodetide.scale-up?"),
    "wrong queue": (signed(type="nodetide.scale-down"), "belongs on the scale-down queue"),
    "misspelt field": (signed(data={"node": "lab-cpu-1"}), "Did you mean nodes?"),
    "both forms": (signed(data={"nodes": "lab-cpu-1", "pool": "cpu", "count": 1}), "either nodes, or pool and count"),
    "no nodes asked": (signed(data={"pool": "cpu", "count": 0}), "data.count"),
    "vast host list": (signed(data={"nodes": "n[1-999999999]"}), "more than 100,000 hosts"),
    "no time zone": (signed(time="2027-01-04T09:00:00"), "timezone"),
    "too old": (signed(time="2026-12-01T00:00:00Z"), "7 days old"),
    "from the future": (signed(time="2027-01-04T10:00:00Z"), "in the future"),
}


@pytest.mark.parametrize(("make", "cause"), CASES.values(), ids=CASES)
def test_a_bad_message_changes_nothing_and_is_kept_once(make, cause):
    world = World()
    before = world.stored()
    for _ in range(2):
        world.deliver(("scale-up", make(world.key).encode()))
    (letter,) = dead_letters(world.context)
    assert cause in letter.cause
    assert (world.stored(), world.vms()) == (before, [])


def test_the_message_that_these_are_made_from_is_accepted():
    world = World()
    world.deliver(("scale-up", signed()(world.key).encode()))
    assert (dead_letters(world.context), len(world.vms())) == ([], 1)


def test_a_foreign_name_does_not_void_a_busy_report():
    world = World().start("lab-cpu-1")
    world.post("node-health", busy="login1,lab-cpu-1")
    world.post("node-health", busy="login1")
    assert world.nodes()["lab-cpu-1"].busy
    assert [letter.cause for letter in dead_letters(world.context)] == [
        "The event names no node of cluster lab, but login1."
    ]


def test_a_deleted_clusters_key_does_not_speak_for_its_successor():
    world = World()
    delete_cluster(world.context, "lab", force=False)
    world.wait(2)
    world.apply()
    world.post("scale-up", nodes="lab-cpu-1")
    assert "signature" in dead_letters(world.context)[0].cause


def test_rubbish_on_the_work_queue_is_kept_too():
    world = World()
    handle_work(world.context, b"\xff")
    assert [letter.queue for letter in dead_letters(world.context)] == ["work"]


HALF = "a\ud800"
UNMET = {"jobs": "1", "count": 1, "reason": {"code": HALF, "kind": "boot", "message": HALF, "advice": HALF}}


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("failure", {"nodes": "lab-cpu-1", "reason": HALF}),
        ("node-health", {"unhealthy": "lab-cpu-1", "reason": HALF}),
        ("node-health", {"snapshot": True, "unmet": [UNMET]}),
    ],
)
def test_half_a_character_in_free_text_is_stored_as_a_question_mark(kind, data):
    world = World(scheduler="slurm").start("lab-cpu-1")
    world.deliver((kind, signed(type=f"nodetide.{kind}", data=data, time=f"{world.runtime.now()}")(world.key).encode()))
    assert (
        dead_letters(world.context),
        any("a?" in body for body in world.stored().values()),
    ) == ([], True)
