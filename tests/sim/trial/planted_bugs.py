"""Bugs that the simulation must catch. `python -m tests.sim.trial.planted_bugs` says how many seeds each takes."""

import dataclasses
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest

from nodetide.control.cloud import garbage
from nodetide.control.cloud.calls import Calls
from nodetide.control.cloud.scale_sets import SetMaintenance
from nodetide.control.cloud.vm_spec import groups_of, new_vm
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import CloudError
from nodetide.core import actions, facts
from nodetide.core.capacity import admission
from nodetide.core.machines import observe, release
from nodetide.core.requests import admit
from nodetide.core.scale_sets import launch
from nodetide.head.slurm.no_requeue import NoRequeue
from nodetide.sim.memory import MemoryStore
from nodetide.sim.trial.prologs import ModelPrologs
from nodetide.sim.trial.run import run_seed
from nodetide.sim.trial.slurm import Controller


def no_etag_check(patch):
    commit = MemoryStore.commit

    def blindly(store, partition, put, remove=()):
        stored = store.partitions[partition]
        fresh = [dataclasses.replace(row, etag=stored[row.key].etag if row.key in stored else None) for row in put]
        return commit(store, partition, fresh, [stored[row.key] for row in remove if row.key in stored])

    patch.setattr(MemoryStore, "commit", blindly)


def act_before_commit(patch):
    commit = ClusterRecords._commit

    def create_first(records, outcome):
        for action in outcome.actions:
            if isinstance(action, actions.Create):
                with suppress(CloudError):
                    records.context.cloud.create(new_vm(records.context, records.cluster(), action.machine))
        commit(records, outcome)

    patch.setattr(ClusterRecords, "_commit", create_first)


def ambiguous_error_taken_as_definite(patch):
    create = Calls.create

    def sure(*arguments):
        answer = create(*arguments)
        return facts.Answer("refused", answer.reason) if answer.outcome == "ambiguous" else answer

    patch.setattr(Calls, "create", sure)


def absence_from_a_list_believed(patch):
    def without_asking(calls, machines):
        return {machine.vm: facts.Observation(calls._context.runtime.now(), "absent") for machine in machines}

    patch.setattr(Calls, "look_at", without_asking)


def no_margin_after_a_lease(patch):
    patch.setattr(observe, "may_still_land", lambda machine, at: False)


def older_event_overrides_newer(patch):
    patch.setattr(release, "_release_late", lambda draft, node, fact, at: release._release_as_told(draft, node, fact))


def deleted_without_the_schedulers_close(patch):
    wind_down = release.wind_down

    def trusting_idle(draft, node):
        if node.machine and not node.wanted and not node.busy and node.machine.state != "kept":
            release.write_off(draft, node, None)
        wind_down(draft, node)

    patch.setattr(release, "wind_down", trusting_idle)


def lent_machine_taken_for_idle(patch):
    wind_down = release.wind_down

    def trusting_silence(draft, node):
        if node.machine and not node.wanted:
            node.machine.lent = False
        wind_down(draft, node)

    patch.setattr(release, "wind_down", trusting_silence)


def orphan_deleted_unasked(patch):
    def as_gone(records, names):
        for name in names:
            records.context.cloud.delete(min(groups_of(records.cluster().spec)), name)

    patch.setattr(garbage, "note_orphans", as_gone)


def leftovers_never_swept(patch):
    patch.setattr(Calls, "delete_parts", lambda calls, parts: None)


def instance_slots_freed_while_a_call_may_land(patch):
    patch.setattr(launch, "_absent", lambda draft, found, seen, is_wanted: setattr(found, "state", "closed"))


def set_deleted_on_the_word_of_a_list(patch):
    def after_a_list_that_missed_all(maintenance, lists, listed_at):
        tend(maintenance, {group: [] for group in lists} if listed_at.second % 7 == 0 else lists, listed_at)

    tend = SetMaintenance.tend
    patch.setattr(SetMaintenance, "tend", after_a_list_that_missed_all)
    patch.setattr(SetMaintenance, "_is_spent", lambda maintenance, found: found.state == "closed")


def empty_sets_never_deleted(patch):
    patch.setattr(SetMaintenance, "_see_out", lambda maintenance, found: None)


def no_requeue_job_left_to_slurm(patch):
    patch.setattr(NoRequeue, "allow_requeue", lambda *_: set())


def prolog_leaves_a_job_requeueable(patch):
    patch.setattr(ModelPrologs, "mark_no_requeue", lambda prologs, job: None)


def nodes_not_reserved_while_taken_away(patch):
    patch.setattr(Controller, "reserve", lambda controller, name, nodes: None)


def nodes_of_a_job_admitted_one_by_one(patch):
    def as_far_as_they_fit(draft, nodes, search):
        for pool, names in nodes.items():
            admission.admit(draft, pool, names, search)

    patch.setattr(admit, "admit_together", as_far_as_they_fit)


# With each, a seed that caught it. The test tries that first, and searches only if a change has moved the case.
BUGS = {
    no_etag_check: 0,
    act_before_commit: 129,
    ambiguous_error_taken_as_definite: 2,
    absence_from_a_list_believed: 0,
    no_margin_after_a_lease: 81,
    older_event_overrides_newer: 209,
    deleted_without_the_schedulers_close: 3,
    lent_machine_taken_for_idle: 3,
    orphan_deleted_unasked: 0,
    leftovers_never_swept: 4,
    instance_slots_freed_while_a_call_may_land: 6,
    set_deleted_on_the_word_of_a_list: 4,
    empty_sets_never_deleted: 4,
    no_requeue_job_left_to_slurm: 12,
    prolog_leaves_a_job_requeueable: 224,
    nodes_not_reserved_while_taken_away: 180,
    nodes_of_a_job_admitted_one_by_one: 20,
}


def first_failure(bug, seeds):
    with pytest.MonkeyPatch.context() as patch:
        bug(patch)
        return next((result for result in map(run_seed, seeds) if result.failure), None)


def hunt(seeds_for):
    with ProcessPoolExecutor() as pool:
        results = pool.map(first_failure, BUGS, map(seeds_for, BUGS))
        return {bug.__name__: result for bug, result in zip(BUGS, results, strict=True)}


if __name__ == "__main__":
    for name, caught in hunt(lambda bug: range(2000)).items():
        print(f"{name}: {f'{caught.seed + 1} seeds. {caught.failure}' if caught else 'NOT CAUGHT'}")
