"""Reading and packing 50,000 waiting Grid Engine jobs onto three pools, from text in the form that qstat gives."""

import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from xml.etree.ElementTree import XMLParser

from nodetide.head.gridengine.commands import Commands
from nodetide.head.gridengine.configuration import Complex, Configuration, Environment
from nodetide.head.gridengine.listings import JobDetails, read_jobs
from nodetide.head.gridengine.planning import Look, Planner
from nodetide.head.gridengine.shut_pools import ShutPools
from nodetide.head.gridengine.stalls import Stalls
from nodetide.model.api.head_views import Allowance, Overview, PoolOffer, SizeOffer

JOBS = 50_000
_JOB = """\
    <job_list state="pending">
      <JB_job_number>{number}</JB_job_number>
      <JAT_prio>0.55500</JAT_prio>
      <JB_name>job-{number}</JB_name>
      <JB_owner>user{owner}</JB_owner>
      <state>qw</state>
      <JB_submission_time>2027-01-04T09:00:00</JB_submission_time>
      <queue_name></queue_name>
      <master></master>
      <slots>{slots}</slots>
      <full_job_name>job-{number}</full_job_name>{environment}
      <hard_request name="h_vmem" resource_contribution="0.000000">{memory}M</hard_request>
      <hard_request name="h_rt" resource_contribution="0.000000">{seconds}</hard_request>
      <binding>NONE</binding>
    </job_list>
"""


class Recorded(Commands):
    def __init__(self, kinds: int) -> None:
        chance = random.Random(1)
        shapes = [_any_shape(chance) for _ in range(kinds)]
        jobs = b"".join(_JOB.format(number=n + 1, **shapes[n % kinds]).encode() for n in range(JOBS))
        self.listing = b"<job_info><queue_info/><job_info>%s</job_info></job_info>" % jobs

    def output(self, *command: str) -> bytes:
        return b"<job_info/>" if "ha" in command else self.listing


def _any_shape(chance: random.Random) -> dict[str, object]:
    name, slots = chance.choices([("", 1), ("smp", 4), ("smp", 8), ("mpi", 64)], [80, 10, 8, 2])[0]
    environment = f'<requested_pe name="{name}">{slots}</requested_pe>' * bool(name)
    figures = {"owner": chance.randrange(20), "memory": chance.randint(500, 7000), "seconds": chance.randint(60, 86400)}
    return figures | {"slots": slots, "environment": environment}


def _pool(name: str, vcpus: int, gib: int) -> PoolOffer:
    figures = {"vcpus": vcpus, "cores": vcpus, "memory_mib": gib * 1000, "gpus": 0, "cost": 0, "share": 0, "granted": 0}
    size = SizeOffer(name=name, slots=1, obstacle=None, **figures)
    counts = {"min": 0, "max": 5000, "free": 5000, "idle_seconds": 300, "boot_seconds": 600}
    return PoolOffer(name=name, has_slots=False, attributes={}, queue=None, host_group=None, sizes=[size], **counts)


def measure(kinds: int) -> str:
    pools, unlimited = [_pool("a", 16, 32), _pool("b", 32, 128), _pool("c", 64, 512)], Allowance(cores=None, cost=None)
    configuration = Configuration(
        complexes={
            "h_vmem": Complex("MEMORY", "<=", "YES", "0", False),
            "h_rt": Complex("TIME", "<=", "NO", "0:0:0", False),
        },
        queues={"all.q": {"hostlist": "@lab-a @lab-b @lab-c", "pe_list": "mpi smp", "h_rt": "INFINITY"}},
        environments={"mpi": Environment(99_999, "$fill_up"), "smp": Environment(99_999, "$pe_slots")},
        groups={},
        global_resources=set(),
        schedule_seconds=15,
    )
    commands, marks = Recorded(kinds), [time.perf_counter()]
    XMLParser(target=object()).feed(commands.listing)
    marks.append(time.perf_counter())
    jobs = read_jobs(commands, JobDetails(commands))
    marks.append(time.perf_counter())
    overview = Overview(pools=pools, known_pools=[], limits=unlimited, left=unlimited, machines=[])
    look = Look("lab", overview, configuration, {}, jobs, 0)
    plan = Planner(look, (), ()).plan(Stalls(), ShutPools(), {})
    marks.append(time.perf_counter())
    if plan.unmet:
        sys.exit(f"Not every job was placed: {plan.unmet[0].reason.message}")
    scanning, reading, packing = (after - before for before, after in pairwise(marks))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    times = f"packing {packing:.2f} s ({packing / scanning:.1f}x a bare scan of the XML), reading {reading:.2f} s"
    return f"  {kinds:,} kinds, {plan.new.total():,} nodes: {times}; peak {megabytes:.0f} MB"


def main() -> None:
    print(f"Grid Engine, {JOBS:,} waiting jobs (targets: 1 s, 200 MB)")
    for kinds in (500, JOBS):
        # A process for each, so that the peak is its own.
        with ProcessPoolExecutor(1) as apart:
            print(apart.submit(measure, kinds).result())


if __name__ == "__main__":
    main()
