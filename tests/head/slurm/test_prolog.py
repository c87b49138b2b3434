"""The prolog's script against the service's side of it. Real Slurm is in end_to_end."""

import os
import subprocess

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodetide.head.home import head_folder
from nodetide.head.slurm.commands import Job
from nodetide.head.slurm.nodes import SlurmNode
from nodetide.head.slurm.prolog import MOST_WAITING, PrologFiles
from nodetide.head.slurm.scripts import note_site_prolog, prolog_path, write_hook_scripts
from nodetide.head.slurm.site import read_site_conf
from nodetide.model.hostlist import expand, fold
from tests.support.depth import examples
from tests.support.stack import eventually


class Head:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.program("scontrol", f'echo "$@" >>"{folder}/scontrol-calls"')
        write_hook_scripts()
        self.prologs = PrologFiles("lab")
        self.prologs.waiting()
        self.has(cold="lab-cpu-[2,10-12]", up="lab-cpu-[1,3-9,13]")

    def program(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)
        return self.folder / name

    def has(self, cold, up="", timeout=None):
        flags = dict.fromkeys(expand(cold), "powering_up") | dict.fromkeys(expand(up), "idle")
        self.prologs.publish({n: SlurmNode(n, frozenset([flag]), None, 1, 1) for n, flag in flags.items()}, timeout)

    def start(self, job, nodes):
        variables = {"SLURM_JOB_ID": str(job), "SLURM_JOB_NODELIST": nodes}
        self.started.append(subprocess.Popen([prolog_path()], env=variables))
        return self.started[-1]

    def waits(self, job, nodes):
        prolog = self.start(job, nodes)
        eventually(lambda: prolog.poll() is not None or str(job) in self.prologs.waiting(), pause=0.005)
        assert prolog.poll() in (None, 0)
        return prolog if prolog.poll() is None else None

    def loses_its_service(self):
        for end in self.prologs._ends.values():
            os.close(end)
        self.prologs._ends.clear()


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.setenv("NODETIDE_HOME", str(tmp_path / "it's $HOME [x]"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    head = Head(tmp_path)
    yield head
    head.loses_its_service()
    assert {prolog.wait(30) for prolog in head.started} <= {0, 3, -9}


NAMES = [f"{stem}{number}" for stem in ("lab-cpu-", "lab-gpu2-", "own", "n00") for number in (1, 2, 3, 9, 10, 11, 13)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=examples(40))
@given(st.sets(st.sampled_from([*NAMES, "login", "r1n2-ib"]), min_size=1, max_size=6))
def test_it_waits_exactly_if_one_of_the_jobs_nodes_is_cold_and_until_the_service_lets_go(head, nodes):
    prolog = head.waits(7, fold(nodes))
    assert bool(prolog) == bool(nodes & expand("lab-cpu-[2,10-12]"))
    head.prologs.let_go({"7"})
    assert head.started[-1].wait(30) == 0


def test_an_array_gets_a_bounded_number_of_prologs_and_they_start_no_program(head):
    prologs = [head.start(job, "lab-cpu-2") for job in range(MOST_WAITING + 30)]
    eventually(lambda: sum(prolog.poll() is None for prolog in prologs) == len(head.prologs.waiting()) <= MOST_WAITING)
    while len(head.prologs.waiting()) < MOST_WAITING:
        assert head.waits(len(head.started), "lab-cpu-2")
    assert head.waits(9000, "lab-cpu-2") is None
    assert not [prolog for prolog in head.started if prolog.poll() is None and psutil.Process(prolog.pid).children()]
    assert not (head.folder / "scontrol-calls").exists()


def test_the_place_of_a_prolog_that_slurm_kills_is_free_again(head):
    prolog = head.waits(7, "lab-cpu-2")
    prolog.kill()
    prolog.wait()
    assert (head.prologs.waiting(), list((head_folder("lab") / "prolog/jobs").iterdir())) == (set(), [])


def test_without_the_service_it_ends_and_makes_its_job_no_requeue_again(head):
    prolog = head.waits(7, "lab-cpu-2")
    head.prologs.mark_no_requeue(Job("5_2", "CONFIGURING", set(), number="7"))
    head.loses_its_service()
    assert (prolog.wait(15), head.start(8, "lab-cpu-2").wait(15)) == (0, 0)
    assert (head.folder / "scontrol-calls").read_text() == "update JobId=5_2 Requeue=0\n"


def test_it_ends_before_the_sites_prolog_timeout_although_the_service_is_alive(head):
    prolog = head.waits(7, "lab-cpu-2")
    head.has(cold="lab-cpu-2", timeout=8)
    eventually(lambda: "7" not in head.prologs.waiting(), patience=15)
    assert prolog.wait(15) == 0


@pytest.mark.parametrize(("release", "runs_it"), [((22, 5), True), ((23, 11), True), ((24, 5), False)])
def test_where_slurm_runs_only_one_prolog_ours_runs_the_sites(head, monkeypatch, release, runs_it):
    own = head.program("site.sh", 'echo "$SLURM_JOB_ID" >>"$(dirname "$0")/seen"; test "$SLURM_JOB_ID" = 7 || exit 3')
    (head.folder / "slurm.conf").write_text(f'PrologSlurmctld={own}\nPrologSlurmctld="{prolog_path()}"\n')
    monkeypatch.setenv("SLURM_CONF", str(head.folder / "slurm.conf"))
    note_site_prolog(read_site_conf(), release)
    # An edit that Slurm has not read yet, and that names nothing.
    (head.folder / "slurm.conf").write_text(f'PrologSlurmctld={own}.new\nPrologSlurmctld="{prolog_path()}"\n')
    note_site_prolog(read_site_conf(), release)
    assert head.waits(7, "lab-cpu-2")
    assert (head.start(8, "own1").wait(15), (head.folder / "seen").exists()) == (3 * runs_it, runs_it)
