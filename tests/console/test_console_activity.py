"""Clients, the slow log and the charts."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from harness.console import Console
from harness.page import PHONE, card, expect_in_view, press, visit
from harness.waiting import wait_until


def test_every_one_of_250_clients_can_be_reached(shared, page):
    with ExitStack() as stack:
        crowd = [stack.enter_context(shared.connect()) for _ in range(250)]
        for number, client in enumerate(crowd):
            assert client("CLIENT", "SETNAME", f"Worker-{number:03}") == "OK"
        visit(page, shared, "Clients")
        names = page.get_by_role("cell", name="Worker-")
        expect(names.first).to_be_visible()
        first_page = names.all_inner_texts()
        press(page, "Next")
        expect(names.last).to_have_text("Worker-249")
        assert sorted(first_page + names.all_inner_texts()) == [f"Worker-{number:03}" for number in range(250)]
        expect(page.get_by_role("button", name="Next")).to_be_disabled()

        page.get_by_label("Find a client").fill("worker-00")
        expect(names).to_have_count(10)
        page.get_by_label("Find a client").fill("worker-249")
        expect(names).to_have_text(["Worker-249"])
        page.get_by_role("button", name="Disconnect client").click()
        press(page.get_by_role("dialog"), "Disconnect")
        with pytest.raises(ConnectionError):
            crowd[-1].reply()
        expect(page.get_by_text("No such client")).to_be_visible()
    refused = Console(shared).request("GET", "/api/clients", after="x")
    assert (refused.status, refused.json["error"]) == (400, "after must be a whole number")


def test_the_slow_log_shows_its_client_and_each_argument_on_a_phone(shared, page):
    with shared.connect() as redis:
        address = redis("CLIENT", "INFO").decode().split()[1].removeprefix("addr=")
        threshold = ("CONFIG", "SET", "slowlog-log-slower-than")
        redis.pipeline([(*threshold, 0), ("SLOWLOG", "RESET"), ("ECHO", "two words"), (*threshold, -1)])
    page.set_viewport_size(PHONE)
    visit(page, shared, "Logs")
    entry = card(page, "Slow commands").get_by_role("row", name="ECHO")
    expect(entry.locator("code")).to_have_text(["ECHO", "two words"])
    expect_in_view(entry.locator("+ tr").get_by_text(address))


def test_a_chart_draws_a_lone_sample(shared, page):
    green = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
        .filter((red, at, data) => at % 4 == 0 && data[at + 3] > 200 && data[at + 1] - red > 80).length"""
    visit(page, shared, "Overview")
    canvas = card(page, "Hit rate").locator("canvas")
    assert canvas.evaluate(green) == 0
    with shared.connect() as redis:
        redis("GET", "the only read")
    wait_until(lambda: canvas.evaluate(green) >= 9, "a dot")
    assert sum(rate is not None for rate in Console(shared)("GET", "/api/history")["hit_rate"]) == 1
