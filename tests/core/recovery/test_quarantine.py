"""One row that cannot be read."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from nodetide.control.admin.dead_letters import dead_letters, discard
from nodetide.control.admin.orphans import Orphanage
from nodetide.control.api.idempotency import remove_old_idempotency_records
from nodetide.control.reports.logs import logs_of
from nodetide.control.reports.summary import hours_of, last_summary
from nodetide.control.schedulers import lending
from nodetide.control.triggers import timers
from nodetide.model.api.head_views import Holding
from nodetide.model.records import rows
from tests.support.world import World

BAD = "lab-cpu-1"
DAMAGE = {"newer": {"format": rows.FORMAT + 1}, "cut off": {"body": '{"name": "lab'}, "no format": {"format": 0}}


def spoil(store, partition, key, how="newer"):
    """Returns what mends it."""
    sound = store.partitions[partition][key]
    store.commit(partition, [replace(sound, **DAMAGE[how])])
    return lambda: store.commit(partition, [replace(sound, etag=store.partitions[partition][key].etag)])


@pytest.mark.parametrize("launch", ["single", "bulk"])
@pytest.mark.parametrize("how", DAMAGE)
def test_a_bad_row_stops_only_its_own_node_which_keeps_its_vm_its_capacity_and_its_events(how, launch):
    world = World(idle_timeout="1m", launch=launch, limits={"max_cores": 12})
    world.up(2)
    world.wait(10)
    mend = spoil(world.store, "lab", rows.node_key(BAD), how)
    world.post("node-health", busy="lab-cpu-[1-2]")
    world.post("node-health", idle="lab-cpu-2")
    world.wait(200, step=5)
    assert (len(world.vms()), Orphanage(world.context, "lab").views()) == (1, [])
    alarm = world.status().problems[0].reason
    assert (alarm.code, rows.node_key(BAD) in alarm.message, BAD in alarm.message) == ("RowUnreadable", True, True)
    world.up(3)
    world.wait(20)
    assert world.outcome() == ("partial", 2, "CoreLimitReached")
    with pytest.raises(rows.UnreadableRow, match=BAD):
        world.down(BAD, force=True)

    mend()
    world.wait(200, step=5)
    assert (list(world.nodes()), world.nodes()[BAD].busy, dead_letters(world.context)) == ([BAD], True, [])
    assert "RowUnreadable" not in dict(map(reversed, world.problems()))


def test_a_request_for_such_a_node_gets_the_reason_and_its_other_nodes():
    world = World().start(BAD)
    spoil(world.store, "lab", rows.node_key(BAD))
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    world.wait(5)
    assert world.outcome() == ("partial", 1, "RowUnreadable")


def test_its_agent_is_told_to_try_again_and_its_scheduler_is_not_told_that_it_is_lost():
    world = World(scheduler="symphony").start(BAD)
    (vm,) = world.vms()
    spoil(world.store, "lab", rows.node_key(BAD))
    with pytest.raises(rows.UnreadableRow):
        world.report(vm, "healthy")
    assert lending.recalls(world.records(), [Holding(node=BAD, vm=vm.name)]) == []


def busy_world():
    world = World(scheduler="slurm", launch="bulk")
    world.post("scale-up", nodes="lab-cpu-[1-2]")
    world.wait(70)
    world.post("scale-down", nodes="lab-cpu-2", closed=True)
    world.deliver(("failure", b"junk"))
    world.wait(10)
    world.agents_run = False
    world.post("scale-up", nodes="lab-cpu-3")
    world.snapshot(busy=BAD)
    world.wait(2)
    world.agents_run = True
    return world


def test_no_other_kind_of_row_but_the_clusters_own_stops_a_node_from_starting_and_going():
    sample = busy_world()
    kinds = {
        (table, partition, key.partition("|")[0]): key
        for table in ("store", "history")
        for partition, stored in getattr(sample, table).partitions.items()
        for key in stored
        if key not in (rows.CLUSTER, rows.LEDGER, rows.CANARY)
    }
    assert len(kinds) >= 11
    for (table, partition, _), key in kinds.items():
        world = busy_world()
        spoil(getattr(world, table), partition, key)
        world.context.budget_rows.clear()
        world.post("scale-up", nodes="lab-cpu-9")
        world.wait(70, step=5)
        assert (world.states()["lab-cpu-9"], world.status().name) == ("ready", "lab"), key
        vm = world.nodes()["lab-cpu-9"].vm
        world.snapshot(off="lab-cpu-9")
        world.wait(70, step=5)
        assert vm not in world.cloud.vms, key


@pytest.mark.parametrize("key", [rows.CLUSTER, rows.LEDGER])
def test_a_cluster_whose_own_row_is_bad_raises_an_alert(key, caplog):
    world = World()
    spoil(world.store, "lab", key)
    timers.reap_requests(world.context)
    assert f"Grave problem: stalled in lab. Row {key} was written by a newer nodetide" in caplog.text


def test_a_bad_summary_is_written_anew_so_that_usage_is_still_counted():
    world = World(idle_timeout="1d").start(BAD)
    world.wait(2 * 3600, step=600)
    spoil(world.history, rows.METERS, rows.SUMMARY + "lab", "cut off")
    world.wait(120, step=10)
    assert last_summary(world.context, "lab").taken_at > world.runtime.now() - timedelta(minutes=1)


def test_a_bad_row_of_the_history_hides_none_of_its_neighbours_and_does_not_stay_for_ever():
    world = World(idle_timeout="1d").start(BAD)
    world.wait(3 * 3600, step=600)
    now, context = world.runtime.now(), world.context
    hours = partial(hours_of, context, "lab", last_summary(context, "lab"), now - timedelta(days=1), now)
    first, *others = hours()
    spoil(world.history, rows.METERS, f"{rows.USAGE}lab|{rows.time_key(first.start)}")
    assert hours() == others

    for partition, key in [
        ("lab", f"{rows.LOGS}vm|1"),
        (rows.NO_CLUSTER, f"{rows.IDEMPOTENCY}1"),
        (rows.NO_CLUSTER, f"{rows.DEAD_LETTERS}1"),
    ]:
        world.history.commit(partition, [rows.Row(key, "{")])
    assert (logs_of(context, "lab", "vm"), discard(context, ["1"]).done) == ([], ["1"])
    remove_old_idempotency_records(context)
    assert world.history.keys(rows.NO_CLUSTER, rows.IDEMPOTENCY) == [f"{rows.IDEMPOTENCY}1"]
    world.stall(2 * 86400)
    remove_old_idempotency_records(context)
    assert world.history.keys(rows.NO_CLUSTER, rows.IDEMPOTENCY) == []
