"""The largest requests work, and a bad client harms only itself."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from harness import KIB, MIB
from harness.client import Error, encode
from harness.waiting import wait_until

KEY_MAX_BYTES = 64 * KIB
VALUE_MAX_BYTES = 64 * MIB


def is_refused(client, request):
    """Whether the request costs its client an error or its connection."""
    try:
        client.send(request)
        return isinstance(client.reply(), Error)
    except ConnectionError:
        return True


def test_the_longest_keys(boot):
    keys = [b"k" * (KEY_MAX_BYTES - 1) + bytes([last]) for last in range(20)]
    appliance = boot()
    assert appliance.connect().pipeline(("SET", key, key[-1]) for key in keys) == ["OK"] * len(keys)
    appliance.stop()
    client = boot().connect()
    assert [client("GET", key) for key in keys] == [b"%d" % key[-1] for key in keys]
    assert client("PAVO.RANGE", "-", "+") == keys


@pytest.mark.soak
def test_eight_of_the_largest_values_at_once(boot):
    noise = random.Random(0).randbytes(VALUE_MAX_BYTES + 8)
    keys = [b"%d" % number * KEY_MAX_BYTES for number in range(8)]
    appliance = boot()

    def store(number):
        with appliance.connect() as client:
            return client("SET", keys[number], noise[number : number + VALUE_MAX_BYTES])

    def is_intact(number):
        with appliance.connect() as client:
            return client("GET", keys[number]) == noise[number : number + VALUE_MAX_BYTES]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(store, range(8))) == ["OK"] * 8
        appliance.kill()
        appliance = boot()
        assert all(pool.map(is_intact, range(8)))


def test_a_bad_request_costs_only_its_client(boot):
    appliance = boot()
    bystander = appliance.connect()
    assert bystander("SET", "kept", "safe") == "OK"
    bulk_max = int(bystander("CONFIG", "GET", "proto-max-bulk-len")[1])
    requests = {
        "a key past the limit": encode("SET", b"k" * (2 * MIB), "v"),
        "a value past the limit": b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n" % (bulk_max + 1),
        "an offset past the limit": encode("SETRANGE", "k", bulk_max, "v"),
        "too many arguments": b"*99999999999\r\n",
        "a length that overflows": b"*1\r\n$99999999999999999999999\r\n",
        "a negative length": b"*1\r\n$-5\r\n",
        "a length that is no number": b"*1\r\n$x\r\n",
        "a nested array": b"*1\r\n" * 10_000,
        "an integer as an argument": b"*2\r\n$3\r\nGET\r\n:1\r\n",
        "an endless inline command": b"a" * MIB,
        "an endless header": b"*" + b"1" * MIB,
        "unbalanced quotes": b'SET "k v\r\n',
        "noise": random.Random(0).randbytes(64 * KIB),
    }
    for what, request in requests.items():
        with appliance.connect() as client:
            assert is_refused(client, request), what
        assert bystander("GET", "kept") == b"safe", what
    assert bystander("DBSIZE") == 1


def test_a_request_larger_than_memory_costs_only_its_client(boot):
    appliance = boot("--memory", "64M")
    bystander = appliance.connect()
    with appliance.connect() as client:
        assert is_refused(client, encode("NO-SUCH-COMMAND", *[b"a" * 1000] * 100_000))
    assert bystander("SET", "k", "v") == "OK"


def test_clients_past_maxclients_are_refused_until_one_leaves(boot):
    appliance = boot("--set", "maxclients=3")
    clients = [appliance.connect() for _ in range(3)]
    assert all(client("PING") == "PONG" for client in clients)
    assert appliance.connect().reply() == Error("ERR max number of clients reached")
    clients.pop().close()
    wait_until(lambda: clients[0].info("clients")["connected_clients"] == 2, "the client to leave")
    assert appliance.connect()("PING") == "PONG"


@pytest.mark.parametrize("value_bytes", [KIB, pytest.param(MIB, marks=pytest.mark.soak)])
def test_clients_that_never_read_harm_nobody(boot, value_bytes):
    # QEMU's network passes a client's end on only behind its unread requests, so it takes the timeout to notice.
    appliance = boot("--memory", "64M", "--set", "client-stall-timeout=5")
    bystander = appliance.connect()
    value = b"v" * value_bytes
    assert bystander("SET", "k", value) == "OK"
    with ExitStack() as stack:
        for _ in range(4):
            deaf = stack.enter_context(appliance.connect())
            deaf.socket.settimeout(0.5)
            # Asks for many times the guest's memory, until it is held back or cut off.
            with suppress(TimeoutError, ConnectionError):
                deaf.send(encode("GET", "k") * 1_000_000)
        for number in range(50):
            assert bystander.pipeline([("SET", "other", number), ("GET", "k")]) == ["OK", value]
    wait_until(lambda: bystander.info("clients")["connected_clients"] == 1, "the connections to close")


def test_a_half_sent_request_holds_only_the_bytes_that_came(boot):
    appliance = boot()
    watcher = appliance.connect()
    with ExitStack() as stack:
        clients = [stack.enter_context(appliance.connect()) for _ in range(200)]
        assert all(client("PING") == "PONG" for client in clients)
        before = watcher.info()
        starts = (
            b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n" % VALUE_MAX_BYTES,
            b"*2\r\n$4\r\nECHO\r\n$%d\r\n" % MIB,
            b"*100000\r\n$4\r\nMGET\r\n$2000\r\n",
        )
        for number, client in enumerate(clients):
            client.send(starts[number % len(starts)] + b"v" * KIB)
        arrived = before["total_net_input_bytes"] + len(clients) * KIB
        wait_until(lambda: watcher.info("stats")["total_net_input_bytes"] >= arrived, "the bytes to arrive")
        assert watcher.info()["used_memory"] - before["used_memory"] < len(clients) * 32 * KIB
        assert not any(client.has_data() for client in clients)

        clients[1].send(b"v" * (MIB - KIB) + b"\r\n")
        assert clients[1].reply() == b"v" * MIB
    assert watcher("DBSIZE") == 0
