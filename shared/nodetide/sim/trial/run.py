"""One seed: some minutes of work and faults, then calm until the VMs are what is wanted."""

import logging
import traceback
from dataclasses import dataclass
from functools import partial
from random import Random

from nodetide.control.admin.dead_letters import dead_letters, replay
from nodetide.control.reports import queries
from nodetide.control.triggers.poison_messages import collect_given_up
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.cluster_checks import parse_cluster
from nodetide.model.records import rows
from nodetide.model.records.ledger import Resources
from nodetide.model.records.nodes import MachineState
from nodetide.model.records.scale_sets import ScaleSet
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.compute.faults import Faults
from nodetide.sim.trial.engine import Broken, Engine
from nodetide.sim.trial.host import LONGEST_DELAY
from nodetide.sim.trial.on_loan import OnLoan
from nodetide.sim.trial.on_slurm import OnSlurm
from nodetide.sim.trial.sites import ByCount, ByName, Site
from nodetide.sim.trial.stage import Stage
from nodetide.sim.trial.troubles import add_strangers, make_trouble, note_late_vms

_SITES: list[type[Site]] = [OnSlurm, ByName, ByCount, OnLoan]
_LAUNCHES = ["single", "bulk"]
_ACTIONS, _TROUBLES, _TROUBLED_SECONDS = 10, 5, 150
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
        engine.run(
            partial(_direct, engine, _SITES[seed % len(_SITES)], _LAUNCHES[seed // len(_SITES) % len(_LAUNCHES)])
        )
    except Broken as broken:
        failure = str(broken)
    except Exception as error:
        engine.story += traceback.format_exc().splitlines()
        failure = f"The code raised {error!r}."
    finally:
        logging.disable(logging.NOTSET)
    return Result(seed, failure, engine.story)


def _any_cluster(random: Random, kind: type[Site], launch: str) -> ClusterSpec:
    sizes = random.sample(["Standard_D4s_v5", "Standard_D2s_v5", "Standard_F4s_v2"], random.randint(1, 3))
    network = "providers/Microsoft.Network/virtualNetworks/hpc/subnets/compute"
    pool = {
        "sizes": [{"name": size, "price": SKUS[size.lower()].vcpus / 10} for size in sizes],
        "image": "a:b:c:1",
        "max": 4,
        "launch": launch,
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
        pool |= {"max": 14, "min": 0, "strategy": random.choice(["price", "capacity", "weighted"])}
    return parse_cluster(
        {
            "name": "lab",
            "scheduler": {OnSlurm: "slurm", OnLoan: "symphony"}.get(kind, "none"),
            "azure": {
                "subscription": _SUBSCRIPTION,
                "resource_group": "nodes",
                "location": "westeurope",
                "subnet": f"/subscriptions/{_SUBSCRIPTION}/resourceGroups/net/{network}",
            },
            "ssh_public_key": "ssh-ed25519 AAAA",
            "limits": random.choice([{}, {"max_cores": random.choice([8, 12])}, {"max_hourly_cost": 1}]),
            "capacity_timeout": random.choice(["10s", "1m", "5m"]),
            "pools": {"cpu": pool},
        }
    )


def _direct(engine: Engine, kind: type[Site], launch: str) -> None:
    stage = Stage(engine, _any_cluster(engine.random, kind, launch))
    site = kind(stage)
    engine.tell(f"{kind.__name__}, with the head's clock off by {stage.skew:.0f} s and {stage.odds}")
    engine.tell(stage.spec.model_dump_json(include={"limits", "capacity_timeout", "pools"}, exclude_defaults=True))
    add_strangers(stage)
    stage.host.start_timers()
    engine.start(partial(_keep_time, stage, site))
    engine.sleep(2)

    engine.is_calm = False
    changes = [site.change_image] * engine.random.choice([0, 0, 1, 2])
    for task in [site.act] * _ACTIONS + [partial(make_trouble, stage)] * _TROUBLES + changes:
        engine.start(task, engine.random.uniform(0, _TROUBLED_SECONDS))
    engine.sleep(_TROUBLED_SECONDS + engine.random.uniform(0, 60))
    engine.is_calm, stage.cloud.faults = True, Faults()
    engine.tell("The faults end.")

    # Until the head's clock is past every command of the admin's, and every delayed message has come.
    engine.sleep(max(-stage.skew, LONGEST_DELAY))
    give_up_at = engine.seconds + _LONGEST_RECOVERY
    while unmet := _unsettled(stage) or site.unmet():
        if engine.seconds > give_up_at:
            raise Broken(f"Promise 5: hours after the last fault, there are still {unmet}.")
        engine.sleep(31)
    _check_end(stage)


def _keep_time(stage: Stage, site: Site) -> None:
    while True:
        note_late_vms(stage)
        stage.cloud.tick()
        site.tick()
        stage.engine.sleep(1)


def _unsettled(stage: Stage) -> str | None:
    collect_given_up(stage.unexposed)
    if letters := dead_letters(stage.unexposed):
        if faulty := [
            letter.cause for letter in letters if "dropped" not in letter.cause and "died" not in letter.cause
        ]:
            raise Broken(f"A message was dead-lettered for no fault that was injected: {faulty[0]}")
        stage.engine.tell(f"admin: replays {len(letters)} dead letters")
        replay(stage.unexposed, [letter.id for letter in letters])
    records = stage.records()
    running = records.running_requests()
    if overdue := [r.id for r in running if (stage.engine.now() - r.deadline).total_seconds() > 120]:
        raise Broken(f"Promise 4: request {overdue[0]} is still running, minutes after its deadline.")
    machines = [machine for node in records.whole_state().nodes.values() for machine in node.machines]
    nodes, pool = queries.views_of(records.whole_state(), every_machine=False), records.state().ledger.pools.get("cpu")
    # Replacement rests until a new machine has been seen to boot.
    may_stay_outdated = pool and (pool.boot_failures or pool.unreplaced)
    sets = {found.name for found in records.scan(rows.SCALE_SETS, ScaleSet)}
    causes = {
        "events under way": stage.host.events_in_flight or letters,
        "requests running": running,
        "machines in motion": any(machine.state is not MachineState.READY for machine in machines),
        "unhealthy or outdated nodes": any(n.state != "ready" or (n.outdated and not may_stay_outdated) for n in nodes),
        "records of VMs that are lost": any(not stage.referee.is_alive(machine.name_in_azure) for machine in machines),
        "VMs that came after their record": {vm.name for vm in stage.referee.ours()}
        - {m.name_in_azure for m in machines},
        "VMs yet to appear": stage.cloud.late or stage.cloud.sets.late,
        "scale sets with no machine": (sets | stage.cloud.sets.all.keys()) - {m.scale_set for m in machines},
        "NICs or disks left over": stage.cloud.leftovers,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _check_end(stage: Stage) -> None:
    for request in queries.request_views(stage.records()):
        if request.state != "complete" and request.reason is None:
            raise Broken(f"Promise 4: request {request.id} is {request.state}, and has no reason.")
    ledger, cores = stage.records().state().ledger, sum(SKUS[vm.size.lower()].vcpus for vm in stage.referee.ours())
    extra = sum(pool.extra_slots + pool.extra_draining for pool in ledger.pools.values())
    if (ledger.held.cores, ledger.leaving, ledger.grants, extra) != (cores, Resources(), [], 0):
        raise Broken(f"Promise 3: the VMs have {cores} cores, and the ledger says {ledger!r}.")
