"""The console's API, metrics and defences, without a browser."""

import base64
import gzip
import itertools
import re
import socket
import subprocess
from contextlib import ExitStack

from harness import KIB, MIB
from harness.appliance import pavo
from harness.console import PROMTOOL, Console
from harness.data import DataSet
from harness.waiting import PATIENCE_SECONDS, wait_until


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def exchange(console, request):
    with socket.create_connection(console.address, PATIENCE_SECONDS) as connection:
        connection.sendall(request)
        return read_to_end(connection)


def test_metrics_pass_promtool_and_agree_with_info(boot):
    appliance = boot("--set", "cache-size=8mb")
    console, redis, data = Console(appliance), appliance.connect(), DataSet(16 * KIB)
    redis("PAVO.PRIORITY", "SET", b'odd"\\\n\xff', 7)
    data.write(appliance.connect)
    data.verify(appliance.connect)
    before = redis.info()
    page = console.request("GET", "/metrics").body.decode()
    after = redis.info()

    subprocess.run([PROMTOOL, "check", "metrics"], input=page, text=True, check=True)
    samples = dict(line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    sourced = re.findall(r"^# HELP (\w+) .* INFO's (\w+)\.$", page, re.MULTILINE)
    assert len(sourced) > 20 and before["page_faults_major"] > 0
    for metric, field in sourced:
        # The heap changes with each request, the scrape included.
        if field != "used_memory":
            assert min(before[field], after[field]) <= int(samples[metric]) <= max(before[field], after[field]), metric
    assert samples['pavo_keys{db="0"}'] == str(16 * KIB)
    assert samples[r'pavo_rule_priority{prefix="odd\"\\\\\\n\\xff"}'] == "7"
    assert int(samples["pavo_request_duration_seconds_count"]) > 0
    assert console.request("GET", "/healthz").body == b"ok\n"


def test_keys_of_any_bytes_and_size_are_listed_in_order_and_shown(boot):
    appliance = boot()
    console, redis = Console(appliance), appliance.connect()
    names = [f"n:{number:03}" for number in range(120)]
    redis.pipeline(("SET", name, "v") for name in ["n", *names, "n;"])
    listed, page = [], {"next": ""}
    while page["next"] is not None:
        page = console("GET", "/api/keys", prefix="n:", after=page["next"])
        listed += [row["key"] for row in page["keys"]]
    assert listed == names

    redis("SELECT", 3)
    redis("SET", b"\xff\xff\\", b"\0" * MIB, "EX", 1000)
    redis.pipeline(("SET", b"long" * 15 * KIB + bytes([end]), "v") for end in range(5))
    redis("HSET", "hash", "<f>", "v\n")
    redis("ZADD", "zset", 1.5, "m")
    redis("RPUSH", "huge", b"x" * 5 * MIB)
    rows = console("GET", "/api/keys", db=3)["keys"]
    assert [row["key"][:10] for row in rows] == ["hash", "huge", "longlonglo", "zset", r"\xff\xff\\"]
    assert [row["cut"] for row in rows] == [False, False, True, False, False]
    assert console("GET", "/api/keys", db=3, prefix=r"\xff")["keys"][0]["length"] == MIB

    shown = {key: console("GET", "/api/key", db=3, key=key) for key in ("hash", "zset", "huge", r"\xff\xff\\")}
    assert (shown["hash"]["rows"], shown["zset"]["rows"]) == ([["<f>", r"v\n"]], [["m", "1.5"]])
    assert (shown["huge"]["rows"], shown["huge"]["partial"]) == ([], True)
    string = shown[r"\xff\xff\\"]
    assert string["rows"] == [[r"\x00" * 16 * KIB]] and string["partial"] and string["ttl_ms"] > 0
    for status, parameters in [(404, {"key": "none"}), (400, {"key": "\\q"}), (400, {}), (422, {"key": "a", "db": 16})]:
        assert console.request("GET", "/api/key", **parameters).status == status


def test_a_full_volume_is_reported_until_it_is_emptied(boot):
    appliance = boot("--size", "64M", "--set", "compression=no")
    console, redis = Console(appliance), appliance.connect()
    numbers = itertools.count()

    def is_refused():
        return set(redis.pipeline(("SET", next(numbers), b"x" * 32 * KIB) for _ in range(8))) != {"OK"}

    def gravest():
        return console("GET", "/api/stats")["warnings"][0]["id"]

    assert gravest() == "no-password"
    while not is_refused():
        pass
    assert gravest() in ("volume-nearly-full", "volume-full")
    # The store may still win a segment back after its first refusal.
    wait_until(lambda: is_refused() and gravest() == "volume-full", "the warning")
    wait_until(lambda: is_refused() and console.request("GET", "/healthz").status == 503, "the health check to fail")
    redis("FLUSHALL")
    wait_until(lambda: console.request("GET", "/healthz").status == 200, "the volume to have room")


def test_one_password_guards_both_ports(boot):
    appliance = boot("--set", "protected-mode=yes")
    console, redis = Console(appliance), appliance.connect()
    password = appliance.wait_for(r"password.* (\w{16,})").group(1)
    assert redis("AUTH", password) == "OK"
    for path in ("session", "stats", "keys", "settings", "log", "history", "backup"):
        assert console.request("GET", f"/api/{path}").status == 401
    assert console.request("GET", "/metrics").status == 401
    assert console.request("PUT", "/api/rules", prefix="a", priority=1).status == 401
    assert [console.request("GET", path).status for path in ("/", "/healthz", "/readyz")] == [200] * 3
    for header in (f"Bearer {password}", "Basic " + base64.b64encode(f"default:{password}".encode()).decode()):
        assert console.request("GET", "/metrics", {"Authorization": header}).status == 200

    def log_in():
        cookie = console.request("POST", "/api/login", password=password).headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
        return {"Cookie": cookie.partition(";")[0]}

    kept, left = log_in(), log_in()
    console("POST", "/api/logout", headers=left)
    assert console.request("GET", "/api/stats", left).status == 401

    wait_until(lambda: console.request("POST", "/api/login", password="guess").status == 429, "guesses to be slowed")
    wait_until(lambda: console.request("GET", "/metrics", {"Authorization": "Bearer x"}).status == 429, "the same")
    assert console("GET", "/api/stats", headers=kept)["logged_in"]

    console("PUT", "/api/settings", headers=kept, name="requirepass", value="new secret")
    assert console.request("GET", "/api/stats", kept).status == 401
    bearer = {"Authorization": "Bearer new secret"}
    wait_until(lambda: console.request("GET", "/api/stats", bearer).status == 200, "the new password")
    for path in ("/api/settings", "/api/stats", "/api/log", "/api/slowlog"):
        assert b"new secret" not in console.request("GET", path, bearer).body


def test_a_user_has_its_own_rights(boot):
    appliance = boot("--set", "requirepass=secret")
    console, redis = Console(appliance), appliance.connect()
    redis("AUTH", "secret")
    redis("MSET", "own:1", "mine", "other", "theirs")
    assert redis("ACL", "SETUSER", "reader", "on", ">word", "~own:*", "+@read", "+@connection", "+info") == "OK"
    cookie = console.request("POST", "/api/login", user="reader", password="word").headers["Set-Cookie"]
    logged_in, basic = {"Cookie": cookie.partition(";")[0]}, {"Authorization": "Basic cmVhZGVyOndvcmQ="}
    for headers in (logged_in, basic):
        assert console.request("GET", "/api/stats", headers).status == 200
        assert b"mine" in console.request("GET", "/api/key", headers, key="own:1").body
        assert console.request("GET", "/api/key", headers, key="other").status == 403
        assert console.request("POST", "/api/snapshots", headers, name="no").status == 403
        for path in ("/api/settings", "/api/log", "/api/backup"):
            assert console.request("GET", path, headers).status == 403
    redis("ACL", "SETUSER", "reader", "off")
    assert console.request("GET", "/api/stats", logged_in).status == 401


def test_another_site_can_neither_read_nor_change(boot):
    appliance = boot()
    console, redis = Console(appliance), appliance.connect()
    for headers in ({"Host": "evil.test"}, {"Origin": "http://evil.test"}, {"Sec-Fetch-Site": "cross-site"}):
        assert console.request("GET", "/api/keys", headers).status == 403
        assert console.request("GET", "/metrics", headers).status == 403
        assert console.request("PUT", "/api/rules", headers, prefix="a", priority=1).status == 403
    assert console.request("POST", "/api/snapshots", {"Content-Type": "text/plain"}, name="a").status == 415
    assert console.request("GET", "/api/snapshots", name="a").status == 405
    assert redis("PAVO.PRIORITY", "LIST") == [] == redis("PAVO.SNAPSHOT", "LIST")
    redis("CONFIG", "SET", "console-hosts", "one.test pavo.test")
    assert console.request("GET", "/api/keys", {"Host": "pavo.test:80", "Origin": "https://pavo.test:80"}).status == 200

    script = console.request("GET", "/app.js", {"Accept-Encoding": "gzip"})
    assert gzip.decompress(script.body) and "default-src 'none'" in script.headers["Content-Security-Policy"]
    again = console.request("GET", "/app.js", {"Accept-Encoding": "gzip", "If-None-Match": script.headers["ETag"]})
    assert (again.status, again.body) == (304, b"")


def test_oversized_and_slow_requests_are_cut_off_and_redis_goes_on(boot):
    appliance = boot("--memory", "128M")
    console, redis = Console(appliance), appliance.connect()
    put = b"PUT /api/rules HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    for request, status in [
        (b"GET / HTTP/1.1\r\nA: " + b"a" * MIB, 431),
        (put % MIB + b"a" * MIB, 413),
        (put % 16000 + b'{"a":' + b"[" * 15995, 400),
        (b"*1\r\n$4\r\nPING\r\n", 400),
    ]:
        assert exchange(console, request).startswith(b"HTTP/1.1 %d " % status)

    with ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection(console.address, PATIENCE_SECONDS)) for _ in range(100)]
        for connection in slow:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: loc")
        assert redis("SET", "k", "v") == "OK"
        statuses = [read_to_end(connection)[9:12] for connection in slow]
    assert set(statuses) == {b"408", b"503"}
    assert console("GET", "/api/stats")["info"]["keys"] == 1
    # The appliance has kept its history with no page open.
    assert len(console("GET", "/api/history")["time"]) >= 5


def test_a_console_port_in_use_is_one_line(volume):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = pavo("run", "--volume", volume, "--port", "0", "--console-port", str(taken.getsockname()[1]))
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "--console-port" in result.stderr
