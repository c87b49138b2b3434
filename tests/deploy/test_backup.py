"""Never edit a file in formats/: add one for a new format."""

import gzip
from pathlib import Path

import pytest

from nodetide.control.admin import backups
from nodetide.deploy.backup_file import origin_of, rows_in, write_backup
from nodetide.model.errors import BadInput
from nodetide.model.records import rows
from nodetide.sim.harness import Crash
from tests.support.world import World

RELEASED = sorted(Path(__file__).with_name("formats").glob("backup-*.jsonl"))


def saved_from(world):
    found = []
    for table in ("records", "history"):
        last = "", ""
        while page := backups.rows_after(world.context, table, *last):
            found, last = found + page, (page[-1].partition, page[-1].key)
    return found


def restore(world, saved):
    backups.take_rows(world.context, saved)
    return backups.finish_restore(world.context, "lab")


def lose_the_records(world):
    world.store.partitions.clear()


def test_vms_made_since_the_backup_are_adopted_and_those_gone_since_stay_gone():
    world = World().start("lab-cpu-[1-2]")
    saved = saved_from(world)
    world.down("lab-cpu-1")
    world.start("lab-cpu-3")
    vms = set(world.cloud.vms)
    lose_the_records(world)

    result = restore(world, saved)
    assert (result.was_lost, set(result.adopted), result.left) == (True, vms, {})
    # Far past the idle timeout: nobody has said that they are idle.
    world.wait(1800, step=30)
    assert (set(world.cloud.vms), world.states()) == (vms, {"lab-cpu-2": "ready", "lab-cpu-3": "ready"})
    world.start("lab-cpu-1")
    world.post("node-health", idle="lab-cpu-[2-3]")
    world.wait(900, step=30)
    assert not vms & set(world.cloud.vms)


@pytest.mark.parametrize("launch", ["single", "bulk"])
def test_a_restore_just_after_a_burst_adopts_the_vms_that_azure_does_not_list_yet(launch):
    world = World(launch=launch).start("lab-cpu-[1-4]")
    saved = saved_from(world)
    world.apply(launch="single")
    world.start("lab-cpu-[5-8]")
    lose_the_records(world)
    world.cloud.seconds.list_lag = 20
    assert len(restore(world, saved).adopted) == 8


def test_one_that_has_no_trace_at_all_yet_is_adopted_when_it_shows(monkeypatch):
    world = World()
    saved = saved_from(world)
    world.start("lab-cpu-1")
    lose_the_records(world)
    world.cloud.seconds.list_lag = 20
    monkeypatch.setattr(world.cloud, "parts_page", lambda *_: ([], None))
    assert restore(world, saved).adopted == []
    world.up(1)
    world.wait(60)
    assert (world.nodes()["lab-cpu-1"].busy, world.vms("lab-cpu-1")[1:]) == (True, [])


def test_an_agent_that_the_backup_knows_is_heard_again():
    world = World().start("lab-cpu-1")
    saved = saved_from(world)
    lose_the_records(world)
    restore(world, saved)
    assert world.report(world.vms()[0]) == "proceed"


def test_a_restore_over_living_records_changes_nothing():
    world = World().start("lab-cpu-1")
    saved = saved_from(world)
    world.apply(max=5)
    world.start("lab-cpu-2")
    nodes, vms = world.nodes(), set(world.cloud.vms)
    result = restore(world, saved)
    assert (result.was_lost, result.adopted, world.cluster().spec.pools["cpu"].max) == (False, [], 5)
    assert (world.nodes(), set(world.cloud.vms)) == (nodes, vms)
    assert not [key for key in world.stored() if key.startswith(rows.STAGED)]


def test_a_restore_that_dies_at_any_call_deletes_nothing_doubles_nothing_and_can_be_run_again():
    for survived in range(200):
        world = World(min=2)
        world.wait(70)
        saved, vms = saved_from(world), set(world.cloud.vms)
        lose_the_records(world)
        world.crash_at("", skip=survived)
        try:
            restore(world, saved)
        except Crash:
            world.wait(120, step=30)
            restore(world, saved)
        else:
            break
        world.wait(120, step=30)
        assert (set(world.cloud.vms), len(world.states()), world.cluster().paused) == (vms, 2, False)
    assert 5 < survived < 199


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_a_released_backup_restores(path, tmp_path):
    (file := tmp_path / "b.gz").write_bytes(gzip.compress(path.read_bytes()))
    world = World()
    lose_the_records(world)
    assert origin_of(file).deployment == "test"
    assert restore(world, list(rows_in(file))).was_lost
    assert (world.cluster().spec.pools["cpu"].max, world.outcome()) == (7, ("complete", 2, None))


def repacked(change):
    return lambda whole: gzip.compress(b"".join(change(gzip.decompress(whole).splitlines(keepends=True))))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda whole: whole[:-20], "cut off"),
        (gzip.decompress, "not in gzip"),
        (lambda whole: b"", "not a backup"),
        (repacked(lambda lines: lines[:-1]), "lacks some of its rows"),
        (repacked(lambda lines: lines[:2] + lines[3:]), "lacks some of its rows"),
        (repacked(lambda lines: [*lines[:2], b"{\n", *lines[3:]]), "at line 3"),
        (repacked(lambda lines: [lines[0].replace(b":1,", b":2,"), *lines[1:]]), "newer nodetide"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(tmp_path, damage, words):
    world, file = World().start("lab-cpu-1"), tmp_path / "b.gz"
    write_backup(file, backups.origin_of(world.context), saved_from(world))
    assert list(rows_in(file)) == saved_from(world)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(BadInput, match=words):
        _ = origin_of(file), list(rows_in(file))
