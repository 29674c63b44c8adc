"""The console over HTTPS."""

import base64
import hashlib
import shutil

import pytest
from playwright.sync_api import Error, expect

from harness.certificates import openssl, self_signed
from harness.page import log_in, open_view


def test_a_browser_logs_in_over_https(boot, browser, tmp_path):
    own = self_signed(tmp_path, "pavo")
    appliance = boot(*own.flags, "--set", "requirepass=secret")
    url = appliance.wait_for(r"the console is at (https://\S+)")[1]
    with browser.new_page() as page, pytest.raises(Error, match="ERR_CERT_AUTHORITY_INVALID"):
        page.goto(url)

    # This one trusts that key, and no other.
    pin = base64.b64encode(hashlib.sha256(openssl("pkey", "-in", own.key, "-pubout", "-outform", "DER")).digest())
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    flags.append(f"--ignore-certificate-errors-spki-list={pin.decode()}")
    with browser.browser_type.launch_persistent_context(
        tmp_path / "profile", executable_path=shutil.which("chromium"), args=flags
    ) as trusting:
        page = trusting.new_page()
        assert page.goto(url).security_details()["protocol"] == "TLS 1.3"
        log_in(page, "secret")
        expect(page.get_by_text("All is well")).to_be_visible()
        open_view(page, "Storage")
        assert [cookie["secure"] for cookie in trusting.cookies()] == [True]
        metrics = page.evaluate("fetch('/metrics').then(answer => answer.text())")
        assert "\npavo_tls_certificate_expiry_timestamp_seconds 1" in metrics
