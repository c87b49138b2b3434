"""A pool's `min` by the clock."""

from datetime import UTC, datetime, timedelta

import pytest

from nodetide.control.schedulers import lending
from nodetide.control.schedulers.layout import layout_of
from nodetide.control.schedulers.overview import overview
from nodetide.core.capacity.schedule import min_at, next_min
from nodetide.core.slurm.definitions import never_suspended
from nodetide.model.validation import Invalid
from tests.support import clusters
from tests.support.world import World


def pool(*entries, least=0):
    schedule = [{"cron": cron, "for": lasts, "min": n, "timezone": "Europe/Berlin"} for cron, lasts, n in entries]
    return clusters.spec(min=least, schedule=schedule).pools["cpu"]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def changes(of, since, count):
    found, now = [], utc(since)
    while len(found) < count and (change := next_min(of, now)):
        now = change.at
        assert (min_at(of, now), min_at(of, now - timedelta(seconds=1)) != change.min) == (change.min, True)
        found.append((f"{now:%d %R}", change.min))
    return found


def soon(world, minutes=5, lasts="10m", least=2):
    start = world.runtime.now() + timedelta(minutes=minutes)
    return [{"cron": f"{start.minute} {start.hour} * * *", "for": lasts, "min": least}]


def test_it_keeps_to_local_time_across_daylight_saving():
    workday = pool(("30 8 * * 1-5", "10h", 5), least=1)
    assert changes(workday, "2027-03-26T00:00", 4) == [
        ("26 07:30", 5),
        ("26 17:30", 1),
        ("29 06:30", 5),
        ("29 16:30", 1),
    ]


def test_a_time_that_the_clocks_skip_comes_at_once_and_one_that_they_repeat_comes_once():
    nightly = pool(("30 2 * * *", "45m", 3))
    assert changes(nightly, "2027-03-28T00:00", 2) == [("28 01:00", 3), ("28 01:45", 0)]
    assert changes(nightly, "2027-10-31T00:00", 3) == [("31 00:30", 3), ("31 01:15", 0), ("01 01:30", 3)]
    minutes = [utc("2027-10-31T00:00") + timedelta(minutes=n) for n in range(180)]
    assert [min_at(nightly, time) for time in minutes] == [0] * 30 + [3] * 45 + [0] * 105


def test_of_entries_that_overlap_the_highest_counts_and_one_that_never_ends_has_no_next():
    both = pool(("0 8 * * *", "10h", 2), ("0 12 * * *", "1h", 6), ("0 17 * * *", "2h", 2))
    assert changes(both, "2027-01-04T00:00", 4) == [("04 07:00", 2), ("04 11:00", 6), ("04 12:00", 2), ("04 18:00", 0)]
    always = pool(("* * * * *", "5m", 2))
    assert (min_at(always, utc("2027-01-04T00:00")), changes(always, "2027-01-04T00:00", 1)) == (2, [])


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"cron": "0 30 8 * * 1-5"}, "cron: must have the five fields"),
        ({"cron": "30 25 * * *"}, "cron: has a bad hour"),
        ({"cron": "0 0 30 2 *"}, "cron: has a bad day-of-month"),
        ({"for": "10"}, "for: must be a time with its unit"),
        ({"for": "5s"}, "for: must be at least 1m"),
        ({"min": 11}, "above the pool's max of 10"),
        ({"timezone": "Europe/Berln"}, "Did you mean Europe/Berlin?"),
        ({"timezone": "../../etc/passwd"}, "must be a time zone's name"),
        ({"duration": "1h"}, "The keys here are cron, for, min, timezone"),
    ],
)
def test_a_mistake_is_named(entry, words):
    with pytest.raises(Invalid) as raised:
        clusters.spec(schedule=[{"cron": "30 8 * * *", "for": "1h", "min": 1} | entry])
    assert words in str(raised.value)


@pytest.mark.parametrize("scheduler", ["none", "symphony", "lsf"])
def test_nodes_come_for_the_time_and_go_after_it(scheduler):
    world = World(scheduler=scheduler)
    world.apply(scheduler=scheduler, schedule=soon(world))
    shown = world.status().pools[0].schedule
    assert (shown.min, shown.next_min, world.vms()) == (0, 2, [])
    world.wait(360, step=5)
    assert (len(world.vms()), world.status().pools[0].schedule.next_at) == (2, shown.next_at + timedelta(minutes=10))
    world.wait(480, step=10)
    assert len(world.vms()) == 2
    world.wait(180, step=5)
    assert world.vms() == []


def test_grid_engines_service_is_told_the_min_of_the_moment():
    world = World(scheduler="gridengine")
    world.apply(scheduler="gridengine", schedule=soon(world))
    seen = []
    for _ in range(3):
        seen.append((overview(world.records(), False).pools[0].min, len(world.vms())))
        world.wait(480, step=10)
    assert seen == [(0, 0), (2, 2), (0, 2)]


def test_on_slurm_the_lines_spare_every_scheduled_node_and_we_close_each_when_it_is_idle_after_its_time():
    world = World(scheduler="slurm")
    world.apply(scheduler="slurm", min=1, schedule=soon(world, least=3))
    given = layout_of(world.records()).spec
    assert never_suspended(given) == ["lab-cpu-1", "lab-cpu-2", "lab-cpu-3"]
    assert "schedule" not in given.pools["cpu"].model_dump()

    def orders(seconds, **nodes):
        world.snapshot(**nodes)
        world.wait(seconds, step=5)
        return [order for order in world.snapshot(**nodes) if order[0] != "address"]

    assert orders(20, off="lab-cpu-[1-4]") == [("wake", "lab-cpu-1")]
    world.start("lab-cpu-1")
    assert orders(300, idle="lab-cpu-1", off="lab-cpu-[2-4]") == [("wake", "lab-cpu-2"), ("wake", "lab-cpu-3")]
    world.start("lab-cpu-[2-4]")
    assert orders(420, idle="lab-cpu-[1-2,4]", busy="lab-cpu-3") == []
    assert orders(240, idle="lab-cpu-[1-2,4]", busy="lab-cpu-3") == [("close", "lab-cpu-2")]
    assert orders(330, idle="lab-cpu-[1,3-4]", off="lab-cpu-2") == [("close", "lab-cpu-3")]


@pytest.mark.parametrize("sizes", [["Standard_D4s_v5"], [{"name": "Standard_D4s_v5", "slots": 1}]])
@pytest.mark.parametrize(("count", "environment", "warm"), [(1, {}, 1), (3, {}, 2), (1, {"rc_account": "risk"}, 0)])
def test_a_providers_request_takes_warm_machines_first_and_they_outlast_the_schedule(sizes, count, environment, warm):
    world = World(scheduler="symphony")
    world.apply(scheduler="symphony", sizes=sizes, schedule=soon(world, minutes=1))
    world.wait(90, step=2)
    before = {vm.name for vm in world.vms()}
    data = {"pool": "cpu", "count": count, "lend": True, "environment": {"template_id": "cpu"} | environment}
    event = {"id": "req-1", "type": "nodetide.scale-up", "source": "/clusters/lab", "time": world.runtime.now()}
    lending.ask(world.context, "lab", event | {"data": data}, dry_run=False)
    world.wait(20)
    (progress,) = lending.progress_of(world.records(), ["req-1"])
    given = {machine.vm for machine in progress.machines if machine.lent}
    assert (progress.state, progress.ready, len(given), len(given & before)) == ("complete", count, count, warm)
    world.wait(900, step=10)
    assert {vm.name for vm in world.vms()} == given
