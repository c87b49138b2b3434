"""Budgets. A node costs 1 a second."""

import dataclasses
from datetime import UTC, datetime

import pytest

from nodetide.control.jobs.budgets import present_budgets
from nodetide.control.reports.alerts import raise_alerts
from nodetide.control.schedulers.layout import layout_of
from nodetide.core.jobs.budgets import period_of
from nodetide.model.validation import Invalid
from tests.support import clusters
from tests.support.jobs import JobsHead
from tests.support.world import World

SIZES = [{"name": "Standard_D4s_v5", "price": 3600}]
NODE = "lab-cpu-1"


def settings(*budgets, scheduler="gridengine"):
    return {"scheduler": scheduler, "sizes": SIZES, "idle_timeout": "never", "general": {"budgets": list(budgets)}}


def head_with(folder, *budgets):
    world = World(**settings(*budgets))
    head = JobsHead(world, folder)
    world.start(NODE)
    return head


def exhausted(head):
    return [each.account or each.user for each in head.reporter.exhausted(head.world.runtime.now())]


def spent(head):
    return [each.spent for each in present_budgets(head.world.records())]


@pytest.mark.parametrize(
    ("per", "start", "end"),
    [("day", "2026-12-31", "2027-01-01"), ("week", "2026-12-28", "2027-01-04"), ("month", "2026-12-01", "2027-01-01")],
)
def test_periods(per, start, end):
    assert [f"{time:%F}" for time in period_of(per, datetime(2026, 12, 31, 23, 59, tzinfo=UTC))] == [start, end]


def test_each_budget_alerts_at_80_percent_and_when_it_is_used_up_and_ends_when_it_is_raised(tmp_path):
    budgets = [{"account": "ML", "amount": 300, "per": "month"}, {"user": "ada", "amount": 350, "per": "day"}]
    head, told = head_with(tmp_path, *budgets, {"user": "bob", "amount": 1, "per": "day"}), []
    webhook = type("Webhook", (), {"tell": lambda _, incident: told.append(incident)})()

    def news():
        told.clear()
        raise_alerts(dataclasses.replace(head.world.context, webhook=webhook), ["lab"])
        return sorted((e.problem.budget, e.problem.reason.code, bool(e.ended_at)) for e in told if e.problem.budget)

    head.run(1, {NODE: 1}, 250)
    head.wait(180)
    assert news() == []
    head.wait(180)
    assert (news(), exhausted(head)) == ([("account ML, per month", "BudgetNearlyExhausted", False)], [])
    head.run(2, {NODE: 1}, 60)
    head.wait(120)
    assert (news(), exhausted(head), spent(head)) == (
        [("account ML, per month", "BudgetExhausted", False), ("user ada, per day", "BudgetNearlyExhausted", False)],
        ["ML"],
        [310, 310, 0],
    )
    head.world.apply(**settings(budgets[0] | {"amount": 1000}, budgets[1]))
    head.reporter.hear_of(2)
    head.look()
    assert ([ended for *_, ended in news()], exhausted(head)) == ([True, True], [])


def test_spending_carries_over_the_days_of_a_period_and_not_into_the_next(tmp_path):
    head = head_with(tmp_path, *({"account": "ml", "amount": 150, "per": per} for per in ("day", "week", "month")))
    world, seen = head.world, []
    world.wait(
        int((period_of("week", world.runtime.now())[1] - world.runtime.now()).total_seconds()) - 2 * 86400, 21600
    )
    for job in range(3):
        head.look()
        head.run(job, {NODE: 1}, 100)
        head.wait(120)
        seen.append((spent(head), len(exhausted(head))))
        head.wait(86400, step=21600)
    assert seen == [([100, 100, 100], 0), ([100, 200, 200], 2), ([100, 100, 300], 1)]
    world.history.rows_read.clear()
    spent(head)
    assert world.history.rows_read["usage"] <= 48


@pytest.mark.parametrize("scheduler", ["none", "lsf"])
def test_the_clusters_own_budget_counts_idle_time_starts_no_vm_and_deletes_none(scheduler):
    budget = {"amount": 100, "per": "day"}
    world = World(**settings(budget, scheduler=scheduler)).start(NODE)
    world.wait(180, step=10)
    world.up(1)
    assert (world.outcome(), len(world.vms())) == (("failed", 0, "BudgetExhausted"), 1)
    assert ("cost-limit", "BudgetExhausted") in world.problems()

    world.apply(**settings(budget | {"amount": 1000}, scheduler=scheduler))
    world.wait(2)
    world.start("lab-cpu-2")
    world.wait(600, step=10)
    assert "budget is used up" in world.status().pools[0].outlook
    world.stall((world.status().budgets[0].resets_at - world.runtime.now()).total_seconds() - 60)
    world.wait(90, step=5)
    world.start("lab-cpu-3")


def test_an_earlier_head_service_is_sent_no_key_that_it_would_refuse():
    world = World(
        **settings(scheduler="slurm") | {"general": {"currency": "EUR", "budgets": {"amount": 1, "per": "day"}}}
    )
    assert layout_of(world.records()).spec.model_dump().keys().isdisjoint(["currency", "budgets"])


@pytest.mark.parametrize(
    ("budgets", "changes", "words"),
    [
        ([{}], {"sizes": ["Standard_D4s_v5"]}, "needs a price, because the cluster has budgets"),
        ([{}], {"priority": "spot-first"}, "needs a spot_price, because the cluster has budgets"),
        ([{"account": "ml", "user": "ada"}], {}, "give account or user, not both"),
        ([{"account": None}], {}, "account: has no value"),
        ([{"account": "ml"}, {"account": "ML"}], {}, "already has a budget per day"),
        ([{"account": 7}], {}, "put it in quotes"),
        ([{"account": "ml, bio"}], {}, "must be one name"),
        ([{"per": "year"}], {}, "must be 'day', 'week' or 'month'"),
        ([{"amount": -1}], {}, "amount: must be greater than or equal to 0"),
        ([{"user": "ada"}], {"scheduler": "symphony"}, "only on Slurm and Grid Engine"),
    ],
)
def test_a_mistake_is_named(budgets, changes, words):
    with pytest.raises(Invalid) as raised:
        clusters.spec(**settings(*({"amount": 1, "per": "day"} | each for each in budgets)) | changes)
    assert words in str(raised.value)


def test_status_says_that_an_accounts_budget_is_not_kept_until_jobs_are_reported(tmp_path):
    head = head_with(tmp_path, {"account": "ml", "amount": 1, "per": "day"})
    head.world.snapshot(idle=NODE)
    assert [notice.code for notice in head.world.status().notices] == ["JobsNotReported"]
    head.wait(60)
    assert head.world.status().notices == []
