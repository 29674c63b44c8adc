"""What was accepted and stored is there after a restart, and none of it keeps the image from starting."""

from harness import MIB
from harness.console import Console

# Loading it takes 32 MiB, which Lua has on the larger machine alone.
GREEDY = """#!lua name=greedy
local text = 'x'
for _ = 1, 24 do text = text .. text end
local other = text .. 'y'
redis.register_function('size', function() return #text + #other end)"""
MODEST = "#!lua name=modest\nredis.register_function('seven', function() return 7 end)"


def test_what_a_large_machine_stored_starts_a_small_one(boot):
    appliance = boot("--memory", "1G")
    with appliance.connect() as client:
        changes = [
            ["ACL", "SETUSER", "app", "on", ">pw", "%R~*", "%W~app:*", "+@all"],
            ["ACL", "SETUSER", "app", "%W~*"],
            ["CONFIG", "SET", "cache-size", "512mb", "l0-size", "200mb", "timeout", "1000"],
            ["CONFIG", "REWRITE"],
        ]
        assert client.pipeline(changes) == ["OK"] * len(changes)
        assert [client("FUNCTION", "LOAD", code) for code in (GREEDY, MODEST)] == [b"greedy", b"modest"]
        users = client("ACL", "LIST")
    appliance.kill()

    appliance = boot("--memory", "128M")
    with appliance.connect() as client:
        assert client("ACL", "LIST") == users
        assert client("AUTH", "app", "wrong").code == "WRONGPASS"
        assert client.pipeline([["AUTH", "app", "pw"], ["SET", "other", 1], ["GET", "other"]]) == ["OK", "OK", b"1"]
        assert client("CONFIG", "GET", "timeout") == [b"timeout", b"1000"]
        assert client("FCALL", "seven", 0) == 7
        assert "not found" in client("FCALL", "size", 0).text
        assert client("FUNCTION", "DELETE", "modest") == "OK"
    for name in ("cache-size", "l0-size", "greedy"):
        appliance.wait_for(f"stored .*'{name}'")
    appliance.stop()

    with boot("--memory", "1G").connect() as client:
        assert client("FCALL", "size", 0) == 32 * MIB + 1


def test_a_restart_never_loosens_access(boot):
    def restart(appliance, *flags):
        appliance.kill()
        return boot(*flags)

    def passwords(appliance):
        assert appliance.connect()("PING").code == "NOAUTH"
        return [word for word in ("set", "given", "console") if appliance.connect()("AUTH", word) == "OK"]

    appliance = boot("--size", "64M")
    client = appliance.connect()
    assert client("PAVO.SNAPSHOT", "CREATE", "pavo-dump-1") == "OK"
    assert client("CONFIG", "SET", "requirepass", "set", "protected-mode", "yes") == "OK"
    appliance = restart(appliance)
    assert passwords(appliance) == ["set"]

    given = ("--set", "requirepass=given")
    appliance = restart(appliance, *given)
    assert passwords(appliance) == ["given"]
    client = appliance.connect()
    assert client.pipeline([("AUTH", "given"), ("ACL", "SETUSER", "default", "-keys")]) == ["OK", "OK"]
    bearer = {"Authorization": "Bearer given"}
    Console(appliance)("PUT", "/api/settings", headers=bearer, name="requirepass", value="console")
    appliance = restart(appliance, *given)
    assert passwords(appliance) == ["console"]
    assert "requirepass has been changed" in appliance.log
    client = appliance.connect()
    assert client("AUTH", "console") == "OK" and client("KEYS", "*").code == "NOPERM"
    assert client("CONFIG", "GET", "protected-mode") == [b"protected-mode", b"yes"]
    # A dump's own snapshots have such names too.
    assert [snapshot[1] for snapshot in client("PAVO.SNAPSHOT", "LIST")] == [b"pavo-dump-1"]
