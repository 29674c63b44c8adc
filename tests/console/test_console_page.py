"""The page in Chromium, used as an operator uses it."""

import re

import pytest
from playwright.sync_api import expect

from harness.blocks import block_with, overwrite
from harness.console import Console
from harness.data import DataSet
from harness.page import PHONE, log_in, open_view, press
from harness.waiting import wait_until

VIEWS = ("Overview", "Cache", "Storage", "Keys", "Clients", "Logs", "Settings")
MARKUP = "<img src=x onerror=alert(1)>"


def test_an_operator_s_round(boot, page):
    flags = ("--set", "requirepass=secret")
    appliance = boot(*flags)
    console = Console(appliance)

    def connect():
        client = appliance.connect()
        assert client("AUTH", "secret") == "OK"
        return client

    redis = connect()
    page.goto(console.url)
    log_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("wrong password")
    log_in(page, "secret")
    expect(page.get_by_text("All is well")).to_be_visible()

    # The charts move under load: both the figure and the line.
    chart = page.get_by_role("region", name="Operations")
    expect(chart.locator(".figure")).to_have_text("0")
    painted = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height / 2).data
        .filter((red, at, data) => at % 4 == 0 && data[at + 3] > 200 && data[at + 1] - red > 100).length"""
    assert chart.locator("canvas").evaluate(painted) == 0
    data = DataSet(500, prefix=b"hot:")

    def has_moved():
        data.write(connect)
        return chart.locator(".figure").inner_text() != "0" and chart.locator("canvas").evaluate(painted) > 0

    wait_until(has_moved, "the chart to move")

    open_view(page, "Cache")
    page.get_by_label("Key prefix", exact=True).fill("hot:")
    page.get_by_label("Priority", exact=True).fill("7")
    press(page, "Add rule")
    expect(page.get_by_role("region", name="Rules by key prefix").get_by_role("row", name="hot: 7")).to_be_visible()
    assert [rule[:2] for rule in redis("PAVO.PRIORITY", "LIST")] == [[b"hot:", 7]]
    page.get_by_label("the leaves of level 2").fill("50")
    page.keyboard.press("Enter")
    wait_until(lambda: redis("CONFIG", "GET", "priority-leaf-2")[1] == b"50", "the priority to change")
    data.verify(connect)
    expect(page.get_by_role("region", name="Who holds memory").get_by_role("row", name="hot: 7")).to_be_visible()

    open_view(page, "Settings")
    page.get_by_label("cache-size", exact=True).fill("plenty")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_have_text("the value must be a memory value")
    page.get_by_label("cache-size", exact=True).fill("32mb")
    press(page, "Apply")
    expect(page.get_by_text("not yet saved")).to_be_visible()
    press(page, "Save to volume")
    expect(page.get_by_text("Saved on the volume")).to_be_visible()

    open_view(page, "Storage")
    page.get_by_label("Snapshot name").fill("before")
    press(page, "Take snapshot")
    expect(page.get_by_text("Took before")).to_be_visible()
    redis("SET", "later", "v")
    press(page, "Roll back to before")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert redis("GET", "later") == b"v", "the key under the focus must cancel"
    press(page, "Roll back to before")
    press(page.get_by_role("dialog"), "Roll back")
    expect(page.get_by_text("Rolled back to before")).to_be_visible()
    assert connect()("GET", "later") is None

    appliance.stop()
    expect(page.get_by_role("alert")).to_contain_text("unreachable")
    appliance = boot(*flags, "--console-port", str(console.address[1]))
    log_in(page, "secret")
    press(page, "Drop before")
    press(page.get_by_role("dialog"), "Drop")
    expect(page.get_by_text("No snapshots yet")).to_be_visible()
    redis = connect()
    assert [rule[:2] for rule in redis("PAVO.PRIORITY", "LIST")] == [[b"hot:", 7]]
    assert redis("CONFIG", "GET", "cache-size") == [b"cache-size", b"33554432"]
    press(page, "Log out")
    expect(page.get_by_label("Password")).to_be_visible()


def test_users_bytes_stay_text_and_every_view_fits_a_phone(boot, page):
    appliance = boot("--set", "slowlog-log-slower-than=0")
    redis = appliance.connect()
    redis("CLIENT", "SETNAME", "<b>bold</b>")
    redis("SET", MARKUP, "<script>alert(2)</script>")
    redis("HSET", b"bin\x00\xff\n" + b"w" * 200, MARKUP, b"\xfe")
    redis("PAVO.PRIORITY", "SET", MARKUP, 1)
    redis("PAVO.SNAPSHOT", "CREATE", "<i>")
    page.set_viewport_size(PHONE)
    page.goto(Console(appliance).url)

    expected = {
        "Overview": "No password is set",
        "Cache": MARKUP,
        "Storage": "<i>",
        "Keys": MARKUP,
        "Clients": "<b>bold</b>",
        "Logs": f"SET {MARKUP}",
        "Settings": "appendfsync",
    }
    for view in VIEWS:
        open_view(page, view)
        expect(page.get_by_role("main")).to_contain_text(expected[view])
        assert page.locator("main :is(img, script, b)").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], view

    open_view(page, "Keys")
    press(page, MARKUP)
    detail = page.get_by_role("region", name="Selected key")
    expect(detail).to_contain_text("<script>alert(2)</script>")
    page.get_by_label("Key prefix", exact=True).fill(r"bin\x00")
    expect(page.get_by_role("button", name=MARKUP)).to_have_count(0)
    page.get_by_role("button", name=re.compile(r"^bin")).press("Enter")
    expect(detail.get_by_role("cell")).to_have_text([MARKUP, r"\xfe"])
    expect(detail).to_contain_text(r"bin\x00\xff\nwww")

    open_view(page, "Clients")
    page.get_by_role("button", name="Disconnect client").click()
    press(page.get_by_role("dialog"), "Disconnect")
    with pytest.raises(ConnectionError):
        redis.reply()


def test_an_operator_finds_damage_and_repairs_it(boot, volume, page):
    appliance = boot("--size", "64M")
    assert appliance.connect()("SET", MARKUP, "a value that is about to be damaged" * 10) == "OK"
    appliance.stop()
    overwrite(volume, [block_with(volume, b"about to be damaged")])
    page.goto(Console(boot()).url)
    open_view(page, "Storage")
    press(page, "Scrub now")
    expect(page.get_by_text("1 block", exact=True)).to_be_visible()
    open_view(page, "Overview")
    expect(page.get_by_text("The volume is damaged")).to_be_visible()
    open_view(page, "Storage")
    press(page, "Repair")
    press(page.get_by_role("dialog"), "Repair")
    expect(page.get_by_text(f'key "{MARKUP}": lost')).to_be_visible()
    expect(page.get_by_text("None known")).to_be_visible()
