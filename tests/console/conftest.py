"""A module's tests share a browser, and those that do no lasting harm share a guest."""

import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from harness.appliance import Appliance
from harness.namespace import GUEST_ADDRESS
from harness.waiting import PATIENCE_SECONDS
from replication.conftest import redis_at, start

__all__ = ["redis_at", "start"]

PATIENCE_MS = PATIENCE_SECONDS * 1000 / 2


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    # The browser may look up no name, so it reaches nothing but the appliance.
    rules = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE {GUEST_ADDRESS}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[rules, "--no-proxy-server"]
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A test fails if the page throws, breaks its content security policy, or runs a user's script."""
    troubles: list[object] = []
    with browser.new_page() as page:
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog))
        page.on("console", lambda message: troubles.append(message.text) if "Security Policy" in message.text else None)
        yield page
    assert troubles == []


@pytest.fixture(scope="module")
def shared(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Appliance]:
    """Its tests may run in any order, so each keeps to keys and settings of its own."""
    with Appliance(tmp_path_factory.mktemp("shared") / "pavo.vol") as appliance:
        yield appliance.ready()
    assert "panicked" not in appliance.log, appliance.log
