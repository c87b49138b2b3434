"""Waiting jobs, cost by account and user, and budgets. The test reports the jobs, as a head service would."""

import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from nodetide.model.keys import head_token
from tests.support.clusters import pool
from tests.support.stack import RunningStack, eventually, not_at_the_turn_of_a_month

MARKUP = "<img src=x onerror=alert(1)>"
SHORTAGE = {"code": "AllocationFailed", "kind": "capacity", "message": f"No capacity. {MARKUP}", "advice": "Wait."}
POOLS = {"cpu": pool(sizes=[{"name": "Standard_D4s_v5", "price": 3600}], idle_timeout="1h")}
GENERAL = {"currency": "EUR", "budgets": [{"account": MARKUP, "amount": 0.25, "per": "month"}]}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, browser):
    not_at_the_turn_of_a_month()
    with RunningStack(tmp_path_factory.mktemp("stack"), "--boot", "instant") as running:
        running.apply("lab", scheduler="slurm", pools=POOLS, general=GENERAL)
        running.post("lab", "scale-up", nodes="lab-cpu-1")
        eventually(lambda: running.states("lab") == {"lab-cpu-1": "ready"})
        running.post("lab", "node-health", snapshot=True, idle="lab-cpu-1")
        start = int(time.time()) + 1
        eventually(lambda: time.time() > start + 1)
        held = {"nodes": "lab-cpu-1", "start": start, "end": start + 1}
        jobs = [held | {"job": "1", "user": "ada", "account": MARKUP, "share": 0.5}]
        usage = {
            "since": start,
            "until": start + 1,
            "is_complete": True,
            "jobs": jobs,
            "occupied": [held | {"share": 1}],
        }
        group = {
            "state": "waiting",
            "jobs": "7,12_[1-40]",
            "count": 41,
            "reason": SHORTAGE,
            "scheduler_reason": "Resources",
        }
        news = {"usage": usage, "queue": {"as_of": datetime.now(UTC).isoformat(), "groups": [group]}}
        token = {"Authorization": f"Bearer {head_token(running.api('GET', '/clusters/lab/identity').json()['key'])}"}
        running.api("POST", "/heads/lab/jobs", json=news, headers=token).raise_for_status()
        yield running


def test_waiting_jobs_are_listed_by_cause_and_the_box_takes_a_jobs_id(visit):
    page = visit()
    expect(page.get_by_role("region", name="Why is a job")).to_contain_text(
        f"41 jobs, AllocationFailed: No capacity. {MARKUP}"
    )
    page.get_by_role("button", name="Jobs 7,12_[1-40]").click()
    expect(page.get_by_role("dialog", name="Job 7: waiting")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_label("Node, request or job").fill("12_33")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Job 12_33: waiting")).to_contain_text("Slurm's reason: Resources")
    page.keyboard.press("Escape")
    page.get_by_label("Node, request or job").fill("7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Job 7: waiting")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("search").get_by_role("button", name="lab-cpu-7")).to_be_visible()
    page.get_by_label("Node, request or job").fill("12_41")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("named no job 12_41")


def test_cost_by_account_and_user_and_the_budgets_show_on_a_phone_with_names_as_text(visit):
    page = visit(viewport={"width": 360, "height": 740})
    payers, budgets = (page.get_by_role("region", name=name) for name in ("Cost by account", "Budgets"))
    for name in (MARKUP, "ada", "Unused shares"):
        expect(payers.get_by_role("row", name=name).first).to_contain_text("0.50")
    expect(payers).to_contain_text("in EUR")
    expect(payers.get_by_text("By user")).to_be_visible()
    expect(budgets.get_by_role("row", name=MARKUP)).to_contain_text("exhausted0.50 of 0.25 EUR a month")
    expect(page.get_by_role("region", name="What is broken?")).to_contain_text("BudgetExhausted")
    assert (page.locator("main img").count(), page.evaluate("document.documentElement.scrollWidth") <= 360) == (0, True)
