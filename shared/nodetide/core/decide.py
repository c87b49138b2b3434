"""The one way in to the rules."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

from nodetide.core import facts
from nodetide.core.capacity import back_off, prices
from nodetide.core.health import drift, unhealthy
from nodetide.core.jobs import budgets
from nodetide.core.machines import adoption, agents, launch, observe, registration, release
from nodetide.core.recovery import gaps, quarantine, restore
from nodetide.core.reports import usage
from nodetide.core.requests import admin, admit, progress
from nodetide.core.scale_sets import launch as set_launch
from nodetide.core.scale_sets import set_facts, teardown
from nodetide.core.schedulers import lending, snapshots
from nodetide.core.state import Draft, Outcome, State

_RULES: dict[type[facts.Fact], Callable[[Draft, Any], None]] = {
    facts.Asked: admit.on_asked,
    facts.RequestDue: progress.on_request_due,
    facts.Released: release.on_released,
    facts.Borrowed: lending.on_borrowed,
    facts.Returned: lending.on_returned,
    facts.Surplus: release.on_surplus,
    facts.Activity: release.on_activity,
    facts.HeadHeard: snapshots.on_head_heard,
    facts.Serving: registration.on_serving,
    facts.Unregistered: registration.on_unregistered,
    facts.QuotasRead: back_off.on_quotas_read,
    facts.ReportedUnhealthy: unhealthy.on_reported_unhealthy,
    facts.Recovered: unhealthy.on_recovered,
    facts.MassFailureSeen: unhealthy.on_mass_failure_seen,
    facts.MarkedForReplacement: unhealthy.on_marked_for_replacement,
    facts.OutdatedChosen: drift.on_outdated_chosen,
    facts.HashesMissing: drift.on_hashes_missing,
    facts.Kept: release.on_kept,
    facts.Paused: admin.on_paused,
    facts.BudgetsCounted: budgets.on_budgets_counted,
    facts.Reset: admin.on_reset,
    facts.Cancelled: admin.on_cancelled,
    facts.Replaced: admin.on_replaced,
    facts.Adopted: adoption.on_adopted,
    facts.Restored: restore.on_restored,
    facts.OrphansAdopted: restore.on_orphans_adopted,
    facts.Repriced: prices.on_repriced,
    facts.PricesCounted: prices.on_prices_counted,
    facts.ReconcileBegan: restore.on_reconcile_began,
    facts.ReconcileEnded: gaps.on_reconcile_ended,
    facts.RowsRead: quarantine.on_rows_read,
    facts.LaunchDue: launch.on_launch_due,
    facts.LaunchAnswered: launch.on_launch_answered,
    set_facts.Gathered: set_launch.on_gathered,
    set_facts.SetAnswered: set_launch.on_set_answered,
    set_facts.SetDelayed: set_launch.on_set_delayed,
    set_facts.SetEmptied: teardown.on_set_emptied,
    set_facts.SetDeletionRefused: teardown.on_set_deletion_refused,
    set_facts.SetsAudited: teardown.on_sets_audited,
    set_facts.Listed: set_launch.on_listed,
    set_facts.SetInspected: set_launch.on_set_inspected,
    set_facts.LeftWithoutInstance: set_launch.on_left_without_instance,
    set_facts.SetStayedSilent: set_launch.on_set_stayed_silent,
    facts.Inspected: observe.on_inspected,
    facts.DeletionRefused: observe.on_deletion_refused,
    facts.Archived: observe.on_archived,
    facts.AgentEnrolled: agents.on_enrolled,
    facts.AgentCalled: agents.on_called,
    facts.AgentReported: agents.on_reported,
}


def decide(state: State, fact: facts.Fact, now: datetime) -> Outcome:
    """The rows that the fact changes, and what to do once they are committed."""
    draft = Draft(state, now)
    follow_rules(draft, fact)
    return draft.outcome()


def follow_rules(draft: Draft, fact: facts.Fact) -> None:
    if draft.quarantined and not isinstance(fact, facts.RequestDue):
        fact = replace(fact, nodes=[name for name in fact.nodes if name not in draft.quarantined])
    gaps.notice_gap(draft)
    restore.notice_restore(draft, fact.nodes)
    _RULES[type(fact)](draft, fact)
    for node in draft.opened_nodes():
        usage.clock_jobs(node, draft.now)
