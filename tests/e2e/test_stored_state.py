"""Nothing that was accepted and stored keeps the image from starting."""

from harness import MIB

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
