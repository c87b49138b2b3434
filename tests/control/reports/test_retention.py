"""The history is read by its days, and nothing in it grows for ever."""

import dataclasses
from datetime import timedelta

import pytest

from nodetide.control.admin import backups
from nodetide.control.api.audit_log import Entry
from nodetide.control.context import Retention
from nodetide.control.reports import pruning
from nodetide.control.reports.history import archive, archived_under, machines_between
from nodetide.model.api.callers import SHARED_ADMIN
from nodetide.model.records import rows
from nodetide.model.records.backups import SavedRow
from nodetide.model.records.nodes import MachineState
from tests.support.world import World

DAY = timedelta(days=1)


def after_a_machine(**settings):
    world = World(**settings).start("lab-cpu-1")
    world.report(world.vms()[0], output="All is well.")
    Entry(world.context, SHARED_ADMIN, "up", "lab", "")
    world.down("lab-cpu-1")
    world.wait(3660, step=20)
    return world


def kinds(world):
    return {key.partition("|")[0] for stored in world.history.partitions.values() for key in stored}


def lived(machine, vm, first, last):
    timeline = {MachineState.PLANNED: first, MachineState.BOOTING: first, MachineState.GONE: last}
    return machine.model_copy(update={"vm": vm, "timeline": timeline})


def vms_between(world, since, until):
    return sorted(entry.vm for entry in machines_between(world.records(), since, until, only_failed=False))


def test_logs_go_after_ninety_days_and_what_reports_need_after_thirteen_months():
    world, for_reports = after_a_machine(launch="bulk"), {"machine", "day", "set", "usage", "audit"}
    for days, left in ((89, {"log", *for_reports}), (2, for_reports), (305, for_reports), (3, set())):
        # At no particular minute of the hour.
        world.stall(days * 86400 + 420)
        world.wait(120, step=20)
        assert kinds(world) & {"log", *for_reports} == left


@pytest.mark.parametrize(
    ("setting", "kind"), [("machines", "machine"), ("usage", "usage"), ("audit", "audit"), ("logs", "log")]
)
def test_each_period_is_a_setting_of_its_own(setting, kind):
    world = after_a_machine()
    world.context = dataclasses.replace(world.context, retention=Retention(**{setting: 7 * DAY}))
    world.stall(8 * 86400)
    world.wait(120, step=20)
    assert {"machine", "usage", "audit", "log"} - kinds(world) == {kind}


def test_a_days_report_reads_only_that_day_and_has_every_machine_that_existed_then():
    world = after_a_machine()
    (machine,), now = archived_under(world.context, "lab", ""), world.runtime.now()
    day = now.replace(hour=0, minute=0) - 100 * DAY
    for number in range(1, 200):
        archive(world.context, "lab", [lived(machine, f"short-{number}", now - number * DAY, now - number * DAY)])
    spans = {"over-night": (-0.1, 0.1), "days": (-2, 3), "months": (-80, 70), "before": (-30, -0.5), "after": (1.5, 40)}
    archive(world.context, "lab", [lived(machine, vm, day + a * DAY, day + b * DAY) for vm, (a, b) in spans.items()])
    world.history.rows_read.clear()
    assert vms_between(world, day, day + 0.99 * DAY) == ["days", "months", "over-night", "short-100"]
    assert world.history.rows_read == {"pruning": 1, "day": 2, "month": 1}


@pytest.mark.parametrize("is_restored", [False, True])
def test_an_earlier_releases_machines_are_in_every_report_before_and_after_they_are_filed(monkeypatch, is_restored):
    monkeypatch.setattr(pruning, "SCANNED_PER_SECOND", 5)
    world = after_a_machine()
    (machine,), then = archived_under(world.context, "lab", ""), world.runtime.now() - 3 * DAY
    vms = [f"old-{number:02}" for number in range(30)]
    old = [rows.Row(rows.MACHINES + vm, lived(machine, vm, then, then).model_dump_json(), format=3) for vm in vms]
    if is_restored:
        backups.take_rows(
            world.context,
            [SavedRow(table="history", partition="lab", key=row.key, format=3, body=row.body) for row in old],
        )
    else:
        world.history.commit("lab", old)
        del world.history.partitions[rows.NO_CLUSTER][rows.PRUNING]
    for _ in range(8):
        world.history.rows_read.clear()
        assert vms_between(world, then - DAY, then + DAY) == vms
        scanned = world.history.rows_read["machine"]
        world.wait(60, step=20)
    assert scanned == 0


def test_every_cluster_loses_its_old_requests_whenever_the_timer_reaches_it():
    world = after_a_machine()
    for number in range(64):
        world.post("scale-up", id=f"refused-{number}", pool="cpu", count=1000, all_or_nothing=True)
    world.stall(8 * 86400 + 1200)
    for _ in range(16):
        world.store.rows_read.clear()
        world.wait(60, step=20)
        assert world.store.rows_read["finished"] < 16
        world.stall(3540)
    assert [key for key in world.stored() if key.startswith((rows.FINISHED, rows.NODES))] == []
