"""Heavy but legal use delays or fails its own requests. The machine stays up, and a bystander is answered."""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import KIB, MIB
from harness.bystander import Bystander
from harness.client import Error, encode
from harness.crowd import check_crowd_of_writers, crowd
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP
from harness.waiting import wait_until

NO_MEMORY = Error("ERR the command or its reply needs more memory than this client may use")


def transaction(client, commands):
    return client.pipeline([("MULTI",), *commands, ("EXEC",)])[-1]


def assert_all_memory_comes_back(appliance):
    with appliance.connect() as watcher:
        wait_until(lambda: watcher.info("memory")["mem_budget_requests"] < MIB, "the memory to come back")


def test_transactions_that_rewrite_large_strings_at_once(boot):
    appliance, rounds = boot(), 450
    with ExitStack() as stack:
        clients = crowd(stack, appliance, 64)
        for key, client in enumerate(clients):
            commands = [("EXPIRE", key, 1000 + turn) for turn in range(rounds)]
            commands = [each for command in commands for each in (command, *[("EXISTS", key)] * 3)]
            assert set(client.pipeline([("SET", key, b"v" * 60 * KIB), ("MULTI",), *commands])) == {"OK", "QUEUED"}
        with Bystander(appliance):
            for client in clients:
                client.send(encode("EXEC"))
            assert all(client.reply() == [1] * 4 * rounds for client in clients)


def test_transactions_that_together_need_several_times_the_memory(boot):
    appliance = boot("--memory", "128M")
    value = b"v" * 60 * KIB
    assert appliance.connect()("SET", "source", value) == "OK"

    def copy(number):
        with appliance.connect() as client:
            return transaction(client, [("COPY", "source", f"{number}:{copy}") for copy in range(100)])

    with Bystander(appliance), ThreadPoolExecutor(24) as pool:
        assert list(pool.map(copy, range(24))) == [[1] * 100] * 24
    assert_all_memory_comes_back(appliance)


@pytest.mark.parametrize(("memory", "count"), [("128M", 2000), pytest.param("512M", 9995, marks=pytest.mark.soak)])
def test_thousands_of_writers(boot, namespace, memory, count):
    # QEMU's own network looks at every socket for each packet, and would be most of the bystander's wait.
    settings = ("--set", f"ip={GUEST_ADDRESS}/{PREFIX}", "--set", "protected-mode=no")
    boot("--memory", memory, "--tap", TAP, *settings, launcher=namespace.enter)
    # The host drops what does not fit in the tap's queue, and TCP's backoff would be the rest of it.
    subprocess.run([*namespace.enter, "ip", "link", "set", TAP, "txqueuelen", "32000"], check=True)
    command = [*namespace.enter, sys.executable, "-m", "harness.crowd", GUEST_ADDRESS, str(count)]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)


def test_as_many_writers_as_maxclients_allows(boot):
    appliance = boot("--memory", "64M")
    with appliance.connect() as client:
        most = int(client("CONFIG", "GET", "maxclients")[1])
    check_crowd_of_writers(appliance, most - 5)
    assert_all_memory_comes_back(appliance)


def test_clients_past_what_memory_holds_are_turned_away(boot):
    appliance = boot("--memory", "64M", "--set", "maxclients=100000")
    with Bystander(appliance), ExitStack() as stack:
        served = 0
        for _ in range(1200):
            with suppress(ConnectionError):
                reply = stack.enter_context(appliance.connect())("PING")
                assert reply in ("PONG", Error("ERR no memory for another client"))
                served += reply == "PONG"
        assert 700 < served < 1200


def test_stalled_clients_give_way_to_one_that_needs_their_memory(boot):
    appliance = boot("--memory", "64M")
    with ExitStack() as stack:
        client, *stalled = crowd(stack, appliance, 3)
        for hog in stalled:
            hog.send(b"*2\r\n$4\r\nECHO\r\n$%d\r\n" % (10 * MIB) + bytes(9 * MIB))
            wait_until(lambda: client.info("memory")["mem_waiting_requests"] == 0, "the bytes to be taken")
        wait_until(lambda: client.info("memory")["mem_budget_requests"] > 18 * MIB, "the bytes to arrive")
        assert client.info("stats")["evicted_clients"] == 0
        with Bystander(appliance):
            assert client("EXISTS", bytes(12 * MIB)) == 0
        assert client.info("stats")["evicted_clients"] >= 1


def test_new_clients_get_in_while_stalled_ones_hold_the_budget(boot):
    appliance = boot("--memory", "64M")
    with ExitStack() as stack:
        client, *stalled = crowd(stack, appliance, 4)
        for hog in stalled:
            hog.send(b"*2\r\n$4\r\nECHO\r\n$%d\r\n" % (7 * MIB) + bytes(6 * MIB))
        wait_until(lambda: client.info("memory")["mem_budget_requests"] > 18 * MIB, "the bytes to arrive")
        for _ in range(400):
            assert stack.enter_context(appliance.connect())("PING") == "PONG"


def test_a_large_l0_comes_out_of_the_budget(boot):
    client = boot("--memory", "128M").connect()

    def budget_with(size):
        assert client("CONFIG", "SET", "l0-size", size) == "OK"
        return client.info("memory")["mem_budget"]

    whole = client.info("memory")["mem_budget"]
    assert budget_with("16mb") - budget_with("20mb") == 8 * MIB
    assert budget_with("1mb") == budget_with("0") == whole


def test_a_client_may_send_a_long_pipeline_before_it_reads(boot):
    client = boot("--memory", "64M").connect()
    word = b"w" * 1000
    assert client.pipeline([("ECHO", word)] * 25_000) == [word] * 25_000


def test_work_that_redis_takes_is_not_refused(boot):
    appliance = boot("--memory", "128M")
    client = appliance.connect()
    with Bystander(appliance):
        assert len(transaction(client, [("PFADD", "sketch", number) for number in range(5000)])) == 5000
        assert abs(client("PFCOUNT", "sketch") - 5000) < 100
        assert transaction(client, [("SETBIT", "bits", 13 * number, 1) for number in range(10_000)]) == [0] * 10_000
        assert client("BITCOUNT", "bits") == 10_000
        common = bytes(random.Random(0).choices(b"abcd", k=5000))
        assert client("MSET", "left", b"x" * 1000 + common, "right", common + b"y" * 1000) == "OK"
        assert client("LCS", "left", "right") == common


def test_patterns_that_are_slow_to_match(boot):
    appliance = boot()
    client, subscriber, name = appliance.connect(), appliance.connect(), b"a" * 32 * KIB
    assert client("SET", name, "v") == "OK"
    with Bystander(appliance):
        for start, end in (b"*", b"b"), (b"*", b"b*"), (b"*[ab]", b"b"):
            pattern = start + b"a" * 16 * KIB + end
            subscriber("PSUBSCRIBE", pattern)
            assert (client("KEYS", pattern), client("PUBLISH", name, "m")) == ([], 0)
        # The only kind that takes more than linear time.
        subscriber("PSUBSCRIBE", b"*?" + b"a" * 4 * KIB + b"b*")
        assert client("PUBLISH", name, "m") == 0


def test_commands_over_many_keys_and_elements(boot, soak):
    appliance = boot()
    client, count = appliance.connect(), 300_000 if soak else 100_000
    order = random.Random(0).sample(range(count), count)
    with Bystander(appliance):
        for start in range(0, count, 100_000):
            part = order[start : start + 100_000]
            assert client("MSET", *(word for number in part for word in (f"w:{number}", -number))) == "OK"
            client("RPUSH", "list", *part)
        assert len(client("KEYS", "w:*")) == count
        assert len(client("PAVO.RANGE", "[w:", "+")) == count
        assert client("SORT", "list", "LIMIT", 0, 2) == [b"0", b"1"]
        assert client("SORT", "list", "BY", "w:*", "LIMIT", 0, 1) == [b"%d" % (count - 1)]
        assert client("DEL", *(f"w:{number}" for number in order)) == count


def test_messages_that_outgrow_memory(boot):
    appliance = boot("--memory", "128M", "--set", "notify-keyspace-events=KEm")
    with Bystander(appliance), ExitStack() as stack:
        client, *subscribers = crowd(stack, appliance, 301)
        subscribers[0]("PSUBSCRIBE", "__key*")
        assert transaction(client, [("MGET", *[b"k" * 60_000] * 10)] * 40) == NO_MEMORY
        for subscriber in subscribers:
            subscriber("SUBSCRIBE", "news")
        # Nobody reads, so those whose mail does not fit are closed.
        deadline = time.monotonic() + 60
        while client.info("stats")["evicted_clients"] == 0 and time.monotonic() < deadline:
            assert client("PUBLISH", "news", bytes(MIB)) > 0
        assert client.info("stats")["evicted_clients"] > 0
