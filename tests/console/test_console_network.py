"""What needs a network around the guest: a tap, and a primary. The browser is in that network too."""

import re
import signal
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from cluster.nodes import NODE_TIMEOUT_MS, form
from harness.console import ALERTS, PROMTOOL, Console
from harness.namespace import GUEST_ADDRESS, PREFIX, SET_UP_TAP, TAP, NotPermitted, loopback_only
from harness.page import card, log_in, open_view, visit
from harness.waiting import wait_until
from replication.peers import ask, catch_up

PRIMARY, REPLICA, CHAINED = 7001, 7002, 7003


@pytest.fixture(scope="module", autouse=True)
def private_network():
    with ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except NotPermitted as error:
            pytest.skip(f"this needs a network namespace: {error}")
        yield


def test_the_generated_password_opens_the_console_on_a_tap(boot, page):
    if subprocess.run(["sh", "-c", SET_UP_TAP]).returncode != 0:
        pytest.skip("this machine does not let us make a tap")
    appliance = boot("--tap", TAP, "--set", f"ip={GUEST_ADDRESS}/{PREFIX}")
    page.goto(f"http://{GUEST_ADDRESS}:8080")
    log_in(page, "a guess")
    expect(page.get_by_role("alert")).to_have_text("wrong password")
    log_in(page, appliance.wait_for(r"use this password: (\w+)")[1])
    expect(page.get_by_text("All is well")).to_be_visible()
    expect(page.get_by_text("No password is set")).to_have_count(0)
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def test_a_replica_is_ready_only_while_it_follows(boot, redis_at, page):
    # The dump of its one key takes minutes. Redis gives up a dump to disk once no replica waits for it.
    slow = ("--rdb-key-save-delay", "120000000", "--repl-diskless-sync", "no")
    primary = redis_at(PRIMARY, "--databases", "32", "--repl-ping-replica-period", "1", *slow)
    ask(primary, "SET", "k", "v")
    replica = boot("--port", str(REPLICA), "--set", "repl-ping-replica-period=1", isolated=False)
    console, copies = Console(replica), card(page, "Replication and backup")
    assert "pavo_replication_link_up" not in console.metrics()
    visit(page, replica, "Storage")
    expect(copies).to_contain_text("Primary")

    def expect_link(state, cause, shown):
        is_up = state == "up"
        wanted = {"pavo_replication_link_up": is_up, "pavo_ready": is_up}
        wanted[f'pavo_replication_link_state{{state="{state}"}}'] = True
        wait_until(lambda: console.readiness() == (200 if is_up else 503, cause), cause)
        wait_until(lambda: wanted.items() <= console.metrics().items(), f"the metrics of a link that is {state}")
        expect(copies).to_contain_text(shown)
        assert console.request("GET", "/healthz").status == 200

    def errors():
        return [name for name in console.metrics() if name.startswith("pavo_replication_last_error")]

    ask(replica, "REPLICAOF", *primary.address)
    expect_link("syncing", "syncing", "Full sync")
    ask(primary, "CONFIG", "SET", "rdb-key-save-delay", 0)
    ask(primary, "CLIENT", "KILL", "TYPE", "replica")
    expect_link("up", "ok", f"Follows127.0.0.1:{PRIMARY}LinkUp")
    assert errors() == []

    # With a replica of its own, it has every metric that the example alerts name.
    chained = redis_at(CHAINED, "--replicaof", "127.0.0.1", str(REPLICA))
    expect(copies.get_by_role("row", name=f"127.0.0.1:{CHAINED}")).to_be_visible()
    wait_until(lambda: f'pavo_replica_lag_bytes{{replica="127.0.0.1:{CHAINED}"}}' in console.metrics(), "its lag")
    # test_console_tls.py has the one of the certificate.
    named = set(re.findall(r"\bpavo_(?!tls)\w+", ALERTS.read_text()))
    assert named and named - {sample.partition("{")[0] for sample in console.metrics()} == set()
    chained.kill()

    # The connection stands, and nothing comes through it.
    primary.process.send_signal(signal.SIGSTOP)
    expect_link("silent", "link-silent", "Silent for")
    wait_until(lambda: console.metrics()["pavo_replication_lag_seconds"] > 2, "the lag to show")
    primary.process.send_signal(signal.SIGCONT)
    expect_link("up", "ok", "Up, last heard")

    # Pavo has 16 databases. The cause is for those who have the password.
    with primary.connect() as client:
        client.pipeline([("SELECT", 20), ("SET", "k", "v")])
    expect_link("stuck", "link-stuck", "Stuck")
    wait_until(lambda: any("database above 15" in error for error in errors()), "the cause")
    expect(copies.get_by_role("alert")).to_contain_text("database above 15")
    subprocess.run([PROMTOOL, "check", "metrics"], input=console.request("GET", "/metrics").body, check=True)
    assert b"database" not in console.request("GET", "/readyz").body

    primary.kill()
    ask(replica, "REPLICAOF", "127.0.0.1", CHAINED)
    expect_link("down", "link-down", "Down")
    open_view(page, "Overview")
    expect(page.get_by_text("This replica has lost its primary")).to_be_visible()
    ask(replica, "REPLICAOF", "NO", "ONE")
    assert console.readiness() == (200, "ok")


def test_a_node_shows_its_cluster_and_its_keys(boot, redis_at, page):
    settings = ("--set=cluster-enabled=yes", f"--set=cluster-node-timeout={NODE_TIMEOUT_MS}")
    node = boot("--port", str(PRIMARY), *settings, isolated=False)
    console = Console(node)
    assert console.readiness() == (503, "cluster-down") and console.metrics()["pavo_cluster_up"] == 0
    options = ("--cluster-enabled", "yes", "--cluster-node-timeout", str(NODE_TIMEOUT_MS))
    other, replica = redis_at(REPLICA, *options), redis_at(CHAINED, *options)
    form([node, other], [replica])
    catch_up(replica, node)
    visit(page, node, "Cluster")
    mine = card(page, "Slots 0–8191")
    expect(mine.get_by_role("row").filter(has_text="This one")).to_contain_text(f"127.0.0.1:{PRIMARY}")
    expect(card(page, "Slots 8192–16383")).to_contain_text(f"127.0.0.1:{REPLICA}")
    expect(card(page, "Slots served")).to_contain_text("16,384")

    # `{b}` and `{c}` are among its slots.
    keys = [f"{{{tag}}}{number}" for tag in "bc" for number in range(60)]
    replica.process.send_signal(signal.SIGSTOP)
    assert node.connect().pipeline(["SET", key, "x" * 20_000] for key in keys) == ["OK"] * 120
    behind = mine.get_by_role("row").filter(has_text=str(CHAINED))
    expect(behind).to_contain_text("MiB")
    expect(behind).to_contain_text("Failed")

    def listed(prefix):
        pages = [console("GET", "/api/keys", prefix=prefix)]
        while pages[-1]["next"]:
            pages.append(console("GET", "/api/keys", prefix=prefix, after=pages[-1]["next"]))
        return [row["key"] for it in pages for row in it["keys"]]

    for prefix in ("", "{c", "{c}", "{b}5", "none"):
        assert listed(prefix) == sorted(key for key in keys if key.startswith(prefix))
    open_view(page, "Keys")
    page.get_by_role("button", name="{b}0", exact=True).click()
    expect(card(page, "Selected key")).to_contain_text("xxxx")
