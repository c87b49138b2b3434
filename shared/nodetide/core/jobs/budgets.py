"""How each budget stands, and what follows when it is used up."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Protocol

from nodetide.core.facts import BudgetsCounted
from nodetide.core.jobs.costs import Bills
from nodetide.core.jobs.waiting import OVER_BUDGET_ADVICE
from nodetide.core.state import Draft
from nodetide.model.api.jobs import ExhaustedBudget
from nodetide.model.api.status import BudgetView, Problem
from nodetide.model.config.budgets import Per, SpendingBudget
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.reasons import BUDGET_EXHAUSTED_CODE, Reason
from nodetide.model.records.jobs import BudgetSpending

_ALERT_AT = 0.8


class _Owned(Protocol):
    @property
    def account(self) -> str | None: ...

    @property
    def user(self) -> str | None: ...


def covers(budget: _Owned, user: str | None, account: str | None) -> bool:
    # Slurm turns an account's name into lower case.
    return budget.user in (None, user) and (not budget.account or budget.account.lower() == (account or "").lower())


def period_of(per: Per, now: datetime) -> tuple[datetime, datetime]:
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if per == "month":
        return today.replace(day=1), (today.replace(day=1) + timedelta(days=31)).replace(day=1)
    start = today - timedelta(days=today.weekday() if per == "week" else 0)
    return start, start + timedelta(days=7 if per == "week" else 1)


def spent_of(budget: SpendingBudget, bills: Bills) -> float:
    """Only the cluster's own budget counts the time that no job used."""
    own = [bill for (_, user, account), bill in bills.payers.items() if covers(budget, user, account)]
    return sum(bill.money for bill in (own if budget.account or budget.user else [*own, *bills.overhead.values()]))


def budget_views(spec: ClusterSpec, spending: BudgetSpending | None, now: datetime) -> Iterator[BudgetView]:
    """With the amounts and the periods of now, so that a raised amount or a new period counts at once."""
    for budget in spec.budgets:
        (start, end), found = period_of(budget.per, now), spending.spent.get(budget.key) if spending else None
        spent = found.total if found and found.period_start == start else 0
        yield BudgetView(
            **dict(budget), spent=spent, exhausted=spent >= budget.amount, resets_at=end, currency=spec.currency
        )


def exhausted_among(views: Iterable[BudgetView]) -> list[ExhaustedBudget]:
    """The one that lasts longest comes first."""
    return [
        ExhaustedBudget(account=view.account, user=view.user, resets_at=view.resets_at, reason=_exhausted(view))
        for view in sorted(views, key=lambda view: view.resets_at, reverse=True)
        if view.exhausted
    ]


def budget_problems(view: BudgetView) -> list[Problem]:
    """Each mark that it has passed, the gravest last."""
    warning = Reason(
        code="BudgetNearlyExhausted",
        kind="limit",
        message=f"{_subject(view)} is {_ALERT_AT:.0%} used, or more. {_turn(view)}",
        advice="When it is used up, its waiting jobs stay waiting. `nodetide budgets` shows what is left.",
    )
    passed = [warning] * (view.spent >= _ALERT_AT * view.amount) + [_exhausted(view)] * view.exhausted
    return [Problem(topic="cost-limit", budget=f"{view.owner}, per {view.per}", reason=reason) for reason in passed]


def on_budgets_counted(draft: Draft, fact: BudgetsCounted) -> None:
    if fact.revision == draft.ledger.revision and fact.reason != draft.ledger.over_budget:
        draft.ledger.over_budget = fact.reason
        for pool in draft.ledger.pools.values():
            pool.no_top_up_before = None
        draft.tell_head()


def _exhausted(view: BudgetView) -> Reason:
    return Reason(
        code=BUDGET_EXHAUSTED_CODE,
        kind="limit",
        message=f"{_subject(view)} is used up. {_turn(view)}",
        advice=OVER_BUDGET_ADVICE,
    )


def _subject(view: BudgetView) -> str:
    amount = f"{view.amount:,.2f}" if round(view.amount, 2) == view.amount else f"{view.amount:,.6f}".rstrip("0")
    return f"The budget of {view.owner}, {amount} {view.currency} a {view.per},"


def _turn(view: BudgetView) -> str:
    return f"It begins again on {view.resets_at:%F} at 00:00 UTC."
