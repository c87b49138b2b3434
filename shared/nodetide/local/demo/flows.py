"""The main job: with Slurm, or by hand where Slurm cannot be had."""

from shlex import join

from nodetide.local.demo.stage import CLUSTER, Stage
from nodetide.local.private_slurm import PrivateSlurm
from nodetide.local.stack import Stack
from nodetide.model.errors import OperationFailed

_NODES = 3
_GREETING = "Hello from"
# Each job's name, and how many nodes it takes.
_JOBS = {"pair": 2, "single": 1}


def with_slurm(stage: Stage, suite: str | None) -> None:
    stage.start_cluster("slurm", *(["--slurm-from", suite] if suite else ["--slurm"]))
    slurm = Stack().slurm.controller
    stage.say(f"This is {slurm.run('sinfo', '--version').strip()}.", "dim")
    jobs: dict[str, str] = {}

    def watch_slurm() -> None:
        nodes = slurm.run("sinfo", "--noheader", "--Node", "--Format=NodeList:|,StateComplete:")
        stage.show_changes("slurm", _pairs(nodes.replace("+cloud", "")))
        jobs.update(_pairs(slurm.run("squeue", "--noheader", "--states=all", "--format=%j|%T")))
        stage.show_changes("job", dict(jobs))

    stage.watchers.append(watch_slurm)
    stage.until("Start the local stack and Slurm, and apply the cluster file", lambda: not stage.vms_left())

    for name, count in _JOBS.items():
        script = f"srun sh -c 'echo {_GREETING} $SLURMD_NODENAME; sleep 2'"
        command = [
            "sbatch",
            f"--job-name={name}",
            f"--nodes={count}",
            "--exclusive",
            "--output=%x.out",
            "--wrap",
            script,
        ]
        stage.say(f"$ {join(command)}", "bold")
        slurm.run(*command)
    stage.until("sbatch, resume hook, queue, function, Compute calls", lambda: stage.calls("PUT") >= _NODES)
    stage.until("The VMs boot, and their agents report", lambda: len(stage.ready_nodes()) == _NODES)
    nodes = stage.ready_nodes()
    stage.until("Slurm starts the jobs", lambda: not {"PENDING", "CONFIGURING"} & {*jobs.values()})
    stage.until("The jobs run", lambda: not {"RUNNING", "COMPLETING"} & {*jobs.values()})
    _show_output(stage, slurm, jobs, nodes)

    stage.say("The nodes are idle. Slurm suspends them after the pool's idle_timeout.", "dim")
    stage.until("The nodes idle, and Slurm calls the suspend hook", lambda: not stage.ready_nodes())
    stage.see_out(_NODES)


def by_hand(stage: Stage) -> None:
    stage.result("Slurm is not available here, so `nodetide up` and `down` stand in for its hooks.")
    stage.start_cluster("none")
    stage.done("Start the local stack and apply the cluster file")
    stage.nodetide("up", CLUSTER, "cpu", "--count", str(_NODES))
    stage.until("up, queue, function, Compute calls", lambda: stage.calls("PUT") >= _NODES)
    stage.until("The VMs boot, and their agents report", lambda: len(stage.ready_nodes()) == _NODES)
    stage.result(stage.nodetide("nodes", CLUSTER))
    stage.nodetide("down", CLUSTER, f"{CLUSTER}-cpu-[1-{_NODES}]")
    stage.see_out(_NODES)


def _show_output(stage: Stage, slurm: PrivateSlurm, jobs: dict[str, str], nodes: set[str]) -> None:
    greeted = set()
    for name in _JOBS:
        path = slurm.folder / f"{name}.out"
        lines = path.read_text().splitlines() if path.exists() else []
        stage.result("\n".join([f"Output of job {name}:", *(f"    {line}" for line in lines)]))
        greeted |= {line.split()[-1] for line in lines if line.startswith(_GREETING)}
    if jobs != dict.fromkeys(_JOBS, "COMPLETED") or greeted != nodes:
        raise OperationFailed(f"Not every job ran on its nodes: {jobs}.")


def _pairs(output: str) -> dict[str, str]:
    return {name: state.strip() for name, _, state in (line.partition("|") for line in output.splitlines())}
