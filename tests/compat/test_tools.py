"""Redis's command-line tools, and the Prometheus exporter."""

import re
import socket
import subprocess
from http.client import HTTPConnection

from harness.client import encode
from harness.waiting import PATIENCE_SECONDS, wait_until

KEYS = 2000


def tool(program, port, *arguments, given=b""):
    command = [program, "-h", "127.0.0.1", "-p", str(port), *arguments]
    process = subprocess.run(command, input=given, capture_output=True, timeout=5 * PATIENCE_SECONDS)
    assert (process.returncode, process.stderr) == (0, b""), process.stdout
    return process.stdout.decode()


def test_redis_cli(port, client):
    requests = b"".join(encode("SET", f"key:{number}", "x" * number) for number in range(KEYS))
    piped = tool("redis-cli", port, "--pipe", given=requests + b"RPUSH list a b c\r\nHSET hash f v\r\n")
    assert f"errors: 0, replies: {KEYS + 2}" in piped

    scanned = tool("redis-cli", port, "--scan", "--pattern", "key:*")
    assert sorted(scanned.split()) == sorted(f"key:{number}" for number in range(KEYS))

    biggest = tool("redis-cli", port, "--bigkeys")
    assert re.search(rf"Biggest string found '?\"key:{KEYS - 1}\"'? has {KEYS - 1} bytes", biggest)
    assert re.search(r"Biggest +list found '?\"list\"'? has 3 items", biggest)
    assert re.search(rf"Biggest string found '?\"key:{KEYS - 1}\"", tool("redis-cli", port, "--memkeys"))

    command = ["stdbuf", "-oL", "redis-cli", "-h", "127.0.0.1", "-p", str(port), "--stat"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as stat:
        lines = [stat.stdout.readline() for _ in range(3)]
        stat.kill()
    assert lines[2].split()[0] == str(client("DBSIZE"))


def test_all_of_redis_benchmark(port, soak):
    report = tool("redis-benchmark", port, "--csv", "-n", "20000" if soak else "300", "-c", "10", "-r", "1000")
    names = [line.split(",")[0].strip('"').split()[0] for line in report.splitlines()[1:]]
    assert len(names) == 20
    assert {"PING_INLINE", "SPOP", "ZPOPMIN", "LRANGE_600", "MSET"} <= set(names)


def test_redis_exporter(port, client):
    assert client("SET", "watched", "12", "EX", 600) == "OK"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    flags = [f"-redis.addr=127.0.0.1:{port}", f"-web.listen-address=127.0.0.1:{address[1]}", "-check-keys=watch*"]
    flags += ["-include-config-metrics", "-export-client-list", "-connection-timeout=120s"]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with subprocess.Popen(["prometheus-redis-exporter", *flags], stderr=subprocess.PIPE, text=True) as exporter:
        try:
            wait_until(is_listening, "the exporter")
            connection = HTTPConnection(*address, timeout=PATIENCE_SECONDS)
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read().decode().splitlines()
        finally:
            exporter.kill()
        assert "level=error" not in exporter.stderr.read()
    assert "redis_up 1" in metrics
    assert 'redis_db_keys_expiring{db="db0"} 1' in metrics
    assert 'redis_key_value{db="db0",key="watched"} 12' in metrics
    assert any(line.startswith('redis_commands_total{cmd="set"}') for line in metrics)
