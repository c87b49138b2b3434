"""The real control code with one cluster, in memory and on a virtual clock."""

import dataclasses
import hashlib
from contextlib import suppress
from datetime import timedelta
from itertools import count

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import apply_cluster
from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.reports import queries
from nodetide.control.reports.status import status_of
from nodetide.control.reports.why import why
from nodetide.control.triggers import timers
from nodetide.control.triggers.agents import AgentCall, Unauthorised, check_set_token, instance_slot_for
from nodetide.control.triggers.events import handle_event
from nodetide.control.triggers.work import handle_work
from nodetide.model import names
from nodetide.model.api.views import Claim, Down, Enrolment, Keep, Report, Up
from nodetide.model.hostlist import expand
from nodetide.model.messages import events, signing
from nodetide.model.messages.replies import Reply
from nodetide.model.records import rows
from nodetide.node.cloud_init import plan_in
from nodetide.sim.compute.cloud import CloudModel
from nodetide.sim.memory import MemoryQueues, MemoryStore, ModelCloud, VirtualRuntime
from tests.support import clusters


class Crash(BaseException):
    """The function's process dies here."""


class Watched:
    """A port that lets the test step in before each call."""

    def __init__(self, label, port, world):
        self._label, self._port, self._world = label, port, world

    def __getattr__(self, method):
        def call(*arguments, **options):
            self._world.before_call(f"{self._label}.{method}")
            return getattr(self._port, method)(*arguments, **options)

        return call


class World:
    def __init__(self, **settings):
        self.runtime = VirtualRuntime()
        self.cloud = CloudModel(lambda: self.runtime.now().timestamp())
        self.store, self.queues = MemoryStore(), MemoryQueues(self.runtime)
        self.calls, self.daemons, self._interruptions = [], set(), []
        self.agents_run, self.seats = True, {}
        self._ids = count(1)
        self.context = Context(
            store=Watched("store", self.store, self),
            history=Watched("history", MemoryStore(), self),
            queues=Watched("queues", self.queues, self),
            cloud=Watched("cloud", ModelCloud(self.cloud), self),
            runtime=self.runtime,
            deployment="test",
            api_url="http://127.0.0.1/api/v1",
            metadata_url="http://127.0.0.1",
            secret="s" * 32,
            admin_token="a" * 32,
        )
        # Every VM that Azure was asked for, as its size, any zone, and "spot" if it is.
        self.tried = []
        self._put, self.cloud.put = self.cloud.put, self._noting_put
        self.apply(**settings)
        self.key = self.context.head_key(self.records().cluster())

    def _noting_put(self, subscription, group, name, body):
        properties = body["properties"]
        size = properties["hardwareProfile"]["vmSize"].split("_")[1]
        self.tried.append((size, *body.get("zones", []), *["spot"] * ("priority" in properties)))
        return self._put(subscription, group, name, body)

    # Stepping in

    def interrupt(self, call, happening, skip=0):
        """Let something happen just before a call whose name starts like this."""
        self._interruptions.append([call, happening, skip])

    def crash_at(self, call, skip=0):
        def crash():
            raise Crash

        self.interrupt(call, crash, skip)

    def stop_interrupting(self):
        self._interruptions.clear()

    def before_call(self, name):
        self.calls.append(name)
        for entry in self._interruptions:
            if name.startswith(entry[0]):
                entry[2] -= 1
                if entry[2] < 0:
                    self._interruptions.remove(entry)
                    return entry[1]()
        return None

    # What users do

    def apply(self, **settings):
        return apply_cluster(self.context, clusters.spec(**settings))

    def message(self, kind, ago=0, id=None, **data):
        self.runtime.time += timedelta(milliseconds=1)
        document = {"type": f"nodetide.{kind}", "id": id or f"event-{next(self._ids)}", "data": data}
        event = events.complete_event(document, "lab", self.runtime.now() - timedelta(seconds=ago))
        return event.queue, signing.sign(events.event_bytes(event), "event", "lab", self.key).encode()

    def deliver(self, message):
        with suppress(Crash):
            handle_event(self.context, *message)

    def post(self, kind, **data):
        self.deliver(self.message(kind, **data))

    def snapshot(self, **data):
        """Returns the orders that answer it."""
        return [(order.do, order.node) for reply in self.answers_to(**data) for order in reply.orders]

    def answers_to(self, **snapshot):
        self.replies()
        self.post("node-health", snapshot=True, **snapshot)
        return self.replies()

    def up(self, count, pool="cpu", **options):
        self.runtime.time += timedelta(milliseconds=1)
        return commands.up(self.context, "lab", Up(id=f"up-{next(self._ids)}", pool=pool, count=count, **options))

    def down(self, nodes, force=False):
        self.runtime.time += timedelta(milliseconds=1)
        commands.down(self.context, "lab", Down(nodes=expand(nodes), force=force))

    def keep(self, nodes, duration):
        commands.keep(self.context, "lab", Keep(nodes=expand(nodes), duration=duration))

    def start(self, nodes):
        self.post("scale-up", nodes=nodes)
        # An agent waits a while for a head that has been heard from, and no head acts on replies here.
        self.wait(20 if self.records().state().head else 5)
        assert all(self.states()[name] == "ready" for name in expand(nodes))
        return self

    # Time

    def wait(self, seconds, step=1):
        for _ in range(0, seconds, step):
            before = self.runtime.now().timestamp()
            self.runtime.time += timedelta(seconds=step)
            self.cloud.tick()
            for offset, timer in ((0, timers.reconcile_clusters), (30, timers.reap_requests)):
                if (before - offset) // 60 < (before + step - offset) // 60:
                    with suppress(Crash):
                        timer(self.context)
            if self.agents_run:
                self.run_agents()
            self.work()

    def stall(self, seconds):
        """Time passes, and nothing runs."""
        self.runtime.time += timedelta(seconds=seconds)
        self.cloud.tick()

    def work(self):
        for delivery in self.queues.receive(names.WORK_QUEUE, 32):
            with suppress(Crash):
                handle_work(self.context, delivery.body)
                delivery.complete()

    def reconcile(self):
        timers.reconcile_clusters(self.context)
        self.work()

    def run_agents(self):
        for vm in [vm for vm in self.cloud.vms.values() if vm.runs_its_agent and vm.name not in self.daemons]:
            with suppress(Crash, Unauthorised):
                if vm.scale_set and self.claim(vm).next != "proceed":
                    continue
                if self.enrol(vm) == "proceed" and self.report(vm) == "proceed":
                    self.daemons.add(vm.name)

    def claim(self, vm):
        if vm.name in self.seats:
            return self.seats[vm.name]
        check_set_token(self.context, "lab", vm.scale_set, plan_in(vm.custom_data)["token"])
        instance_slot = instance_slot_for(self.context, "lab", vm.scale_set, Claim(name=vm.name, vm_id=vm.vm_id))
        self.seats |= {vm.name: instance_slot} if instance_slot.node else {}
        return instance_slot

    def plan_of(self, vm):
        return dict(self.seats[vm.name]) if vm.scale_set else plan_in(vm.custom_data)

    def enrol(self, vm, credential="own"):
        call = self._agent_call(vm)
        call.check_token(self.plan_of(vm)["token"])
        digest = hashlib.sha256(f"{credential}-{vm.name}".encode()).hexdigest()
        return call.enrol(Enrolment(credential_digest=digest, address=vm.address, listens=True)).next

    def report(self, vm, status="ready", **more):
        return self.agent_of(vm).report(Report(status=status, **more)).next

    def agent_of(self, vm):
        call = self._agent_call(vm)
        call.check_credential(f"own-{vm.name}")
        return call

    def _agent_call(self, vm):
        return AgentCall(self.context, *self.plan_of(vm)["url"].split("/")[-3:])

    # What is

    def records(self):
        return ClusterRecords(dataclasses.replace(self.context, store=self.store), "lab")

    def nodes(self):
        return {node.name: node for node in queries.views_of(self.records().whole_state())}

    def states(self):
        return {name: node.state for name, node in self.nodes().items()}

    def requests(self):
        return queries.request_views(self.records())

    def why(self, subject):
        return why(self.records(), subject)

    def cluster(self):
        return queries.cluster_view(self.records())

    def status(self):
        return status_of(self.records(), sees_all=True)

    def problems(self):
        return [(problem.topic, problem.reason.code) for problem in self.status().problems]

    def outcome(self, index=-1):
        request = self.requests()[index]
        return request.state, request.ready, request.reason and request.reason.code

    def vms(self, node=None):
        return [vm for vm in self.cloud.vms.values() if node in (None, vm.tags.get("nodetide-node"))]

    def replies(self):
        deliveries = self.queues.receive(names.reply_queue("lab"), 1000)
        for delivery in deliveries:
            delivery.complete()
        return [Reply.model_validate_json(signing.verify(d.body, "reply", self.key)) for d in deliveries]

    def stored(self):
        return {key: row.body for key, row in self.store.partitions["lab"].items() if key != rows.NEXT_RECONCILE}
