"""What a VM's agent says, and what it is told."""

from datetime import timedelta

from nodetide.core import reasons
from nodetide.core.actions import Tell
from nodetide.core.capacity.back_off import note_provisioned
from nodetide.core.capacity.breaker import note_booted
from nodetide.core.facts import AgentCalled, AgentEnrolled, AgentReported
from nodetide.core.health.unhealthy import mark_unhealthy, recover
from nodetide.core.machines.launch import note_landed
from nodetide.core.machines.lifecycle import move, write_off
from nodetide.core.machines.release import release, wind_down
from nodetide.core.recovery.gaps import restart_boot_timeout
from nodetide.core.schedulers.snapshots import HEAD_SILENT_AFTER, is_head_silent, order_about
from nodetide.core.state import Draft
from nodetide.model.api.views import Report, Verdict
from nodetide.model.records.nodes import Machine, MachineState

_LONGEST_WAIT_FOR_ADDRESS = timedelta(seconds=15)
# So many seals cost about as much as one signature, and a small cluster is spared a key.
_MOST_SEALS = 100
_LONGEST_NOTICE = timedelta(minutes=2)


def on_enrolled(draft: Draft, fact: AgentEnrolled) -> None:
    machine = draft.node(fact.nodes[0]).machine
    if machine is None or machine.vm != fact.vm:
        return
    # The first agent to show the token keeps the machine. It may repeat itself if the answer was lost.
    if machine.credential_digest is None:
        machine.credential_digest = fact.enrolment.credential_digest
        machine.address = str(fact.enrolment.address)
        machine.host_key, machine.listens = fact.enrolment.host_key, fact.enrolment.listens
        machine.checks_signatures = fact.enrolment.checks_signatures and draft.ledger.nodes > _MOST_SEALS
        machine.enrolled_at = draft.now
        note_landed(draft, machine)
        note_provisioned(draft, machine)
    if draft.spec.head_decides and not machine.closed:
        draft.actions.append(Tell(order_about("address", machine)))


def on_called(draft: Draft, fact: AgentCalled) -> None:
    if machine := draft.node(fact.nodes[0]).machine:
        restart_boot_timeout(draft, machine)


def on_reported(draft: Draft, fact: AgentReported) -> None:
    node = draft.node(fact.nodes[0])
    machine = node.machine
    if machine is None or machine.vm != fact.vm:
        return
    report = fact.report
    machine.reclaim_at = report.due
    if report.status == "evicted":
        was_busy = node.busy or (machine.lent and not machine.is_starting)
        write_off(draft, node, reasons.SPOT_EVICTED if machine.offering.priority == "spot" else reasons.VM_TERMINATED)
        # The job may use its notice. Azure deletes the VM in any case.
        machine.no_call_before = draft.now + _LONGEST_NOTICE if was_busy else None
    elif report.status == "failed":
        release(draft, node, reasons.setup_failed(draft.spec.name, node.name, report.step, report.detail))
    elif report.status == "unhealthy":
        mark_unhealthy(draft, machine, reasons.found_unhealthy(report.step, report.detail))
    elif report.status == "started":
        if machine.is_on_its_way and report.detail and not machine.illness:
            machine.reason = reasons.not_registered(report.detail)
    elif machine.state is not MachineState.BOOTING:
        # After a reboot, `ready` also says that every check has passed.
        recover(draft, machine)
    elif report.status == "ready" and not _waits_for_head(draft, machine):
        move(draft, machine, MachineState.READY)
        if machine.unconfirmed_since and not (machine.terms.lend or draft.spec.idles_out):
            # Its daemon is yet to start, so it has had no job. Without a scheduler, there is no daemon to wait for.
            machine.unconfirmed_since, node.busy = None, False
        node.idle_since, node.unreturned = draft.now, None
        # A head gives better proof, once the daemon has joined.
        if is_head_silent(draft.head, draft.now):
            note_booted(draft, machine)
        else:
            machine.awaits_registration = report.has_daemon and draft.spec.head_decides
        node.last_ready_at = None if machine.awaits_registration else draft.now
        wind_down(draft, node)


def verdict_on(machine: Machine, report: Report) -> Verdict:
    """Given from committed rows only, so a daemon never starts on a machine that a deadline may take."""
    if machine.is_leaving or machine.closed:
        return Verdict(next="stop")
    waits = machine.is_on_its_way if report.status == "started" else machine.is_starting
    return Verdict(next="wait" if waits else "proceed", awaits_registration=machine.awaits_registration)


def _waits_for_head(draft: Draft, machine: Machine) -> bool:
    """A job must not be sent to a node before the scheduler knows where the node is."""
    head = draft.head
    if draft.spec.head_packs:
        # Its daemon would be turned away, and would end.
        return head is not None and not machine.lent
    if head is None or machine.enrolled_at is None or machine.node in head.addressed:
        return False
    give_up_at = min(head.heard_at + HEAD_SILENT_AFTER, machine.enrolled_at + _LONGEST_WAIT_FOR_ADDRESS)
    return draft.now < give_up_at
