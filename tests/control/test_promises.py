"""Promises 1 to 5, checked against the cloud model's VMs while workers crash, overlap and get messages in any order."""

from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import Refused
from nodetide.core.capacity.breaker import FAILURES_IN_A_ROW, LONGEST_PAUSE
from nodetide.model.api.views import Replace
from nodetide.model.errors import NotFound
from nodetide.model.hostlist import fold
from nodetide.sim.compute.catalogue import SKUS
from nodetide.sim.compute.faults import Shortage
from nodetide.sim.harness import Crash
from tests.support.world import World

MAX, MAX_CORES, MAX_COST = 5, 14, 1.0
PRICES = {"Standard_D4s_v5": 0.3, "Standard_D2s_v5": 0.2}
names = st.sets(st.integers(1, MAX + 1).map("lab-cpu-{}".format), min_size=1).map(fold)


class Cluster(RuleBasedStateMachine):
    world = None

    @initialize(minimum=st.integers(0, 2))
    def apply(self, minimum):
        self.minimum, self.in_flight, self.jobs = minimum, [], set()
        self.world = World(
            max=MAX,
            min=minimum,
            sizes=[{"name": name, "price": price} for name, price in PRICES.items()],
            limits={"max_cores": MAX_CORES, "max_hourly_cost": MAX_COST},
            idle_timeout="30s",
            boot_timeout="1m",
        )
        self.world.cloud.on_change = lambda vm: self.promises_hold()

    @rule(nodes=names, whole=st.booleans(), at_once=st.booleans())
    def ask_by_name(self, nodes, whole, at_once):
        self.send(at_once, "scale-up", nodes=nodes, all_or_nothing=whole)

    @rule(count=st.integers(1, MAX + 1), whole=st.booleans(), at_once=st.booleans())
    def ask_by_count(self, count, whole, at_once):
        self.send(at_once, "scale-up", pool="cpu", count=count, all_or_nothing=whole)

    @rule(nodes=names, failed=st.booleans(), at_once=st.booleans())
    def release(self, nodes, failed, at_once):
        if failed:
            self.send(at_once, "failure", nodes=nodes, reason="broken")
        else:
            self.send(at_once, "scale-down", nodes=nodes)

    @rule(what=st.sampled_from(["pause", "resume", "reset", "cancel", "replace"]), which=st.integers(0, 10))
    def steer(self, what, which):
        running = [request.id for request in self.world.requests() if request.state == "running"] or ["none"]
        arguments = {
            "pause": ["admin-a", ""],
            "reset": ["cpu"],
            "cancel": [running[which % len(running)]],
            "replace": [Replace(nodes={f"lab-cpu-{which % MAX + 1}"})],
        }
        with suppress(Crash, NotFound, Refused):
            getattr(commands, what)(self.world.context, "lab", *arguments.get(what, []))

    def send(self, at_once, kind, **data):
        self.in_flight.append(self.world.message(kind, **data))
        if at_once:
            self.world.deliver(self.in_flight[-1])

    @precondition(lambda self: self.in_flight)
    @rule(which=st.integers(0, 50))
    def deliver_any_message_again(self, which):
        self.world.deliver(self.in_flight[which % len(self.in_flight)])

    @rule(which=st.integers(0, 10))
    def start_or_end_a_job(self, which):
        ready = [node for node in self.world.nodes().values() if node.state in ("ready", "draining")]
        if ready:
            node = ready[which % len(ready)]
            starts = node.vm not in self.jobs
            self.jobs.discard(node.vm)
            self.send(True, "node-health", **{"busy" if starts else "idle": node.name})
            # Without a scheduler, a job is safe from the moment that its report is on record.
            now = self.world.nodes().get(node.name)
            if starts and now and now.vm == node.vm and now.busy:
                self.jobs.add(node.vm)

    @rule(step=st.integers(0, 25))
    def crash_soon(self, step):
        self.world.crash_at("", step)

    @precondition(lambda self: self.in_flight)
    @rule(step=st.integers(0, 12), which=st.integers(0, 50), seconds=st.sampled_from([0, 2, 40]))
    def overlap_soon(self, step, which, seconds):
        self.world.interrupt("", lambda: (self.deliver_any_message_again(which), self.world.wait(seconds, 2)), step)

    @rule(fault=st.sampled_from(["lost-reply", "never-boots", "capacity"]), count=st.integers(1, 2))
    def azure_misbehaves(self, fault, count):
        if fault == "capacity":
            self.world.cloud.faults.shortages = [Shortage("Standard_D4s_v5", left=count - 1)]
        else:
            self.world.cloud.faults.mishaps[fault] = count

    @rule(seconds=st.sampled_from([1, 3, 10, 70]))
    def time_passes(self, seconds):
        self.world.wait(seconds, step=1 + seconds // 10)

    @invariant()
    def promises_hold(self):
        vms = self.world.vms()
        machines = {m.vm: m for node in self.world.records().whole_state().nodes.values() for m in node.machines}
        assert all(vm.name in machines and machines[vm.name].state != "gone" for vm in vms), "a VM has no record"
        assert self.jobs <= {vm.name for vm in vms if vm.provisioning != "Deleting"}, "a job was killed"
        assert sum(SKUS[vm.size.lower()].vcpus for vm in vms) <= MAX_CORES
        assert round(sum(PRICES[vm.size] for vm in vms), 6) <= MAX_COST
        staying = [vm.tags["nodetide-node"] for vm in vms if not machines[vm.name].is_leaving]
        assert len(set(staying)) == len(staying) <= MAX

    def teardown(self):
        """Once the trouble stops, every request ends and only the minimum is left."""
        if world := self.world:
            world.stop_interrupting()
            world.cloud.faults = type(world.cloud.faults)()
            self.jobs.clear()
            commands.resume(world.context, "lab")
            for message in self.in_flight:
                world.deliver(message)
            world.post("node-health", idle=f"lab-cpu-[1-{MAX}]")
            world.wait(600, step=10)
            if world.records().state().ledger.of_pool("cpu").boot_failures >= FAILURES_IN_A_ROW:
                world.wait(int(LONGEST_PAUSE.total_seconds()) + 120, step=10)
            assert all(request.state == "complete" or request.reason for request in world.requests())
            assert all(request.state != "running" for request in world.requests())
            assert list(world.states().values()) == ["ready"] * self.minimum
            assert (len(world.vms()), world.cloud.leftovers) == (self.minimum, {})
            assert world.records().state().ledger.grants == []


Cluster.TestCase.settings = settings(stateful_step_count=30)
TestPromises = pytest.mark.search(Cluster.TestCase)
