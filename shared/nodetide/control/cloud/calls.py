"""One invocation's calls to Azure, within the shared budget. A throttled call pauses its kind for every worker.

Where the bucket is one scale set's or one VM's, the others are not paused.
"""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter

from opentelemetry.trace import SpanKind

from nodetide.control.cloud import rate_limits
from nodetide.control.cloud.vm_spec import group_of, groupings_for, is_ours, listed_in, model_for, new_vm
from nodetide.control.context import Context, SharedPowerStates
from nodetide.control.ports import CloudError, Group, Out, Part, Vm
from nodetide.control.reports.logs import log_of
from nodetide.control.telemetry import note_refusal, span, traceparent
from nodetide.core.actions import Create, CreateSet
from nodetide.core.azure.errors import is_throttled_by_compute
from nodetide.core.azure.rate_limits import CallKind
from nodetide.core.facts import Answer, Observation, QuotaUsage
from nodetide.core.scale_sets.set_facts import SetObservation
from nodetide.model.reasons import Reason
from nodetide.model.records.cluster import Cluster
from nodetide.model.records.logs import Log
from nodetide.model.records.nodes import Machine

log = logging.getLogger(__name__)

_SUBSCRIPTION = attrgetter("subscription")
_PAUSE_AFTER_HICCUP = 5
_POWER_STATES_KEEP = timedelta(seconds=45)


class Calls:
    def __init__(self, context: Context, cluster: str) -> None:
        self._context = context
        self._cluster = cluster
        # A list could not be had now, and may be had later.
        self.lacks_a_list = False
        self._ensured: set[str] = set()
        self._paused_until: dict[tuple[CallKind, str], datetime] = {}

    def may_create(self, machines: Sequence[Machine]) -> list[Machine]:
        return rate_limits.affordable(self._context, "create", machines, _SUBSCRIPTION)

    def create(self, cluster: Cluster, action: Create) -> Answer:
        vm, subscription = new_vm(self._context, cluster, action.machine), action.machine.subscription
        if (wait := self._seconds_to_wait("create", subscription)) or self._context.runtime.now() >= action.lease:
            return Answer("later", retry_after=wait)
        about = {"cluster": self._cluster, "node": vm.host_name, "vm": vm.name, "size": vm.offering.size}
        with span("compute create", action.machine.trace, SpanKind.CLIENT, **about):
            try:
                self._context.cloud.create(vm)
            except CloudError as error:
                self._note(error, "create", subscription, f"Creating {vm.name}")
                return _answer_to(error) if error.definite else Answer("ambiguous", error.reason)
            log.info("Creating %s", vm.name, extra=about)
            return Answer("accepted", trace=traceparent())

    def may_create_set(self, subscription: str) -> bool:
        return bool(rate_limits.affordable(self._context, "create-set", [subscription], str))

    def create_set(self, cluster: Cluster, action: CreateSet) -> tuple[Answer, str | None]:
        """Also returns the creation's operation."""
        found, subscription = action.scale_set, action.scale_set.batch.subscription
        model = model_for(self._context, cluster, found)
        if (wait := self._seconds_to_wait("create-set", subscription)) or self._context.runtime.now() >= action.lease:
            return Answer("later", retry_after=wait), None
        about = {"cluster": self._cluster, "resource": found.name, "size": model.offering.size}
        with span("compute create", found.trace, SpanKind.CLIENT, **about):
            try:
                operation = self._context.cloud.create_set(model, found.capacity)
            except CloudError as error:
                self._note(error, "create-set", subscription, f"Creating scale set {found.name}", found.name)
                return _answer_to(error) if error.definite else Answer("ambiguous", error.reason), None
            log.info("Creating scale set %s of %d", found.name, found.capacity, extra=about)
            return Answer("accepted", trace=traceparent()), operation

    def prepare(self, cluster: Cluster, pool: str) -> Answer | None:
        """Makes what the pool's VMs are to join. If that fails, this is the answer for each of them."""
        for grouping in groupings_for(self._context, cluster.spec, pool):
            try:
                if grouping.id not in self._ensured:
                    self._context.cloud.ensure(grouping)
            except CloudError as error:
                self._note(error, "create", grouping.group.subscription, f"Creating {grouping.kind} {grouping.name}")
                # Two workers may have tried at once.
                is_passing = not error.definite or error.reason.kind == "transient" or error.reason.code == "Conflict"
                return Answer("later", error.reason, _PAUSE_AFTER_HICCUP) if is_passing else _answer_to(error)
            self._ensured.add(grouping.id)
        return None

    def consoles(self, machines: Sequence[Machine]) -> list[Log]:
        """Leaves out those that cannot be had now. Resource Manager counts each such call as a write."""

        def fetch(machine: Machine) -> Log | None:
            if self._seconds_to_wait("create", machine.subscription):
                return None
            try:
                text = self._context.cloud.console_of(group_of(machine), machine.name_in_azure)
            except CloudError as error:
                self._note(error, "create", machine.subscription, f"Reading the console of {machine.vm}")
                return None
            return log_of(self._context, machine, "console", text)

        return list(filter(None, self._context.runtime.each(fetch, self.may_create(machines))))

    def delete(self, machines: Sequence[Machine]) -> dict[str, Reason]:
        """Returns Azure's reason for each VM that it refuses to delete. A later reconcile tries again either way."""

        refusals = self.delete_named([(group_of(machine), machine.name_in_azure) for machine in machines])
        return {m.vm: refusals[m.name_in_azure] for m in machines if m.name_in_azure in refusals}

    def delete_named(self, vms: Sequence[tuple[Group, str]]) -> dict[str, Reason]:
        def delete(vm: tuple[Group, str]) -> Reason | None:
            return self._delete(vm[0].subscription, vm[1], lambda: self._context.cloud.delete(*vm))

        allowed = rate_limits.affordable(self._context, "delete", vms, lambda vm: vm[0].subscription)
        answers = zip(allowed, self._context.runtime.each(delete, allowed), strict=True)
        return {name: reason for (_, name), reason in answers if reason}

    def delete_instances(self, group: Group, scale_set: str, names: Sequence[str]) -> bool:
        """Returns whether Azure took the call. Its bucket is the set's own, so a refusal pauses nothing else."""
        with span("compute delete", None, SpanKind.CLIENT, cluster=self._cluster, resource=scale_set):
            try:
                self._context.cloud.delete_instances(group, scale_set, names)
            except CloudError as error:
                log.warning("Deleting instances of %s: %s", scale_set, error, extra={"cluster": self._cluster})
                return False
            log.info("Deleting %d instances of %s", len(names), scale_set, extra={"cluster": self._cluster})
        return True

    def delete_parts(self, parts: Sequence[Part]) -> list[Reason]:
        """Returns Azure's refusals."""

        def delete(part: Part) -> Reason | None:
            call, scale_set = partial(self._context.cloud.delete_part, part), part.kind == "scale set"
            return self._delete(part.group.subscription, part.name, call, part.name if scale_set else None)

        allowed = rate_limits.affordable(self._context, "delete", parts, attrgetter("group.subscription"))
        return list(filter(None, self._context.runtime.each(delete, allowed)))

    def look_at(self, machines: Sequence[Machine]) -> dict[str, Observation]:
        """Leaves out the VMs that Azure could not be asked about."""

        def look(machine: Machine) -> Observation | None:
            asked_at, throttled = self._context.runtime.now(), self._context.throttled_vms
            if self._seconds_to_wait("read", machine.subscription) or asked_at < throttled.get(machine.vm, asked_at):
                return None
            throttled.pop(machine.vm, None)
            try:
                vm = self._context.cloud.get(group_of(machine), machine.name_in_azure)
            except CloudError as error:
                # The subscription's bucket for these is larger than Resource Manager's, so it was the VM's.
                if is_own := is_throttled_by_compute(error.reason):
                    throttled[machine.vm] = asked_at + timedelta(seconds=error.retry_after or 0)
                self._note(error, "read", None if is_own else machine.subscription, f"Reading {machine.vm}")
                return None
            return self.observation_of(machine, vm, asked_at) if vm else Observation(asked_at, "absent")

        allowed = rate_limits.affordable(self._context, "read", machines, _SUBSCRIPTION)
        found = self._context.runtime.each(look, allowed)
        return {machine.vm: observation for machine, observation in zip(allowed, found, strict=True) if observation}

    def vms_in(self, group: Group) -> list[Vm] | None:
        return self._list(group.subscription, f"the VMs of {group.name}", lambda: listed_in(self._context, group))

    def parts_in(self, group: Group) -> list[Part] | None:
        return self._list(group.subscription, f"the parts of {group.name}", lambda: self._context.cloud.parts_in(group))

    def quotas(self, subscription: str, location: str) -> dict[str, QuotaUsage] | None:
        return self._list(subscription, "quotas", lambda: self._context.cloud.quotas(subscription, location))

    def stopped_vms(self, subscription: str) -> set[str]:
        """The list covers the whole subscription, so its clusters share it. A point read confirms what it says."""
        shared, now = (
            self._context.power_states.setdefault(subscription, SharedPowerStates()),
            self._context.runtime.now(),
        )
        if shared.listed_at is None or now - shared.listed_at > _POWER_STATES_KEEP or self._cluster in shared.readers:
            # Whoever comes meanwhile takes the list before, and does not wait.
            shared.listed_at, shared.readers = now, set()
            found = self._list(subscription, "power states", lambda: self._context.cloud.stopped_vms(subscription))
            if found is None:
                shared.listed_at = None
            else:
                shared.stopped = found
        shared.readers.add(self._cluster)
        return shared.stopped

    def look_at_set(self, group: Group, name: str, operation: str | None = None) -> SetObservation | None:
        def look() -> SetObservation:
            asked_at, found = self._context.runtime.now(), self._context.cloud.get_set(group, name)
            if found is None:
                return SetObservation(asked_at, "absent")
            if found.status == "creating" or found.status == "deleting":
                return SetObservation(asked_at, found.status, found.capacity)
            error = self._failure_of(group, operation) if operation and found.status == "failed" else None
            return SetObservation(asked_at, "ended", found.capacity, error)

        if not rate_limits.affordable(self._context, "read-set", [name], str):
            self.lacks_a_list = True
            return None
        return self._list(group.subscription, f"scale set {name}", look, name)

    def forget_set(self, name: str) -> None:
        rate_limits.forget(self._context, "read-set", name)

    def observation_of(self, machine: Machine, vm: Vm, asked_at: datetime) -> Observation:
        # Azure does not promise that an instance gets its set's tags.
        is_own = vm.id == machine.instance_id if machine.instance else is_ours(self._context, self._cluster, vm)
        return Observation(asked_at, vm.status if is_own else "foreign", vm.error)

    def _failure_of(self, group: Group, operation: str) -> Reason | None:
        """A Flexible set has no instance view, so only its operation has the cause. Azure keeps that for a while."""
        try:
            return self._context.cloud.failure_of(group.subscription, operation)
        except CloudError as error:
            if error.retry_after is not None or not error.definite:
                raise
            return None

    def _delete(
        self, subscription: str, name: str, call: Callable[[], None], scale_set: str | None = None
    ) -> Reason | None:
        if self._seconds_to_wait("delete", subscription):
            return None
        with span("compute delete", None, SpanKind.CLIENT, cluster=self._cluster, resource=name):
            try:
                call()
            except CloudError as error:
                self._note(error, "delete", subscription, f"Deleting {name}", scale_set)
                return error.reason if error.definite and error.retry_after is None else None
            log.info("Deleting %s", name, extra={"cluster": self._cluster})
        return None

    def _list(self, subscription: str, what: str, call: Callable[[], Out], scale_set: str | None = None) -> Out | None:
        if self._seconds_to_wait("read", subscription) or not rate_limits.affordable(
            self._context, "read", [subscription], str
        ):
            self.lacks_a_list = True
            return None
        try:
            return call()
        except CloudError as error:
            self._note(error, "read", subscription, f"Listing {what}", scale_set)
            self.lacks_a_list |= not error.definite or error.retry_after is not None
            return None

    def _seconds_to_wait(self, kind: CallKind, subscription: str) -> float:
        now = self._context.runtime.now()
        return max((self._paused_until.get((kind, subscription), now) - now).total_seconds(), 0)

    def _note(
        self, error: CloudError, kind: CallKind, subscription: str | None, doing: str, scale_set: str | None = None
    ) -> None:
        log.warning("%s: %s", doing, error, extra={"cluster": self._cluster})
        note_refusal(error.reason, self._cluster, kind)
        if error.retry_after is None or subscription is None:
            return
        if scale_set and is_throttled_by_compute(error.reason):
            # A set is read before it is deleted, and its record holds back its creation.
            rate_limits.pause(self._context, "read-set", scale_set, error.retry_after)
        elif not self._seconds_to_wait(kind, subscription):
            self._paused_until[kind, subscription] = self._context.runtime.now() + timedelta(seconds=error.retry_after)
            rate_limits.pause(self._context, kind, subscription, error.retry_after)


def _answer_to(refusal: CloudError) -> Answer:
    if refusal.retry_after is None:
        return Answer("refused", refusal.reason)
    return Answer("later", refusal.reason, refusal.retry_after)
