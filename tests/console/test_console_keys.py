"""The Keys page."""

from playwright.sync_api import expect

from harness import KIB
from harness.console import Console
from harness.page import PHONE, card, open_view, press, visit


def browse(page, appliance, prefix):
    visit(page, appliance, "Keys")
    page.get_by_label("Key prefix").fill(prefix)
    return card(page, "Page 1")


def test_a_key_of_1024_bytes_is_listed_shortened(shared, page):
    shared.connect()("MSET", "long:".ljust(KIB, "k"), "v", "long:short", "v")
    rows = browse(page, shared, "long:").locator("tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.first).to_contain_text("k…long key")
    assert len(rows.first.inner_text()) < KIB / 2
    press(page, "long:short")
    expect(card(page, "Selected key")).to_contain_text("string")


def test_a_page_s_failure_stays_in_that_page(shared, page):
    page.route("**/api/storage", lambda route: route.fulfill(json={}))
    visit(page, shared, "Storage")
    expect(page.get_by_role("alert")).to_contain_text("This page has failed")
    open_view(page, "Keys")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.get_by_role("link", name="Storage").click()
    expect(page.get_by_role("alert")).to_contain_text("This page has failed")
    page.unroute("**/api/storage")
    press(page, "Try again")
    expect(card(page, "Levels")).to_be_visible()


def test_the_list_and_the_value_follow_other_clients(shared, page):
    redis = shared.connect()
    redis("MSET", "live:gone", "v", "live:kept", "before")
    keys = browse(page, shared, "live:").get_by_role("table").get_by_role("button")
    expect(keys).to_have_text(["live:gone", "live:kept"])
    press(page, "live:kept")
    expect(card(page, "Selected key")).to_contain_text("before")
    redis.pipeline([("DEL", "live:gone"), ("MSET", "live:kept", "after!", "live:new", "v")])
    expect(keys).to_have_text(["live:kept", "live:new"])
    expect(card(page, "Selected key")).to_contain_text("after!")


def test_a_stream_s_fields_and_values_are_told_apart(shared, page):
    redis = shared.connect()
    redis("XADD", "stream:few", "1700000000000-1", "first name", "Ada Lovelace", "note", "")
    redis("XADD", "stream:few", "1700000000000-2", "first", "name Ada")
    page.set_viewport_size(PHONE)
    browse(page, shared, "stream:")
    press(page, "stream:few")
    rows = [["1700000000000-1", "first name", "Ada Lovelace"], ["", "note", "(empty)"]]
    rows += [["1700000000000-2", "first", "name Ada"]]
    expect(card(page, "Selected key").get_by_role("cell")).to_have_text([cell for row in rows for cell in row])

    redis("XADD", "stream:many", "1-1", *range(2 * 101))
    few, many = (Console(shared)("GET", "/api/key", key=f"stream:{name}") for name in ("few", "many"))
    assert (few["partial"], many["partial"], many["rows"][-1]) == (False, True, ["1-1", "198", "199"])
