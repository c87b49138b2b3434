"""The web page in Chromium and Firefox, served by the real stack."""

import pytest
from playwright.sync_api import expect

from nodetide.local.browser import chromium, firefox

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module", params=[chromium, pytest.param(firefox, marks=pytest.mark.long)])
def browser(request):
    with request.param() as launched:
        yield launched


@pytest.fixture
def visit(stack, browser):
    """Whatever a test does, the page must ask no other site, break no rule of its policy, and throw nothing."""
    contexts, asked, errors = [], [], []

    def open_page(url=None, token="", **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Failed to load resource" in line.text or errors.append(line.text))
        page.goto(url or stack.json("dashboard", "lab", NODETIDE_TOKEN=token)["url"])
        return page

    yield open_page
    for context in contexts:
        context.close()
    site = stack.profile["api_url"].removesuffix("api/v1")
    assert ([url for url in asked if not url.startswith(site)], errors) == ([], [])
