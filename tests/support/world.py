"""The real control code with one cluster, in memory and on a virtual clock."""

import dataclasses
import json
import sys
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count

from nodetide.control.admin import commands
from nodetide.control.admin.clusters import apply_cluster
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.ports import QueueUnreachable
from nodetide.control.reports import queries
from nodetide.control.reports.status import status_of
from nodetide.control.reports.why import why
from nodetide.control.triggers import timers
from nodetide.control.triggers.agents import Unauthorised
from nodetide.control.triggers.events import handle_event
from nodetide.control.triggers.work import handle_work
from nodetide.model import names
from nodetide.model.api.views import Down, Keep, Report, Up
from nodetide.model.errors import OperationFailed
from nodetide.model.hostlist import expand
from nodetide.model.messages import events, signing
from nodetide.model.messages.replies import Reply
from nodetide.model.records import rows
from nodetide.sim.compute.cloud import CloudModel
from nodetide.sim.harness import TIMERS, Crash, ModelAgent, context_of, signed
from nodetide.sim.memory import MemoryQueues, ModelCloud, VirtualRuntime
from nodetide.sim.memory_store import MemoryStore
from tests.support import clusters


class World:
    def __init__(self, **settings):
        self.runtime = VirtualRuntime()
        self.cloud = CloudModel(lambda: self.runtime.now().timestamp())
        self.store, self.queues = MemoryStore(self.runtime.now), MemoryQueues(self.runtime)
        self.calls, self.daemons, self._interruptions = [], set(), []
        self.agents_run, self._agents = True, {}
        self._ids, self._away = count(1), ()
        self.history = MemoryStore(self.runtime.now)
        ports = {"store": self.store, "history": self.history, "queues": self.queues, "cloud": ModelCloud(self.cloud)}
        self.context = context_of(self.runtime, ports, before=self.before_call)
        # Every VM that Azure was asked for, as its size, any zone, and "spot" if it is.
        self.tried = []
        self._put, self.cloud.put = self.cloud.put, self._noting_put
        self._send, self.queues.send = self.queues.send, self._noting_send
        self.apply(**settings)
        self.key = self.context.head_key(self.records().cluster())

    def _noting_send(self, queue, body, **times):
        # A retry would hide the bug that it is sent for.
        if body.startswith("retry ") and not isinstance(sys.exception(), OperationFailed | None):
            raise sys.exception()
        self._send(queue, body, **times)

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

    @contextmanager
    def outage(self, *ports):
        """Every call whose name starts like one of these fails meanwhile."""
        self._away = ports
        try:
            yield
        finally:
            self._away = ()

    def copy_of_table(self):
        return dict(self.store.partitions["lab"])

    def put_back(self, copy, keep_newer_rows=False):
        """As a tool does that copies tables."""
        self.runtime.time += timedelta(milliseconds=1)
        stored = self.store.partitions["lab"]
        for key in list(copy if keep_newer_rows else stored):
            stored.pop(key, None)
        for row in copy.values():
            self.store.commit("lab", [dataclasses.replace(row, etag=None)])

    def stop_interrupting(self):
        self._interruptions.clear()

    def before_call(self, port, method):
        name = f"{port}.{method}"
        self.calls.append(name)
        if name.startswith(self._away):
            raise (QueueUnreachable if port == "queues" else OperationFailed)(f"{name} answered 503.")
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
        return event.queue, signed(event, self.key).encode()

    def deliver(self, message):
        with suppress(Crash):
            handle_event(self.context, *message)

    def enqueue(self, kind, delay=0, **data):
        """`wait` delivers it."""
        queue, body = self.message(kind, **data)
        self.queues.send(queue, body.decode(), delay=delay)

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
            for offset, timer in TIMERS.items():
                if (before - offset) // 60 < (before + step - offset) // 60:
                    with self._misfortunes():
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
            with self._misfortunes():
                handle_work(self.context, delivery.body, delivery.queued_at)
                delivery.complete()
        for queue in filter(self.queues.messages.get, names.EVENT_QUEUES):
            for delivery in self.queues.receive(queue, 32):
                with self._misfortunes():
                    handle_event(self.context, queue, delivery.body, delivery.queued_at)
                    delivery.complete()

    def _misfortunes(self):
        return suppress(Crash, *[OperationFailed] * bool(self._away))

    def reconcile(self):
        timers.reconcile_clusters(self.context)
        self.work()

    def run_agents(self):
        for vm in [vm for vm in self.cloud.vms.values() if vm.runs_its_agent and vm.name not in self.daemons]:
            with self._misfortunes(), suppress(Unauthorised, rows.UnreadableRow):
                if not self.agent(vm).has_a_node and self.agent(vm).claim().next != "proceed":
                    continue
                if self.enrol(vm) == "proceed" and self.agent(vm).set_up() and self.report(vm) == "proceed":
                    self.daemons.add(vm.name)

    def agent(self, vm):
        if vm.name not in self._agents:
            self._agents[vm.name] = ModelAgent(self.context, "lab", vm, credential=f"own-{vm.name}")
        return self._agents[vm.name]

    def enrol(self, vm, credential=None):
        return self.agent(vm).enrol(credential)

    def bootstrap_config(self, vm):
        return json.loads(self.agent(vm).signed_in().bootstrap_config())

    def report(self, vm, status="ready", **more):
        return self.agent(vm).report(Report(status=status, **more))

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
        return {
            key: row.body
            for key, row in self.store.partitions["lab"].items()
            if not key.startswith((rows.NEXT_RECONCILE, rows.INDEX))
        }
