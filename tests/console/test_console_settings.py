"""Settings and rules, on the Settings and Cache pages."""

from playwright.sync_api import expect

from harness import KIB, MIB
from harness.page import DESKTOP, PHONE, card, expect_in_view, open_view, press, visit
from harness.waiting import wait_until


def field(page, name):
    return page.get_by_label(name, exact=True)


def apply(page, name, text):
    field(page, name).fill(text)
    field(page, name).press("Enter")


def status(page):
    return page.locator(".toolbar").get_by_role("status")


def test_a_save_claims_only_what_a_restart_keeps(boot, page):
    flags = ("--set", "timeout=500")
    appliance = boot(*flags)
    visit(page, appliance, "Settings")
    field(page, "slowlog-max-len").fill("77")
    press(page, "Save to volume")
    expect(status(page)).to_contain_text("Edited, but not applied: slowlog-max-len.")
    expect(status(page)).to_contain_text("Saved on the volume: timeout.")
    field(page, "slowlog-max-len").fill("128")

    # `pavo run` gives protected-mode=no, which is never stored. Turning it on asks for the generated password.
    field(page, "protected-mode").select_option("yes")
    press(page, "Apply")
    page.get_by_label("Password", exact=True).fill(appliance.wait_for(r"use this password: (\w+)")[1])
    press(page, "Log in")
    field(page, "protected-mode").select_option("no")
    press(page, "Apply")
    press(page.get_by_role("dialog"), "Change")
    expect(page.get_by_role("button", name="Apply")).to_have_count(0)
    press(page, "Save to volume")
    expect(status(page)).to_have_text("There was nothing new to save. Not saved, but given at boot: protected-mode.")

    apply(page, "timeout", "900")
    apply(page, "acllog-max-len", "9")
    expect(status(page)).to_have_text("Applied, but not yet saved: timeout, acllog-max-len.")
    press(page, "Save to volume")
    expect(status(page)).to_contain_text("Saved on the volume: timeout, acllog-max-len.")
    expect(status(page)).to_contain_text("At a restart the command line overrides: timeout.")
    appliance.stop()
    redis = boot(*flags).connect()
    kept = [redis("CONFIG", "GET", name)[1] for name in ("acllog-max-len", "timeout", "slowlog-max-len")]
    assert kept == [b"9", b"500", b"128"]


def test_the_reminder_to_save_stays_until_saved(shared, page):
    visit(page, shared, "Settings")
    apply(page, "read-ahead", "99")
    expect(status(page)).to_contain_text("not yet saved")
    open_view(page, "Cache")
    expect(card(page, "Size")).to_contain_text("Not yet saved")
    open_view(page, "Overview")
    expect(page.get_by_role("status").filter(has_text="Settings are not saved")).to_contain_text("read-ahead")
    page.reload()
    open_view(page, "Settings")
    expect(status(page)).to_contain_text("read-ahead")
    expect(page.get_by_role("navigation").get_by_label("not saved")).to_be_visible()

    press(page, "Save to volume")
    expect(status(page)).to_contain_text("Saved on the volume")
    expect(status(page)).not_to_contain_text("not yet saved")
    expect(page.get_by_role("navigation").get_by_label("not saved")).to_have_count(0)
    shared.connect()("CONFIG", "SET", "read-ahead", 98)
    expect(status(page)).to_contain_text("Applied, but not yet saved: read-ahead.")
    expect(status(page)).not_to_contain_text("Saved on the volume: read-ahead")


def test_a_size_may_have_a_unit_and_is_questioned_without_one(shared, page):
    redis, dialog = shared.connect(), page.get_by_role("dialog")

    def cache_size():
        return int(redis("CONFIG", "GET", "cache-size")[1])

    def expect_size(size, shown):
        wait_until(lambda: cache_size() == size, shown)
        expect(page.get_by_role("button", name="Apply")).to_have_count(0)
        expect(field(page, "cache-size")).to_have_value(shown)

    visit(page, shared, "Cache")
    apply(page, "cache-size", "64")
    expect(dialog).to_contain_text("Set cache-size to 64 bytes?")
    press(dialog, "Cancel")
    assert cache_size() == 0
    press(page, "Apply")
    press(dialog, "Use 64 MiB")
    expect_size(64 * MIB, "64 MiB")
    for typed, size, shown in [("1.5 MB", 1536 * KIB, "1536 KiB"), ("9m", 9_000_000, "9000000")]:
        apply(page, "cache-size", typed)
        expect_size(size, shown)
    apply(page, "cache-size", "64 MiB")
    expect_size(64 * MIB, "64 MiB")
    apply(page, "cache-size", "64 KiB")
    expect(dialog).to_contain_text("nearly every command will wait")


def test_the_grid_follows_other_clients_but_spares_an_edit(shared, page):
    redis = shared.connect()
    visit(page, shared, "Cache")
    applied, typed = (page.get_by_label(f"the leaves of level {level}") for level in (2, 3))
    applied.fill("50")
    applied.press("Enter")
    wait_until(lambda: redis("CONFIG", "GET", "priority-leaf-2")[1] == b"50", "the priority to change")
    typed.fill("7")
    redis("CONFIG", "SET", "priority-leaf-2", 60, "priority-index-4", 44)
    expect(applied).to_have_value("60")
    expect(page.get_by_label("the index nodes of level 4")).to_have_value("44")
    expect(typed).to_have_value("7")


def test_a_rule_with_a_long_prefix_can_be_removed(shared, page):
    redis, prefix = shared.connect(), "tenant:0123456789:sessions:" * 8
    visit(page, shared, "Cache")
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        page.get_by_label("Key prefix", exact=True).fill(prefix)
        press(page, "Add rule")
        remove = page.get_by_role("button", name=f"Remove the rule for {prefix}")
        expect(remove).to_be_attached()
        card(page, "Rules by key prefix").evaluate("card => card.scrollIntoView()")
        expect_in_view(remove)
        remove.click()
        expect_in_view(page.get_by_role("dialog").get_by_role("button", name="Remove"))
        press(page.get_by_role("dialog"), "Remove")
        expect(page.get_by_text("No rules yet")).to_be_visible()
        assert redis("PAVO.PRIORITY", "LIST") == []
