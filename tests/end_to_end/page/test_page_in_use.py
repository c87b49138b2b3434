"""The page while things change under it, and while the function app is slow."""

import pytest
from playwright.sync_api import expect

from tests.support.clusters import pool
from tests.support.stack import RunningStack, eventually

POOLS = {
    "cpu": pool(sizes=[{"name": "Standard_D4s_v5", "price": 0.01}], max=300, idle_timeout="1h"),
    "big": pool(sizes=[{"name": "Standard_D8s_v5", "price": 100}], idle_timeout="1h"),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, browser):
    with RunningStack(tmp_path_factory.mktemp("stack"), "--boot", "instant") as running:
        running.apply("lab", pools=POOLS)
        running.apply("other")
        running.post("lab", "scale-up", nodes="lab-cpu-[1-3,277],lab-big-1")
        eventually(lambda: list(running.states("lab").values()) == ["ready"] * 5)
        running.post("lab", "node-health", busy="lab-big-1")
        yield running


def search(page, subject):
    page.get_by_label("Node, request or job").fill(subject)
    page.keyboard.press("Enter")


def add_nodes(page):
    page.get_by_role("button", name="Add nodes").first.click()
    page.get_by_role("button", name="Confirm").click()


def requests_of(stack):
    return stack.api("GET", "/clusters/lab/requests").json()


def test_after_an_action_the_keyboard_returns_and_the_page_stays_where_it_was_scrolled(stack, visit):
    page = visit(viewport={"width": 1280, "height": 400})
    page.get_by_role("button", name="Add nodes").first.click()
    stack.run("up", "lab", "cpu", "--wait")
    expect(page.get_by_role("button", name="5 idle")).to_be_attached()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("button", name="Add nodes").first).to_be_focused()
    expect(page.get_by_role("region", name="Requests")).to_contain_text("page-")
    page.evaluate("scrollTo(0, 100000)")
    stack.run("up", "lab", "cpu", "--wait")
    expect(page.get_by_role("button", name="7 idle")).to_be_attached()
    expect(page.get_by_role("button", name="Add nodes").first).not_to_be_in_viewport()


def test_the_list_of_clusters_follows_and_a_link_to_one_that_is_not_there_says_so(stack, visit):
    token = stack.run("local", "token", "--role", "viewer:late").stdout
    page = visit(stack.json("dashboard", NODETIDE_TOKEN=token)["url"] + "&cluster=lab")
    expect(page.get_by_role("alert")).to_contain_text("no cluster lab that you may see")
    stack.apply("late")
    page.get_by_label("Cluster").select_option("late")
    expect(page.get_by_role("region", name="What is broken?")).to_contain_text("Nothing")
    stack.run("cluster", "delete", "late", "--yes")
    expect(page.get_by_role("alert")).to_contain_text("no cluster late that you may see")
    assert (page.get_by_role("main").count(), page.get_by_role("option").count()) == (0, 0)


def test_a_page_that_was_opened_before_any_cluster_shows_the_first(stack, visit):
    token = stack.run("local", "token", "--role", "viewer:first").stdout
    page = visit(stack.json("dashboard", NODETIDE_TOKEN=token)["url"])
    expect(page.get_by_role("alert")).to_contain_text("no cluster that you may see")
    stack.apply("first")
    expect(page.get_by_label("Cluster")).to_have_value("first")


def test_an_app_that_hangs_is_noticed_in_view_before_the_call_gives_up(visit):
    page = visit(viewport={"width": 1280, "height": 400})
    expect(page.get_by_role("region", name="Requests")).to_contain_text("complete")
    page.evaluate("scrollTo(0, 100000)")
    held = []
    page.route("**/status?*", lambda route: held.append(route))
    expect(page.get_by_role("alert")).to_contain_text("is slow to answer")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    held[0].continue_()
    page.unroute("**/status?*")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_slow_action_shows_progress_and_its_late_answer_closes_no_other_dialog(visit):
    page, held = visit(), []
    page.route("**/up", lambda route: held.append(route))
    add_nodes(page)
    expect(page.get_by_role("dialog")).to_contain_text("It goes on if you close this")
    expect(page.get_by_role("button", name="Confirm")).to_be_disabled()
    page.get_by_role("button", name="Close").click()
    page.get_by_role("button", name="Pause").click()
    held[0].continue_()
    expect(page.get_by_role("status")).to_contain_text("Request page-")
    expect(page.get_by_role("dialog", name="Pause the cluster?")).to_be_visible()


def test_after_a_lost_reply_asking_again_tells_what_became_of_the_first_try(stack, visit):
    page, before = visit(), len(requests_of(stack))
    # Firefox's driver cannot pass a call's body on, so the reply is lost in the page itself.
    page.evaluate("""() => {
        const real = fetch;
        fetch = async (url, options) => {
            const reply = await real(url, options);
            if (!url.endsWith("/up")) return reply;
            fetch = real;
            throw new TypeError();
        };
    }""")
    add_nodes(page)
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("may have been done")
    expect(page.get_by_label("Count", exact=True)).not_to_be_editable()
    page.get_by_role("button", name="Ask again").click()
    expect(page.get_by_role("status")).to_contain_text("Request page-")
    assert len(requests_of(stack)) == before + 1


def test_a_timeline_names_each_vm_shows_a_job_and_says_when_a_keeping_has_ended(stack, visit):
    (old,) = (vm["name"] for vm in stack.vms("lab") if vm["tags"]["nodetide-node"] == "lab-cpu-2")
    stack.run("replace", "lab", "lab-cpu-2")
    stack.run("keep", "lab", "lab-cpu-3", "--for", "1h")
    stack.run("down", "lab", "lab-cpu-3")
    eventually(lambda: "lab-cpu-3" not in stack.states("lab") and old not in str(stack.vms("lab")))
    page = visit()
    for node, words in [
        ("lab-big-1", "lab-big-1: ready (busy)"),
        ("lab-cpu-3", "keeping has ended"),
        ("lab-cpu-2", old),
    ]:
        search(page, node)
        expect(page.get_by_role("dialog")).to_contain_text(words)
        assert words in stack.run("why", "lab", node).stdout
        page.keyboard.press("Escape")


def test_search_finds_a_node_by_its_number_or_in_another_cluster(visit):
    page = visit()
    search(page, "277")
    expect(page.get_by_role("dialog", name="lab-cpu-277: ready")).to_be_visible()
    page.keyboard.press("Escape")
    search(page, "1")
    page.get_by_role("search").get_by_role("button", name="lab-big-1").click()
    expect(page.get_by_role("dialog", name="lab-big-1")).to_be_visible()
    page.keyboard.press("Escape")
    search(page, " Other-cpu-4")
    expect(page.get_by_role("dialog", name="other-cpu-4: off")).to_be_visible()
    expect(page.get_by_label("Cluster")).to_have_value("other")


def test_on_a_phone_every_column_is_in_view_shares_are_of_money_and_the_period_outlasts_a_reload(visit):
    page = visit(viewport={"width": 360, "height": 740})
    page.get_by_label("Period").select_option("Last hour")
    page.reload()
    # One busy node costs thousands of times as much as the many idle ones, which have most of the hours.
    expect(page.get_by_role("region", name="costing")).to_contain_text("Last hour")
    shares = page.locator("#spent .share span").evaluate_all("all => all.map(each => parseFloat(each.style.width))")
    assert shares[0] > shares[1]
    assert page.locator("#cost-lines td:first-child").all_inner_texts()[-1] == "All pools"
    expect(page.locator("#requests td[data-label=Pool]").last).to_have_text("big, cpu")
    assert page.locator("td").evaluate_all("all => Math.max(...all.map(e => e.getBoundingClientRect().right))") <= 360
