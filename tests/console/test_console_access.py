"""A user with few rights, and a server that is away."""

import base64

from playwright.sync_api import expect

from harness.console import Console
from harness.page import PHONE, card, expect_in_view, log_in, open_view, press, visit

REASONS = {
    "Overview": "INFO",
    "Cache": "PAVO.PRIORITY LIST",
    "Storage": "INFO",
    "Clients": "client|list",
    "Logs": "slowlog|get",
    "Settings": "CONFIG GET",
}


def test_a_reader_sees_its_keys_and_the_reason_for_the_rest(boot, page):
    appliance = boot("--set", "requirepass=secret")
    user = ("ACL", "SETUSER", "reader", "on", ">word", "~own:*", "+@read")
    assert (
        appliance.connect().pipeline([("AUTH", "secret"), user, ("MSET", "own:1", "mine", "other", "v")]) == ["OK"] * 3
    )
    visit(page, appliance, "Overview")
    log_in(page, "word", "reader")
    for view, command in REASONS.items():
        open_view(page, view)
        expect(page.get_by_role("status").filter(has_text="Your user may not see this").first).to_contain_text(command)
        expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("banner")).to_contain_text("Connected")
    open_view(page, "Keys")
    expect(page.get_by_role("table").get_by_role("button")).to_have_text(["own:1"])
    press(page, "own:1")
    expect(card(page, "Selected key")).to_contain_text("mine")
    press(page, "Log out")
    expect(page.get_by_label("Password")).to_be_visible()

    console, basic = Console(appliance), {"Authorization": "Basic " + base64.b64encode(b"reader:word").decode()}
    assert console("GET", "/api/session", headers=basic) == {
        "user": "reader",
        "logged_in": False,
        "script_busy": False,
        "in_cluster": False,
    }
    for path in ("/metrics", "/api/stats", "/api/replication", "/api/history"):
        assert console.request("GET", path, basic).status == 403
    assert console.request("POST", "/api/backup/check", basic).status == 403


def test_a_failure_to_save_or_log_out_is_in_view(boot, page):
    appliance = boot("--set", "requirepass=secret")
    visit(page, appliance, "Settings")
    log_in(page, "secret")
    page.get_by_label("maxmemory-policy", exact=True).scroll_into_view_if_needed()
    appliance.stop()
    expect(page.get_by_role("alert")).to_contain_text("unreachable")
    expect_in_view(page.get_by_role("button", name="Save to volume"))
    press(page, "Save to volume")
    failure = page.get_by_role("alert").filter(has_text="Could not")
    expect(failure).to_have_text("Could not save the settings. The appliance did not answer.")
    expect_in_view(failure)

    page.set_viewport_size(PHONE)
    press(page, "Log out")
    expect(failure).to_have_text("Could not log out. The appliance did not answer.")
    expect_in_view(failure)
    press(page, "Dismiss")
    expect(page.get_by_role("alert")).to_contain_text("unreachable")
