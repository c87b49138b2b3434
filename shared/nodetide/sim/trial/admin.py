"""What the admin does to a run's cluster as a whole: changes to its file, a pause, and mending after a rollback."""

from typing import Any

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import apply_cluster, delete_cluster
from nodetide.control.admin.orphans import Orphanage
from nodetide.control.reports.status import status_of
from nodetide.model.api.views import Down, Up
from nodetide.model.config.cluster_checks import parse_cluster
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.trial.engine import Broken
from nodetide.sim.trial.stage import Stage
from nodetide.sim.trial.troubles import FAR_TOO_LATE, note_late_vms

_LONGEST_CLEAN_UP = 1200


def change_the_file(stage: Stage) -> None:
    random, document = stage.engine.random, stage.spec.model_dump(mode="json", exclude_defaults=True)
    (pool,) = document["pools"].values()
    change: dict[str, Any]
    match random.choice(["image", "image", "limits", "prices", "group"]):
        case "image":
            # So that single VMs and instances come to share a pool, as they do under `auto`.
            change = {"image": f"a:b:c:{stage.engine.unique_id()}", "launch": random.choice(["single", "bulk"])}
            pool |= change
        case "limits":
            change = {"limits": random.choice([{}, {"max_cores": random.choice([4, 8, 12]) * stage.scale}])}
            document |= change
        case "prices":
            per_core = random.choice([0.1, 0.2])
            for size in pool["sizes"]:
                size["price"] = SKUS[size["name"].lower()].vcpus * per_core
            document["limits"] = {"max_hourly_cost": stage.scale}
            change = {"price of a core": per_core, "limits": document["limits"]}
        case _:
            change = {"resource_group": f"nodes-{random.randint(1, 2)}"}
            document["azure"] |= change
    stage.engine.tell(f"admin: applies {change}")
    spec = parse_cluster(document)
    stage.persist(lambda: apply_cluster(stage.context, spec))


def pause_a_while(stage: Stage) -> None:
    stage.engine.tell("admin: pause")
    stage.persist(lambda: commands.pause(stage.context, stage.spec.name, "admin", ""))
    stage.engine.sleep(stage.engine.random.uniform(1, 60))
    stage.engine.tell("admin: resume")
    stage.persist(lambda: commands.resume(stage.context, stage.spec.name))


def mend_as_status_asks(stage: Stage, idle_nodes: set[str]) -> None:
    """The admin knows that those nodes have no job, and will get none."""
    context, cluster, referee = stage.unexposed, stage.spec.name, stage.referee
    problems = status_of(stage.records()).problems
    codes = {problem.reason.code for problem in problems}
    if "OrphansFound" in codes:
        orphanage = Orphanage(context, cluster)
        # Without a rollback, only a VM that vanished and is back may be left to the admin.
        spare = [vm for vm in orphanage.names() if referee.was_rolled_back or referee.had_been_ready(vm)]
        if spare := [vm for vm in spare if vm not in referee.jobs]:
            stage.engine.tell(f"admin: deletes the orphans {spare}")
            orphanage.delete(spare)
    if referee.was_rolled_back and "ClusterPaused" in codes:
        commands.resume(context, cluster)
    # Slurm may have had the node's daemon on an orphan, and then sets the node DOWN when that is deleted.
    down = {each.subject for each in problems if each.subject and each.reason.code == "NodeOutOfService"}
    if referee.was_rolled_back and down:
        stage.engine.tell(f"admin: down {sorted(down)}")
        commands.down(context, cluster, Down(nodes=down))
    # A late duplicate of a request that the table has lost gets machines, which no scheduler then collects.
    is_asked = "TableRestored" in codes or stage.spec.head_borrows
    if referee.was_rolled_back and is_asked and idle_nodes:
        stage.engine.tell(f"admin: down {sorted(idle_nodes)} by force")
        commands.down(context, cluster, Down(nodes=idle_nodes, force=True))


def delete_the_cluster(stage: Stage) -> None:
    """While Azure still owes it a VM, and keeps another's NIC."""
    engine, cluster, faults = stage.engine, stage.spec.name, stage.cloud.faults
    faults.mishaps.update({"late-vm": 1, "leftovers": 2})
    faults.lateness, (pool,) = FAR_TOO_LATE, stage.spec.pools
    commands.up(stage.unexposed, cluster, Up(id="the last", pool=pool, count=2))
    engine.sleep(engine.random.uniform(1, 20))
    engine.tell("admin: deletes the cluster")
    note_late_vms(stage)
    delete_cluster(stage.unexposed, cluster, force=True)
    give_up_at = engine.seconds + _LONGEST_CLEAN_UP
    while left := _left_in_azure(stage):
        if engine.seconds > give_up_at:
            raise Broken(f"Promise 5: long after the cluster was deleted, Azure still has {left}.")
        engine.sleep(31)


def _left_in_azure(stage: Stage) -> list[str]:
    cloud = stage.cloud
    vms = [vm.name for vm in (*stage.referee.ours(), *cloud.late)]
    return [*vms, *(late.name for late in cloud.sets.late), *cloud.sets.all, *cloud.leftovers]
