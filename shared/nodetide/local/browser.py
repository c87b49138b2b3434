"""Debian's Chromium and Firefox, for the tests and benchmarks of the web page. Neither can resolve a name."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Playwright, sync_playwright

from nodetide.local.provision.tools import Tools, Unpacked

# Firefox takes any name for this machine's own, and has none of its services.
_FIREFOX_SETTINGS: dict[str, str | float | bool] = {
    "network.dns.forceResolve": "127.0.0.1",
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # It is always dark, since a test cannot choose its colour scheme.
    "layout.css.prefers-color-scheme.content-override": 0,
}


@contextmanager
def chromium() -> Iterator[Browser]:
    unpacked = Tools.in_environment().chromium
    with _started(unpacked) as (playwright, environment):
        browser = playwright.chromium.launch(
            executable_path=unpacked.root / "usr/lib/chromium/chromium-headless-shell",
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"],
            env={**environment},
        )
        with browser:
            yield browser


@contextmanager
def firefox() -> Iterator[Browser]:
    """Playwright drives a Firefox that is not its own build through WebDriver BiDi."""
    unpacked = Tools.in_environment().firefox
    with _started(unpacked) as (playwright, environment):
        browser = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=unpacked.root / "usr/lib/firefox-esr/firefox-esr",
            firefox_user_prefs=_FIREFOX_SETTINGS,
            env={**environment},
        )
        with browser:
            yield browser


@contextmanager
def _started(unpacked: Unpacked) -> Iterator[tuple[Playwright, dict[str, str]]]:
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        fonts = Path(home, "fonts.conf")
        fonts.write_text(
            f"<fontconfig><dir>{unpacked.root}/usr/share/fonts</dir><cachedir>{home}</cachedir></fontconfig>"
        )
        yield playwright, {**os.environ, **unpacked.environment(), "HOME": home, "FONTCONFIG_FILE": str(fonts)}
