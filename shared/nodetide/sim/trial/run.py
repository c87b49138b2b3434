"""One seed: some minutes of work and faults, then calm until the VMs are what is wanted."""

import logging
import traceback
from dataclasses import dataclass
from functools import partial
from random import Random

from nodetide.control.admin.dead_letters import dead_letters
from nodetide.control.cloud.vm_spec import set_of
from nodetide.control.reports import queries
from nodetide.control.reports.history import archived
from nodetide.core.scale_sets.bulk import FEWEST_FOR_AUTO
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.cluster_checks import parse_cluster
from nodetide.model.records import rows
from nodetide.model.records.ledger import Resources
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.scale_sets import ScaleSet
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.compute.faults import Faults
from nodetide.sim.trial import admin
from nodetide.sim.trial.engine import Broken, Engine
from nodetide.sim.trial.host import LONGEST_DELAY
from nodetide.sim.trial.on_gridengine import OnGridEngine
from nodetide.sim.trial.on_loan import OnLoan
from nodetide.sim.trial.on_slurm import OnSlurm
from nodetide.sim.trial.sites import ByCount, ByName, Site
from nodetide.sim.trial.stage import Stage
from nodetide.sim.trial.troubles import LONGEST_ROLLBACK, add_strangers, make_trouble, note_late_vms, roll_back

_SITES: list[type[Site]] = [OnSlurm, ByName, ByCount, OnLoan, OnGridEngine]
_LAUNCHES = ["single", "bulk"]
_ACTIONS, _TROUBLES, _TROUBLED_SECONDS = 10, 6, 150
# Long enough for an open breaker, and then for every job in the queue.
_LONGEST_RECOVERY = 3 * 3600
_SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"


@dataclass(frozen=True)
class Result:
    seed: int
    failure: str | None
    story: list[str]


def run_seed(seed: int) -> Result:
    engine, failure = Engine(seed), None
    logging.disable()
    try:
        kind, launch = _SITES[seed % len(_SITES)], _LAUNCHES[seed // len(_SITES) % len(_LAUNCHES)]
        engine.run(partial(_direct, engine, kind, launch, _scale_of(seed)))
    except Broken as broken:
        failure = str(broken)
    except Exception as error:
        engine.story += traceback.format_exc().splitlines()
        failure = f"The code raised {error!r}."
    finally:
        logging.disable(logging.NOTSET)
    return Result(seed, failure, engine.story)


def _scale_of(seed: int) -> int:
    """Large clusters are slow to run, so only the last ten seeds of each 200 have 16 nodes, and of each 2,000, 200."""
    return 50 if seed % 2000 >= 1990 else 4 if seed % 200 >= 190 else 1


def _any_cluster(random: Random, kind: type[Site], launch: str, scale: int) -> ClusterSpec:
    # The model of Grid Engine gives each host four slots.
    sizes = ["Standard_D4s_v5", "Standard_F4s_v2", *["Standard_D2s_v5"] * (kind is not OnGridEngine)]
    sizes = random.sample(sizes, random.randint(1, len(sizes)))
    limits = random.choice([{}, {"max_cores": random.choice([8, 12]) * scale}, {"max_hourly_cost": scale}])
    has_prices = "max_hourly_cost" in limits or random.random() < 0.5
    network = "providers/Microsoft.Network/virtualNetworks/hpc/subnets/compute"
    pool = {
        "sizes": [{"name": size, "price": SKUS[size.lower()].vcpus / 10 if has_prices else None} for size in sizes],
        "image": "a:b:c:1",
        "max": 4 * scale,
        "launch": "auto" if launch == "bulk" and 4 * scale >= FEWEST_FOR_AUTO else launch,
        "min": 0 if kind is ByName else random.choice([0, 0, 1]),
        "priority": random.choice(["regular", "spot", "spot-first"]),
        "zones": random.choice([[], [1, 2]]),
        "idle_timeout": "1d" if kind is ByName else "40s",
        "boot_timeout": "1m",
    }
    if kind is OnLoan:
        pool["sizes"] = [
            {"name": size, "price": 0.1 * n, "slots": n} for size in sizes for n in [SKUS[size.lower()].vcpus]
        ]
        pool |= {"max": 14 * scale, "min": 0, "strategy": random.choice(["price", "capacity", "weighted"])}
    return parse_cluster(
        {
            "name": "lab",
            "scheduler": {OnSlurm: "slurm", OnLoan: "symphony", OnGridEngine: "gridengine"}.get(kind, "none"),
            "azure": {
                "subscription": _SUBSCRIPTION,
                "resource_group": "nodes",
                "location": "westeurope",
                "subnet": f"/subscriptions/{_SUBSCRIPTION}/resourceGroups/net/{network}",
            },
            "ssh_public_key": "ssh-ed25519 AAAA",
            "limits": limits,
            "capacity_timeout": random.choice(["10s", "1m", "5m"]),
            "pools": {"cpu": pool},
        }
    )


def _direct(engine: Engine, kind: type[Site], launch: str, scale: int) -> None:
    random = engine.random
    stage = Stage(engine, _any_cluster(random, kind, launch, scale), scale)
    site, has_rollback = kind(stage), random.random() < 0.15
    engine.tell(f"{kind.__name__} on {stage.host.transport}, with the head's clock off by {stage.skew:.0f} s")
    engine.tell(str(stage.odds))
    engine.tell(stage.spec.model_dump_json(include={"limits", "capacity_timeout", "pools"}, exclude_defaults=True))
    # After a rollback, such a VM is rightly adopted.
    add_strangers(stage, with_an_orphan=not has_rollback)
    stage.host.start_timers()
    engine.start(partial(_keep_time, stage, site))
    engine.sleep(2)
    engine.is_calm = False
    tasks = [site.act] * _ACTIONS + [partial(make_trouble, stage)] * _TROUBLES
    tasks += [partial(admin.change_the_file, stage)] * random.choice([0, 1, 1, 2])
    tasks += [partial(admin.pause_a_while, stage)] * (random.random() < 0.1)
    for task in tasks:
        engine.start(task, random.uniform(0, _TROUBLED_SECONDS))
    if has_rollback:
        engine.start(partial(roll_back, stage), random.uniform(0, _TROUBLED_SECONDS - LONGEST_ROLLBACK))
    engine.sleep(_TROUBLED_SECONDS + random.uniform(0, 60))
    engine.is_calm, stage.cloud.faults = True, Faults()
    stage.outages.wait_for_all()
    engine.tell("The faults end.")
    # Until the head's clock is past every command of the admin's, and every delayed message has come.
    engine.sleep(max(-stage.skew, LONGEST_DELAY))
    _settle(stage, site)
    _check_end(stage)
    if kind is ByCount and not has_rollback and random.random() < 0.3:
        admin.delete_the_cluster(stage)


def _settle(stage: Stage, site: Site) -> None:
    engine = stage.engine
    give_up_at = engine.seconds + _LONGEST_RECOVERY
    while unmet := _unsettled(stage) or site.unmet():
        if engine.seconds > give_up_at:
            raise Broken(f"Promise 5: hours after the last fault, there are still {unmet}.")
        if (stage.referee.was_rolled_back or stage.referee.beyond_all_margins) and not stage.host.has_events:
            admin.mend_as_status_asks(stage, site.known_idle())
        engine.sleep(31)


def _keep_time(stage: Stage, site: Site) -> None:
    while True:
        note_late_vms(stage)
        stage.cloud.tick()
        stage.ship()
        site.tick()
        stage.engine.sleep(1)


def _unsettled(stage: Stage) -> str | None:
    letters = dead_letters(stage.unexposed)
    for letter in letters:
        if letter.retry_at is None:
            raise Broken(f"Promise 5: a sound message was given up. {letter.cause}")
    records = stage.records()
    running = records.running_requests()
    if overdue := [r.id for r in running if (stage.engine.now() - r.deadline).total_seconds() > 120]:
        raise Broken(f"Promise 4: request {overdue[0]} is still running, minutes after its deadline.")
    machines = [machine for node in records.whole_state().nodes.values() for machine in node.machines]
    nodes, pool = queries.views_of(records.whole_state(), every_machine=False), records.state().ledger.pools.get("cpu")
    # Replacement rests until a new machine has been seen to boot, and while a limit would refuse a successor.
    is_over = stage.referee.over_the_limits(stage.referee.ours())
    may_stay_outdated = pool and (pool.boot_failures or pool.unreplaced or is_over)
    sets = {found.name for found in records.scan(rows.SCALE_SETS, ScaleSet)}
    causes = {
        "events under way": stage.host.has_events or stage.outbox or letters,
        "requests running": running,
        "machines in motion": any(machine.state is not MachineState.READY for machine in machines),
        "unhealthy or outdated nodes": any(n.state != "ready" or (n.outdated and not may_stay_outdated) for n in nodes),
        "records of VMs that are lost": any(not stage.referee.is_alive(machine.name_in_azure) for machine in machines),
        "VMs that came after their record": {vm.name for vm in stage.referee.ours()}
        - {m.name_in_azure for m in machines},
        "VMs yet to appear": stage.cloud.late or stage.cloud.sets.late,
        "scale sets with no machine": (sets | stage.cloud.sets.all.keys()) - {m.scale_set for m in machines},
        "NICs or disks left over": [name for name in stage.cloud.leftovers if not _lost_its_record(stage, name)],
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _lost_its_record(stage: Stage, part: str) -> bool:
    """To a rollback, before it reached the history. Such a single VM's NIC and disks are left alone."""
    vm, cluster = part.rpartition("-")[0], stage.spec.name
    return stage.referee.was_rolled_back and not (set_of(cluster, part) or archived(stage.unexposed, cluster, [vm]))


def _check_end(stage: Stage) -> None:
    for request in queries.request_views(stage.records()):
        if request.state != "complete" and request.reason is None:
            raise Broken(f"Promise 4: request {request.id} is {request.state}, and has no reason.")
    ledger, cores = stage.records().state().ledger, sum(SKUS[vm.size.lower()].vcpus for vm in stage.referee.ours())
    extra = sum(pool.extra_slots + pool.extra_draining for pool in ledger.pools.values())
    if (ledger.held.cores, ledger.leaving, ledger.grants, extra) != (cores, Resources(), [], 0):
        raise Broken(f"Promise 3: the VMs have {cores} cores, and the ledger says {ledger!r}.")
