"""Debian's Chromium, for the tests and benchmarks of the web page. It can resolve no name."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from nodetide.local.provision.tools import Tools


@contextmanager
def chromium() -> Iterator[Browser]:
    unpacked = Tools.in_environment().chromium
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        fonts = Path(home, "fonts.conf")
        fonts.write_text(
            f"<fontconfig><dir>{unpacked.root}/usr/share/fonts</dir><cachedir>{home}</cachedir></fontconfig>"
        )
        browser = playwright.chromium.launch(
            executable_path=unpacked.root / "usr/lib/chromium/chromium-headless-shell",
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"],
            env={**os.environ, **unpacked.environment(), "HOME": home, "FONTCONFIG_FILE": str(fonts)},
        )
        try:
            yield browser
        finally:
            browser.close()
