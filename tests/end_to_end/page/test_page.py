"""What the page shows and does. SCREENSHOTS names a folder for pictures of it."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.clusters import pool
from tests.support.stack import RunningStack, eventually

MARKUP = "<img src=x onerror=\"document.title='owned'\"><b>bold</b>" + "w" * 200


@pytest.fixture(scope="module")
def stack(tmp_path_factory, browser):
    sizes = [{"name": "Standard_D4s_v5", "price": 0.25}]
    pools = {"cpu": pool(sizes=sizes, max=40, idle_timeout="1h"), "gpu": pool(idle_timeout="1h")}
    with RunningStack(tmp_path_factory.mktemp("stack"), "--boot", "instant") as running:
        running.apply("lab", pools=pools)
        running.apply("other")
        running.api("POST", "/clusters/lab/up", json={"id": MARKUP[:250], "pool": "cpu", "count": 6})
        eventually(lambda: list(running.states("lab").values()) == ["ready"] * 6)
        running.post("lab", "node-health", busy="lab-cpu-[1-3]", unhealthy="lab-cpu-3", reason=MARKUP)
        yield running


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_the_first_screen_answers_the_three_questions_and_outside_text_stays_text(visit):
    page = visit()
    for region, words in (
        ("What is broken?", MARKUP),
        ("Why is a job", "can start 34 more"),
        ("costing", "1.50 per hour"),
    ):
        expect(page.get_by_role("region", name=region)).to_contain_text(words)
        expect(page.get_by_role("region", name=region)).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("img", name="Chart of cost per hour").locator("canvas")).to_be_visible()
    picture(page, "light")
    page.get_by_role("region", name="Requests").get_by_role("button", name="<img").click()
    expect(page.get_by_role("dialog")).to_contain_text("lab-cpu-[1-6]: planned on Standard_D4s_v5")
    picture(page, "request")
    assert (page.locator("main img, dialog img").count(), page.title()) == (0, "(1) lab · nodetide")


def test_an_operator_drains_a_node_by_keyboard_and_the_page_follows_by_itself(stack, visit):
    page = visit()
    expect(page.get_by_role("button", name="3 idle")).to_be_visible()
    while page.evaluate("document.activeElement.tagName") != "CANVAS":
        page.keyboard.press("Tab")
    for key in ["ArrowRight"] * 6 + ["ArrowLeft"]:
        page.keyboard.press(key)
    expect(page.get_by_text("lab-cpu-6: idle")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="lab-cpu-6: ready")).to_be_visible()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog", name="Drain and delete?")).to_be_visible()
    picture(page, "confirm")
    page.keyboard.press("Escape")
    assert stack.states("lab")["lab-cpu-6"] == "ready"
    for key in ("Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="2 idle")).to_be_visible()
    assert stack.json("audit")[-1].items() >= {"who": "local-admin", "detail": '{"nodes":"lab-cpu-6"}'}.items()

    page.get_by_role("button", name="Add nodes").last.click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("region", name="costing")).to_contain_text("1.25 + unknown per hour")
    page.get_by_role("button", name="Drain", exact=True).first.click()
    page.get_by_role("textbox", name="Nodes").fill("elsewhere-1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has no node elsewhere-1")


def test_on_a_phone_in_the_dark_a_viewer_sees_their_cluster_and_no_action(stack, visit):
    token = stack.run("local", "token", "--role", "viewer:lab").stdout
    page = visit(token=token, viewport={"width": 360, "height": 740}, color_scheme="dark")
    expect(page.get_by_role("region", name="Requests")).to_contain_text("complete")
    picture(page, "phone")
    assert page.get_by_label("Cluster").locator("option").all_inner_texts() == ["lab"]
    assert page.get_by_role("button", name="Add nodes").count() == page.get_by_role("button", name="Pause").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 21, 28)"


def test_the_address_works_once_a_reload_stays_signed_in_and_an_outage_is_shown(stack, visit):
    url = stack.json("dashboard", "other")["url"]
    page = visit(url)
    expect(page.get_by_role("region", name="What is broken?")).to_contain_text("Nothing")
    assert page.reload().headers["content-security-policy"].startswith("default-src 'none'")
    expect(page.get_by_label("Cluster")).to_have_value("other")
    assert "ticket" not in page.url
    expect(visit(url).get_by_role("alert")).to_contain_text("Run `nodetide dashboard`")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    page.get_by_label("Cluster").select_option("lab")
    assert (page.get_by_role("main").count(), page.get_by_role("button").count()) == (0, 0)
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()
