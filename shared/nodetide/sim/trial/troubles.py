"""What Azure, people in its portal, and the head node's clock do to a run."""

from dataclasses import replace
from typing import get_args

from nodetide.adapters.vm_body import vm_body
from nodetide.control.cloud.vm_spec import CLUSTER_TAG, DEPLOYMENT_TAG, NODE_TAG
from nodetide.control.ports import NewVm
from nodetide.core.capacity.offerings import offerings_of
from nodetide.core.machines.lifecycle import LEASE_MARGIN
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.compute.faults import REGIONAL_QUOTA, SPOT_QUOTA, Calls, Mishap, Shortage
from nodetide.sim.compute.scale_sets import ModelSet
from nodetide.sim.compute.vm import ModelVm
from nodetide.sim.trial.chaos import LONGEST_STALL
from nodetide.sim.trial.stage import WORST_CLOCK, Stage

_KINDS = ["shortage"] * 4 + ["mishap"] * 6 + ["loss", "unhealthy"] * 3
_KINDS += ["quota", "throttle", "image", "lock", "cut", "relief"]
_KINDS += ["outage"] * 3 + ["clock", "false 404"] * 2
FAR_TOO_LATE = 500
LONGEST_ROLLBACK = 60


def add_strangers(stage: Stage, with_an_orphan: bool) -> None:
    """Someone else's VM, and one with our tags that the table has lost."""
    spec, (pool,) = stage.spec, stage.spec.pools
    offering = offerings_of(stage.records().cluster(), pool)[0]
    vm = NewVm("theirs", "theirs", spec.azure, offering, spec.pools[pool].image, spec.ssh_public_key, {}, "")
    tags = {DEPLOYMENT_TAG: stage.context.deployment, CLUSTER_TAG: spec.name, NODE_TAG: next(spec.node_names(pool))}
    for stranger in [vm, *[replace(vm, name="unrecorded", tags=tags)] * with_an_orphan]:
        stage.referee.strangers.add(stranger.name)
        stage.cloud.put(spec.azure.subscription, spec.azure.resource_group, stranger.name, vm_body(stranger))


def make_trouble(stage: Stage) -> None:
    stage.engine.tell(f"fault: {_inject(stage)}")


def roll_back(stage: Stage) -> None:
    engine, cluster = stage.engine, stage.spec.name
    copy, keeps_newer_rows = dict(stage.store.partitions[cluster]), engine.random.random() < 0.5
    engine.tell("admin: copies the table")
    # Most is at stake once a job runs of which the copy knows nothing.
    known, give_up_at = set(stage.referee.jobs), engine.seconds + LONGEST_ROLLBACK - 10
    while stage.referee.jobs <= known and engine.seconds < give_up_at:
        engine.sleep(1)
    engine.sleep(engine.random.uniform(0, 9))
    engine.tell(f"fault: the copy is put back{', over the newer rows' * keeps_newer_rows}")
    stage.store.put_back(cluster, copy, keeps_newer_rows)


def note_late_vms(stage: Stage) -> None:
    margin = LEASE_MARGIN.total_seconds() - LONGEST_STALL
    late: list[ModelVm | ModelSet] = [*stage.cloud.late, *stage.cloud.sets.late]
    stage.referee.beyond_all_margins.update(
        each.name for each in late if each.created_at > stage.engine.seconds + margin
    )


def _inject(stage: Stage) -> str:
    random, faults, ((name, pool),) = stage.engine.random, stage.cloud.faults, stage.spec.pools.items()
    size = random.choice(pool.sizes).name
    match random.choice(_KINDS):
        case "shortage":
            zone = random.choice([None, *pool.zones])
            faults.shortages.append(Shortage(size, random.randint(0, 1), zone, spot_only=random.random() < 0.25))
            return str(faults.shortages[-1])
        case "mishap":
            mishap: Mishap = random.choice([*get_args(Mishap), "lost-reply", "late-vm"])
            faults.mishaps[mishap] += random.randint(1, 3)
            faults.lateness = random.choice([3, 20, 60, FAR_TOO_LATE])
            return f"{mishap} for the next {faults.mishaps[mishap]}"
        case "quota":
            quota = random.choice([SKUS[size.lower()].family, REGIONAL_QUOTA, SPOT_QUOTA])
            faults.quotas[quota] = random.randint(0, 10)
            return f"the quota {quota} is {faults.quotas[quota]}"
        case "throttle":
            calls = random.choice(get_args(Calls))
            faults.throttled_until[calls] = stage.engine.seconds + random.uniform(5, 100)
            return f"{calls} calls are throttled until {faults.throttled_until[calls]:.0f}"
        case "image":
            faults.broken_pools.add(name)
            return "the image is broken"
        case "cut":
            return stage.outages.begin(["head"], random.uniform(30, 300))
        case "outage":
            return stage.outages.begin_any()
        case "clock":
            return stage.step_clock(
                0 if stage.skew else random.choice([3, WORST_CLOCK, random.uniform(-120, WORST_CLOCK)])
            )
        case "false 404" if unhidden := sorted(stage.daemons.keys() - stage.referee.once_hidden):
            missed = random.choice(unhidden)
            faults.hidden[missed] = stage.engine.seconds + 60
            stage.referee.once_hidden.add(missed)
            return f"Azure misses {missed}, in lists and in the next read"
        case "lock":
            faults.is_locked = True
            return "deletions are refused"
        case "unhealthy":
            unhealthy, is_unhealthy = (
                [vm for vm in stage.referee.ours() if random.random() < 0.7],
                random.random() < 0.8,
            )
            for vm in unhealthy:
                vm.has_lost_memory = is_unhealthy
            return f"{', '.join(vm.name for vm in unhealthy)} {'fail' if is_unhealthy else 'pass'} their health checks"
        case "loss" if vms := [vm for vm in stage.referee.ours() if vm.provisioning == "Succeeded"]:
            vm, how = random.choice(vms), random.choice(["evicted after notice", "deleted", "stopped"])
            stage.engine.tell(f"fault: {vm.name} is about to be lost")
            if how == "evicted after notice":
                vm.evict_at = stage.engine.seconds + 30
            else:
                (stage.cloud.stop if how == "stopped" else stage.cloud.remove)(vm.name)
            return f"{vm.name} is {how}"
    stage.cloud.faults = type(faults)()
    return "none for now"
