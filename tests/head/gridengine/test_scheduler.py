"""What the service makes of Grid Engine's output. The real one is in end_to_end."""

from collections import Counter

import pytest

from nodetide.model.errors import OperationFailed
from nodetide.model.records import rows
from nodetide.sim.compute.faults import Shortage
from nodetide.sim.trial.cell import PaperCell
from tests.support.clusters import pool
from tests.support.paper_cell import Service
from tests.support.world import World

NODE = "lab-cpu-1"
POOLS = {
    "cpu": pool(idle_timeout="1m", boot_timeout="2m"),
    "gpu": pool(sizes=["Standard_NC4as_T4_v3"], attributes={"fabric": "ib"}),
}


@pytest.fixture
def start(tmp_path):
    def start(pools=POOLS):
        cell, world = PaperCell(), World(scheduler="gridengine", pools=pools)
        return cell, world, Service(world, cell, tmp_path)

    return start


@pytest.fixture
def one_idle(start):
    cell, world, service = start()
    job = cell.submit()
    service.run(10)
    job.state = ""
    assert (cell.groups["@lab-cpu"], cell.hosts[NODE]) == (
        {NODE, "lab-standby"},
        "slots=4,h_vmem=15360M,exclusive=true",
    )
    return cell, world, service


def until_disabled(cell, service):
    for _ in range(120):
        if cell.disabled:
            return
        service.run(1)
    pytest.fail("no queue was disabled")


@pytest.mark.parametrize(
    ("job", "nodes"),
    [
        ({"tasks": "1-9:2,20,30-32"}, {"cpu": 3}),
        ({"pe": ("m*", "9-40")}, {"cpu": 3}),
        ({"pe": ("smp", "4"), "asks": {"mem_free": "12G"}}, {"cpu": 1}),
        ({"pe": ("mpi", "4"), "asks": {"h_vmem": "7000m"}}, {"cpu": 2}),
        ({"tasks": "1-2", "asks": {"exclusive": "true", "licence": "1", "arch": "lx-*", "h_rt": "86400"}}, {"cpu": 2}),
        ({"tasks": "1-2", "asks": {"gpu": "1"}}, {"gpu": 2}),
        ({"asks": {"fabric": "ib|roce"}}, {"gpu": 1}),
        ({"queue": "*@@lab-gpu"}, {"gpu": 1}),
        ({"asks": {"hostname": "lab-gpu-*"}}, {"gpu": 1}),
        ({"asks": {"hostname": "(lab-gpu-*|other-*)&!lab-gpu-7.corp"}}, {"gpu": 1}),
        ({"pe": ("two", "5-8")}, {"cpu": 2}),
        ({"tasks": "1-44"}, {"cpu": 10, "gpu": 1}),
    ],
)
def test_a_job_gets_the_nodes_that_it_asks_for_and_gets_them_once(start, job, nodes):
    cell, world, service = start()
    cell.submit(**job)
    service.run(15)
    assert (Counter(node.pool for node in world.nodes().values()), len(world.tried)) == (nodes, sum(nodes.values()))


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"state": "hqw"}, "is held"),
        ({"state": "Eqw"}, "error state"),
        ({"pe": ("smp", "5")}, "has the slots, memory"),
        ({"pe": ("smp", "4"), "asks": {"h_vmem": "4G"}}, "has the slots, memory"),
        ({"pe": ("mpi", "1000")}, "mpi has 999 slots"),
        ({"pe": ("mpi", "2"), "queue": "*@@lab-gpu"}, "gpu: its queue all.q lacks the parallel environment mpi"),
        ({"pe": ("two", "3")}, "cannot give 3"),
        ({"asks": {"arch": "sol-sparc64"}}, "lack arch=sol-sparc64"),
        ({"queue": "long.q"}, "cpu, gpu: it is not in long.q"),
        ({"asks": {"h_rt": "86401"}}, "allows h_rt=24:00:00"),
        ({"asks": {"gpu": "2"}}, "its hosts lack gpu=2"),
        ({"asks": {"h_vmem": "INFINITY"}}, "has the slots, memory"),
    ],
)
def test_a_job_that_cannot_start_starts_nothing_and_why_says_so(start, job, words):
    cell, world, service = start()
    cell.submit(**job)
    service.run(3)
    assert (world.tried, words in world.why("1").reason.message) == ([], True)


def test_a_pool_whose_queue_does_not_exist_starts_nothing(start):
    cell, world, service = start({"cpu": pool(queue="cloud.q")})
    cell.submit()
    service.run(3)
    assert (world.tried, "cloud.q, which does not exist" in world.why("1").reason.message) == ([], True)


def test_the_sites_own_free_slots_get_their_turn_first(start):
    cell, world, service = start()
    cell.hosts["own"], cell.groups["@site"] = "", {"own"}
    cell.submit(tasks="1-4")
    service.run(30)
    assert world.tried == []
    service.run(10)
    assert (len(world.tried), "own" in cell.hosts) == (1, True)


def test_when_a_size_runs_out_the_jobs_are_packed_again_for_the_next(start):
    cell, world, service = start({"cpu": pool(sizes=["Standard_D8s_v5", "Standard_D2s_v5"])})
    world.cloud.faults.shortages.append(Shortage("Standard_D8s_v5"))
    cell.submit(pe=("smp", "8"))
    cell.submit(tasks="1-6")
    service.run(20)
    assert (Counter(world.tried), world.why("1").reason.kind) == ({("D8s",): 2, ("D2s",): 3}, "capacity")


def test_a_job_that_lands_just_before_the_queue_is_disabled_keeps_its_node(one_idle):
    cell, world, service = one_idle
    until_disabled(cell, service)
    cell.submit(state="r", host=NODE)
    service.restart()
    service.run(600, step=10)
    assert (cell.disabled, world.states(), len(world.tried)) == (set(), {NODE: "ready"}, 1)


def test_a_node_that_is_being_closed_stays_for_a_job_that_could_use_it(one_idle):
    cell, world, service = one_idle
    until_disabled(cell, service)
    cell.submit()
    service.run(300, step=10)
    assert (cell.disabled, world.states(), len(world.tried)) == (set(), {NODE: "ready"}, 1)


def test_an_idle_node_is_disabled_looked_at_again_removed_and_only_then_deleted(one_idle):
    cell, world, service = one_idle
    cell.changes.clear()
    until_disabled(cell, service)
    assert (cell.changes, world.states()) == (["qmod -d"], {NODE: "ready"})
    service.run(10)
    assert (cell.changes, world.vms()) == (["qmod -d", "qconf -dattr", "qconf -de"], [])


def test_the_minimum_stays_and_an_admins_disabling_is_not_undone(start):
    cell, world, service = start({"cpu": pool(min=1, idle_timeout="10s")})
    world.up(2)
    service.run(120, step=2)
    (node,) = cell.hosts
    cell.disabled.add(node)
    service.run(120, step=10)
    assert (world.states(), cell.disabled) == ({node: "ready"}, {node})


def test_a_job_that_grid_engine_will_not_start_does_not_keep_its_node_for_ever(one_idle):
    cell, world, service = one_idle
    cell.submit()
    service.run(900, step=20)
    assert (world.vms(), len(world.tried), world.why("2").reason.code) == ([], 1, "JobNotStarted")
    service.run(1800, step=20)
    assert len(world.tried) == 2


def test_a_daemon_that_never_joins_is_a_boot_failure_and_opens_the_breaker(start):
    cell, world, service = start({"cpu": POOLS["cpu"]})
    cell.silent.update(f"lab-cpu-{number}" for number in range(1, 11))
    cell.submit()
    service.run(700, step=5)
    # The fourth was asked for while the third was being released.
    assert (len(world.tried), world.vms(), world.why("1").reason.code) == (4, [], "BootBreakerOpen")


def test_an_unhealthy_node_is_disabled_and_returns_when_it_recovers(start):
    cell, world, service = start({"cpu": pool(min=3)})
    service.run(70)
    world.report(*world.vms(NODE), "unhealthy")
    service.run(5)
    assert cell.disabled == {NODE}
    world.report(*world.vms(NODE), "healthy")
    service.run(5)
    assert (cell.disabled, len(cell.hosts), len(world.tried)) == (set(), 3, 3)


@pytest.mark.parametrize(("is_gone", "state"), [(True, "Rq"), (False, "r")])
def test_jobs_are_rescheduled_only_if_azure_no_longer_has_the_machine(one_idle, is_gone, state):
    cell, world, service = one_idle
    job = cell.submit(state="r", host=NODE)
    if is_gone:
        world.cloud.remove(world.vms()[0].name)
    del world.store.partitions["lab"][rows.node_key(NODE)]
    service.run(90, step=10)
    assert job.state == state


SPOILED = {
    "cut off": lambda output: output[: -len("</job_info>")],
    "empty": lambda _: b"",
    "an error with exit code 0": lambda _: b"<comunication_error><AN_text>no qmaster</AN_text></comunication_error>",
}


@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
@pytest.mark.parametrize("program", ["qstat", "qhost"])
def test_a_failed_listing_is_never_read_as_no_jobs(one_idle, program, spoil):
    cell, world, service = one_idle
    until_disabled(cell, service)
    cell.changes.clear()
    cell.spoil = lambda command, output: spoil(output) if command[0] == program else output
    with pytest.raises(OperationFailed, match=program):
        service.run(1)
    world.wait(3600, step=60)
    assert (cell.changes, world.states()) == ([], {NODE: "ready"})


def test_a_job_that_shuns_one_node_gets_another(one_idle):
    cell, world, service = one_idle
    cell.submit(asks={"hostname": f"!{NODE}"})
    service.run(15)
    assert [*world.states()] == [NODE, "lab-cpu-2"]


def test_a_pool_with_a_forced_resource_is_only_for_jobs_that_ask_for_it(start):
    cell, world, service = start({"rare": pool(attributes={"special": True}), "cpu": pool()})
    cell.submit()
    service.run(15)
    assert [*world.states()] == [NODE]
    cell.submit(asks={"special": "true"})
    service.run(15)
    assert [*world.states()] == [NODE, "lab-rare-1"]


@pytest.mark.parametrize("state", ["E", "D"])
def test_a_queue_that_takes_no_job_does_not_start_node_after_node(start, state):
    cell, world, service = start({"cpu": POOLS["cpu"]})
    cell.state_of_all = state
    cell.submit()
    service.run(5)
    service.run(500, step=10)
    assert (len(world.tried), world.vms(), world.why("1").reason.code) == (1, [], "QueueTakesNoJob")
    cell.state_of_all = ""
    service.run(300, step=10)
    assert len(world.vms()) == 1


def test_changed_attributes_and_a_new_host_group_reach_a_live_host(one_idle):
    cell, world, service = one_idle
    world.apply(scheduler="gridengine", pools={"cpu": pool(attributes={"fabric": "ib"}, host_group="fast")})
    service.run(3)
    assert ("fabric=ib" in cell.hosts[NODE], NODE in cell.groups["@fast"]) == (True, True)


def test_a_host_of_the_site_that_is_named_like_a_node_is_left_alone(start):
    cell, _, service = start()
    cell.hosts["lab-login-1"], cell.groups["@site"] = "", {"lab-login-1"}
    job = cell.submit(state="r", host="lab-login-1")
    service.run(5)
    assert (job.state, "lab-login-1" in cell.hosts, cell.disabled) == ("r", True, set())


@pytest.mark.parametrize("listing", ["ha", "prs"])
def test_a_job_with_a_later_start_time_starts_no_vm_whenever_it_is_submitted(start, listing):
    def submit_just_after(command, output):
        if listing in command and not cell.jobs:
            cell.submit(start_time=2**33)
        return output

    cell, world, service = start()
    cell.spoil = submit_just_after
    service.run(10)
    assert (len(cell.jobs), world.tried) == (1, [])


def test_a_job_whose_start_time_has_passed_gets_its_vm(start):
    cell, world, service = start()
    cell.submit(start_time=1)
    service.run(10)
    assert len(world.tried) == 1
