"""The one way in to the rules."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from nodetide.core import (
    adoption,
    agents,
    facts,
    health,
    inspection,
    keeping,
    launch,
    lending,
    metering,
    registration,
    release,
    renewal,
    requests,
    scale_sets,
    set_aside,
    set_ending,
    set_facts,
    snapshots,
    steering,
    surplus,
)
from nodetide.core.state import Draft, Outcome, State

_RULES: dict[type[facts.Fact], Callable[[Draft, Any], None]] = {
    facts.Asked: requests.on_asked,
    facts.RequestDue: requests.on_request_due,
    facts.Released: release.on_released,
    facts.Borrowed: lending.on_borrowed,
    facts.Returned: lending.on_returned,
    facts.Surplus: surplus.on_surplus,
    facts.Activity: release.on_activity,
    facts.HeadHeard: snapshots.on_head_heard,
    facts.Serving: registration.on_serving,
    facts.Unregistered: registration.on_unregistered,
    facts.QuotasRead: set_aside.on_quotas_read,
    facts.Sickened: health.on_sickened,
    facts.Recovered: health.on_recovered,
    facts.OutbreakSeen: health.on_outbreak_seen,
    facts.Condemned: health.on_condemned,
    facts.Renewed: renewal.on_renewed,
    facts.Unstamped: renewal.on_unstamped,
    facts.Kept: keeping.on_kept,
    facts.Paused: steering.on_paused,
    facts.Reset: steering.on_reset,
    facts.Cancelled: steering.on_cancelled,
    facts.Replaced: steering.on_replaced,
    facts.Adopted: adoption.on_adopted,
    facts.LaunchDue: launch.on_launch_due,
    facts.LaunchAnswered: launch.on_launch_answered,
    set_facts.Gathered: scale_sets.on_gathered,
    set_facts.SetAnswered: scale_sets.on_set_answered,
    set_facts.SetDelayed: scale_sets.on_set_delayed,
    set_facts.SetEmptied: set_ending.on_set_emptied,
    set_facts.SetDeletionRefused: set_ending.on_set_deletion_refused,
    set_facts.SetsAudited: set_ending.on_sets_audited,
    set_facts.Listed: scale_sets.on_listed,
    set_facts.SetInspected: scale_sets.on_set_inspected,
    set_facts.Unseated: scale_sets.on_unseated,
    set_facts.SetStayedSilent: scale_sets.on_set_stayed_silent,
    facts.Inspected: inspection.on_inspected,
    facts.DeletionRefused: inspection.on_deletion_refused,
    facts.Archived: inspection.on_archived,
    facts.AgentEnrolled: agents.on_enrolled,
    facts.AgentReported: agents.on_reported,
}


def decide(state: State, fact: facts.Fact, now: datetime) -> Outcome:
    """The rows that the fact changes, and what to do once they are committed."""
    draft = Draft(state, now)
    follow_rules(draft, fact)
    return draft.outcome()


def follow_rules(draft: Draft, fact: facts.Fact) -> None:
    _RULES[type(fact)](draft, fact)
    for node in draft.opened_nodes():
        metering.clock_jobs(node, draft.now)
