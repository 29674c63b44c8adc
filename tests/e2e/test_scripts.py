"""Whatever a script does, other clients are served, and it can be stopped."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import KIB, MIB
from harness.bystander import ANSWER_MAX_SECONDS, Bystander
from harness.client import Error, encode
from harness.waiting import wait_until

SOURCE_MAX_BYTES = 16 * MIB
ENDLESS = "while true do end"
# `grow` makes a string of 2^n copies quickly, so that the time goes to the call that follows.
PRELUDE = "local function grow(s, n) for i = 1, n do s = s .. s end return s end "
STUCK = {
    "plain find": "string.find(grow('a', 22), grow('a', 21) .. 'b', 1, true)",
    "find": "string.find(grow('a', 8), grow('a*', 6) .. 'b')",
    "find, balanced": "string.find(grow('(', 20), '%b()')",
    "find, long class": "string.find(grow('a', 20), '[' .. grow('b', 20) .. 'a]*c')",
    "match, capture": "string.match(grow('a', 20), '(a*)%1b')",
    "gmatch": "for _ in string.gmatch(grow('a', 20), '.-b') do end",
    "gsub": "string.gsub(grow('a', 20), '', grow('%0', 20))",
    "rep": "while true do string.rep('', 2^31 - 1) end",
    "upper": "local s = grow('a', 22) while true do s:upper() end",
    "compare": "local s = grow('a', 22) local t = s .. 'b' while s < t do end",
    "concat": "local s = grow('a', 22) while true do local t = s .. 'b' end",
    "tonumber": "local s = grow('1', 22) while true do tonumber(s) end",
    "format": "while true do string.format('%99.99f', 1e308) end",
    "sort": "local s, t = grow('a', 22), {} for i = 1, 1e4 do t[i] = s end table.sort(t)",
    "table.concat": "local t = {} for i = 1, 2e4 do t[i] = '' end while true do table.concat(t) end",
    "table.insert": "while true do table.insert({}, -2^31, nil) end",
    "cjson.decode": "local s = grow(' ', 22) .. '1' while true do cjson.decode(s) end",
    "cjson.encode": "local t = {} for i = 1, 17 do t = {t, t} end while true do cjson.encode(t) end",
    "cmsgpack": "local t = {} for i = 1, 12 do t = {t, t, t} end while true do cmsgpack.unpack(cmsgpack.pack(t)) end",
    "struct": "local s = grow(' ', 22) while true do struct.size(s) end",
    "sha1hex": "local s = grow('a', 22) while true do redis.sha1hex(s) end",
    "loadstring": "local s = 'return ' .. grow('x or ', 15) .. 'x' while true do loadstring(s) end",
    "collector": "local m, t = {__mode = grow('a', 22)}, {} for i = 1, 1e4 do t[i] = setmetatable({}, m) end "
    "while true do collectgarbage() end",
    "pcall": "while true do pcall(redis.call, 'PING') pcall(redis.log, 0, 'x') end",
    "log": "while true do redis.log(redis.LOG_DEBUG, 'x') end",
}


def is_busy(reply):
    return isinstance(reply, Error) and reply.code == "BUSY"


def kill_once_busy(control, victim, name, kill="SCRIPT"):
    """The victim's command must make the server busy, and end when it is killed, both in good time."""
    start = time.monotonic()
    wait_until(lambda: is_busy(control("PING")) or victim.has_data(), f"BUSY from {name}")
    assert control(kill, "KILL") == "OK", f"{name} ended by itself: {victim.reply()}"
    assert "killed by user" in victim.reply().text, name
    assert time.monotonic() - start < 2 * ANSWER_MAX_SECONDS, name
    assert control("PING") == "PONG"


def test_a_script_that_is_stuck_anywhere_gives_busy_and_can_be_killed(boot, soak):
    appliance = boot("--set", f"busy-reply-threshold={2500 if soak else 300}")
    control, victim, listener = (appliance.connect() for _ in range(3))
    with Bystander(appliance, replies=("OK", "BUSY")):
        for name, script in STUCK.items():
            victim.send(encode("EVAL", PRELUDE + script, 0))
            kill_once_busy(control, victim, name)

        library = f"#!lua name=stuck\n{PRELUDE} redis.register_function('find', function() {STUCK['plain find']} end)"
        assert control("FUNCTION", "LOAD", library) == b"stuck"
        victim.send(encode("FCALL", "find", 0))
        kill_once_busy(control, victim, "a function", kill="FUNCTION")

        slow_to_compile = ("do local y = " + "x or " * 30_000 + "x end ") * 4
        for command in (("EVAL", slow_to_compile, 0), ("SCRIPT", "LOAD", slow_to_compile)):
            victim.send(encode(*command))
            kill_once_busy(control, victim, f"compiling for {command[0]}")

        assert control("CONFIG", "SET", "notify-keyspace-events", "Km") == "OK"
        listener("PSUBSCRIBE", "*:other")
        misses = "while true do for i = 1, 5000 do redis.call('GET', KEYS[1]) end end"
        victim.send(encode("EVAL", misses, 1, b"k" * 60 * KIB))
        kill_once_busy(control, victim, "key misses")


def test_slow_work_holds_up_only_those_who_need_its_keys(boot):
    appliance = boot("--set", "busy-reply-threshold=0")
    control, slow, *waiting = (appliance.connect() for _ in range(6))
    commands = [
        ("EVAL", "return redis.call('INCR', KEYS[1])", 1, "key:1"),
        ("EVAL", "redis.call('INCR', KEYS[1]) return redis.call('INCR', 'key:2')", 1, "own"),
        ("EVAL", "return #redis.call('KEYS', 'none')", 0),
        ("SWAPDB", 1, 2),
    ]
    with Bystander(appliance):
        slow.send(encode("EVAL", "redis.log(3, 'begun') " + ENDLESS, 50_000, *(f"key:{n}" for n in range(50_000))))
        appliance.wait_for("script: begun")
        for client, command in zip(waiting, commands, strict=True):
            client.send(encode(*command))
        deadline = time.monotonic() + 1.25 * ANSWER_MAX_SECONDS
        while time.monotonic() < deadline:
            assert control("EVAL", "return redis.call('SET', KEYS[1], 1)", 1, f"free:{time.monotonic()}") == "OK"
        assert not any(client.has_data() for client in waiting)
        assert control("SCRIPT", "KILL") == "OK"
        assert [client.reply() for client in waiting] == [1, 1, 0, "OK"]
    assert control("GET", "own") == b"1"


def test_sources_and_recursion_are_bounded(boot):
    appliance = boot("--memory", "1G")
    client = appliance.connect()
    long_string = b"return [" + b"=" * SOURCE_MAX_BYTES + b"["
    too_long = f"and the limit is {SOURCE_MAX_BYTES}"
    scripts = [
        ("return redis.error_reply(select(2, loadstring(grow('=', 24) .. '=')))", too_long),
        ("local s = grow(' ', 22) return redis.error_reply(select(2, load(function() return s end)))", too_long),
        ("local function f() string.gsub('a', '.', f) end f()", "stack overflow"),
        ("local function f() coroutine.wrap(f)() end f()", "stack overflow"),
        ("string.find(grow('a', 18), grow('a?', 18))", "pattern too complex"),
        ("cjson.decode_max_depth(1e9) cjson.decode(grow('[', 20))", "stack overflow"),
        ("cjson.encode_max_depth(1e9) local t = {} t[1] = t cjson.encode(t)", "stack overflow"),
        ("cmsgpack.unpack(grow('\\145', 20))", "stack overflow"),
        (
            "local function f(n) if n == 0 then string.find(grow('a', 18), grow('a?', 18)) end "
            "string.gsub('a', '.', function() f(n - 1) end) end f(190)",
            "pattern too complex",
        ),
    ]
    with Bystander(appliance):
        assert too_long in client("EVAL", long_string, 0).text
        assert "libraries may take" in client("FUNCTION", "LOAD", b"#!lua name=l\n" + long_string[:MIB]).text
        assert client("EVAL", b"return #[[" + b"x" * MIB + b"]]", 0) == MIB
        for script, error in scripts:
            assert error in client("EVAL", PRELUDE + script, 0).text, script


@pytest.mark.parametrize("clients", [24, pytest.param(400, marks=pytest.mark.soak)])
def test_many_large_scripts_at_once_fit_in_a_small_machine(boot, clients):
    appliance = boot("--memory", "128M", "--set", "busy-reply-threshold=0")
    hoard = PRELUDE + "local s, t = grow('x', 16), {} for i = 1, 100 do t[i] = s .. i end return #t"
    with Bystander(appliance), ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        connections = [stack.enter_context(appliance.connect()) for _ in range(clients)]
        assert list(pool.map(lambda client: client("EVAL", hoard, 0), connections)) == [100] * clients
    memory = appliance.connect().info("memory")
    assert memory["used_memory_lua"] + memory["used_memory_scripts"] <= memory["total_system_memory"] / 16
