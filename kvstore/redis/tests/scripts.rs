//! The sandbox, and what a script leaves behind. Redis's own suite covers what scripts return.

mod common;

use common::*;
use pavo_redis::Session;

#[track_caller]
fn check(session: &mut Session, script: &str, wanted: &str) {
    let reply = show(&session.call(&["EVAL", script, "0"]));
    assert!(reply.contains(wanted), "`{script}` gave `{reply}`, not `{wanted}`");
}

#[test]
fn a_script_cannot_leave_its_sandbox_or_change_it() {
    with_session(|session| {
        for name in ["os", "io", "debug", "package", "require", "dofile", "loadfile", "print", "newproxy", "setfenv"] {
            check(session, &format!("return {name}"), "nonexistent global variable");
        }
        let changes = [
            "x = 1",
            "redis.call = nil",
            "rawset(_G, 'x', 1)",
            "table.insert(string, 1)",
            "setmetatable(cjson, {})",
            "getmetatable('').__index = {}",
            "getmetatable(_G).__index = nil",
        ];
        changes.iter().for_each(|change| check(session, change, "Attempt to modify a readonly table"));
        check(session, "\x1bLuaQ", "bytecode cannot be loaded");
        check(session, "return select(2, loadstring(string.dump(function() end)))", "bytecode cannot be loaded");
        let pieces =
            "local s = string.dump(function() end) return select(2, load(function() local p = s s = nil return p end))";
        check(session, pieces, "bytecode cannot be loaded");
    });
}

#[test]
fn memory_and_stack_are_bounded() {
    with_session(|session| {
        let cases = [
            ("local t = {} for i = 1, 1e9 do t[i] = tostring(i) end", "more memory"),
            ("return string.rep('x', 2^30)", "more memory"),
            ("local t = {} for i = 1, 30 do t = {t, t, t} end return cjson.encode(t)", "more memory"),
            ("local t = {string.rep('x', 999)} t[2] = t t[3] = t return t", "more memory"),
            ("local function f() return 1 + f() end f()", "stack overflow"),
            ("local function f() string.gsub('a', '.', f) end f()", "stack overflow"),
            ("local function f() coroutine.wrap(f)() end f()", "stack overflow"),
            ("local function f() table.sort({1, 2}, f) end f()", "stack overflow"),
            ("return string.find(string.rep('a', 300000), string.rep('a?', 300000))", "pattern too complex"),
            ("return select(2, loadstring('return ' .. string.rep('(', 99999)))", "too many syntax levels"),
            ("cjson.decode_max_depth(1e9) return cjson.decode(string.rep('[', 1e6))", "stack overflow"),
            ("cjson.encode_max_depth(1e9) local t = {} t[1] = t return cjson.encode(t)", "stack overflow"),
            ("return cmsgpack.unpack(string.rep('\\145', 1e6))", "stack overflow"),
            ("return unpack({}, -2^31, 2^31 - 1)", "too many results"),
            ("return struct.unpack('c2147483647', 'a')", "data string too short"),
            ("return struct.unpack('bc0', '\\255a')", "data string too short"),
        ];
        for (script, wanted) in cases {
            check(session, script, wanted);
            check(session, "return redis.call('INCR', 'n') > 0", "1");
        }
    });
}

#[test]
fn any_endless_script_can_be_killed() {
    let scripts = [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(function() while true do end end, function() while true do end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function f(n) while true do coroutine.resume(coroutine.create(n > 0 and f or function() while true do end end), n - 1) end end f(5)",
        "string.find(string.rep('a', 200), string.rep('a*', 100) .. 'b')",
    ];
    boot(&mut machine(1), &[], |server| {
        for script in scripts {
            let (mut looping, mut other) = (server.session(), server.session());
            let running = pavo_sim::spawn("script", move || check(&mut looping, script, "killed by user"));
            while ask(&mut other, "SCRIPT KILL") != "OK" {
                pavo_api::runtime().yield_now();
            }
            running.join();
            expect(&mut other, "GET k => nil");
        }
    });
}

#[test]
fn a_script_error_keeps_writes_and_a_store_error_undoes_them() {
    with_session(|session| {
        check(session, "redis.call('SET', 'kept', 1) redis.call('INCRBY', 'kept', 'x')", "not an integer");
        let too_much = "redis.call('DEL', 'kept') local v = string.rep('x', 60000)
                        for i = 1, 1000 do redis.pcall('SET', i, v) end";
        check(session, too_much, "the batch is larger than its limit");
        expect(session, "KEYS * => [kept]");
    });
}

#[test]
fn functions_and_users_outlive_a_restart() {
    let mut sim = machine(1);
    boot(&mut sim, &[], |server| {
        let session = &mut server.session();
        let library =
            "#!lua name=tools\nredis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)";
        assert_eq!(show(&session.call(&["FUNCTION", "LOAD", library])), "tools");
        expect(session, "ACL SETUSER app on >secret ~app:* +@all -@dangerous (+get ~shared) => OK");
    });
    boot(&mut sim, &[], |server| {
        expect(
            &mut server.session(),
            "AUTH app wrong => -WRONGPASS*
             AUTH app secret => OK
             FCALL bump 1 app:n => 1
             FCALL bump 1 other => -NOPERM*
             GET shared => nil
             SET shared 1 => -NOPERM*
             EVAL return(redis.call('GET','other')) 0 => -ERR The user executing the script can't access*
             FLUSHALL => -NOPERM*",
        );
    });
}
