//! The sandbox, and what a script leaves behind. Redis's own suite covers what scripts return.

mod common;

use common::*;
use pavo_redis::{Server, Session};
use pavo_sim::{Task, spawn};

#[track_caller]
fn check(session: &mut Session, script: &str, wanted: &str) {
    let reply = show(&session.call(&["EVAL", script, "0"]));
    assert!(reply.contains(wanted), "`{script}` gave `{reply}`, not `{wanted}`");
}

#[test]
fn a_script_cannot_leave_its_sandbox_or_change_it() {
    with_session(|session| {
        for name in ["io", "debug", "package", "require", "dofile", "loadfile", "print", "newproxy", "setfenv"] {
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
        "while true do pcall(function() while true do redis.call('PING') end end) end",
        "while true do xpcall(function() while true do end end, function() while true do end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function f(n) while true do coroutine.resume(coroutine.create(n > 0 and f or function() while true do end end), n - 1) end end f(5)",
        "string.find(string.rep('a', 200), string.rep('a*', 100) .. 'b')",
        "string.find(string.rep('a', 2e6), string.rep('a', 1e6) .. 'b', 1, true)",
        "string.find(string.rep('(', 1e6), '%b()')",
        "while true do string.rep('', 2^31 - 1) end",
        "while true do table.insert({}, -2^31, nil) end",
        "local s, t = string.rep('a', 1e6), {} for i = 1, 1e5 do t[i] = s end table.sort(t)",
        "local m, t = {__mode = string.rep('a', 1e6)}, {} for i = 1, 5e4 do t[i] = setmetatable({}, m) end",
        "while true do loadstring('return ' .. string.rep('x or ', 4e4) .. 'x') end",
    ];
    boot(&mut machine(1), &[("busy-reply-threshold", "5")], |server| {
        for script in scripts {
            let (mut looping, mut other) = (server.session(), server.session());
            let running = pavo_sim::spawn("script", move || check(&mut looping, script, "killed by user"));
            while !ask(&mut other, "PING").starts_with("-BUSY") {
                pavo_api::runtime().yield_now();
            }
            expect(&mut other, "SCRIPT KILL => OK");
            running.join();
            expect(&mut other, "GET k => nil");
        }
    });
}

/// Sends a pipeline from a client of its own, and returns once that has had time to block or to loop.
fn start(server: &Server, commands: &[&[&str]]) -> Task<String> {
    let mut session = server.session();
    let commands: Vec<Vec<String>> =
        commands.iter().map(|words| words.iter().map(|&word| word.into()).collect()).collect();
    let task = spawn("client", move || show(session.pipeline(&commands).last().unwrap()));
    sleep_ms(2);
    task
}

const ENDLESS: &str = "while true do end";

#[test]
fn an_endless_script_holds_up_only_those_who_need_its_keys() {
    boot(&mut machine(1), &[("appendfsync", "no")], |server| {
        let session = &mut server.session();
        let endless = start(server, &[&["EVAL", "redis.call('GET', 'found') while true do end", "1", "held"]]);
        let waiting = ["held", "found"].map(|key| start(server, &[&["INCR", key]]));
        let library =
            "#!lua name=l\nredis.register_function('f', function(keys) return redis.call('INCR', keys[1]) end)";
        assert_eq!(show(&session.call(&["FUNCTION", "LOAD", library])), "l");
        expect(
            session,
            "SET other 1 => OK
             EVAL return(redis.call('INCR',KEYS[1])) 1 other => 2
             EVAL return(redis.call('INCR','other')) 0 => 3
             FCALL f 1 other => 4
             MULTI => OK
             EVAL return(redis.call('INCR',KEYS[1])) 1 other => QUEUED
             EXEC => [5]
             SCRIPT LOAD return => 63143b6f8007b98c53ca2149822777b3566f9241
             SCRIPT FLUSH => OK
             CONFIG SET busy-reply-threshold 1 => OK",
        );
        waiting.into_iter().for_each(|waiting| assert!(waiting.join().starts_with("-BUSY")));
        expect(session, "SET other 6 => -BUSY*\nSCRIPT KILL => OK");
        assert!(endless.join().contains("killed by user"));
        expect(session, "MGET held found other => [nil nil 5]");
    });
}

#[test]
fn the_first_attempt_of_a_script_leaves_no_trace() {
    let body = "redis.call('SELECT', 1) redis.call('INCR', KEYS[1]) redis.call('GET', 'missing')
                redis.call('PUBLISH', 'news', 'once') redis.pcall('LPOP', KEYS[1]) redis.log(3, 'once')
                return redis.call('INCR', 'held')";
    let library = format!("#!lua name=l\nredis.register_function('f', function(KEYS) {body} end)");
    let ways: [(&[&[&str]], &str); 3] = [
        (&[&["EVAL", body, "1", "own"]], "1"),
        (&[&["FCALL", "f", "1", "own"]], "1"),
        (&[&["MULTI"], &["APPEND", "text", "x"], &["EVAL", body, "1", "own"], &["EXEC"]], "[1 1]"),
    ];
    for (commands, reply) in ways {
        let mut sim = machine(1);
        boot(&mut sim, &[("appendfsync", "no"), ("notify-keyspace-events", "K$")], |server| {
            let [session, listener, monitor] = &mut [(); 3].map(|()| server.session());
            session.call(&["FUNCTION", "LOAD", &library]);
            expect(listener, "PSUBSCRIBE * => [psubscribe * 1]");
            expect(monitor, "MONITOR => OK");
            let endless = start(server, &[&["EVAL", ENDLESS, "1", "held"]]);
            let straying = start(server, commands);
            assert!(!ask(session, "INFO keyspace").contains("db1:"), "it did not wait");
            expect(session, "SCRIPT KILL => OK");
            endless.join();
            assert_eq!(straying.join(), reply);

            let count = |bytes: &[u8], text| String::from_utf8_lossy(bytes).matches(text).count();
            let (heard, shown) = (listener.exchange(Vec::new()), monitor.exchange(Vec::new()));
            assert_eq!([count(&heard, "once"), count(&heard, "@1__:own"), count(&heard, "@1__:held")], [1; 3]);
            assert_eq!([count(&shown, r#""INCR" "own""#), count(&shown, r#""INCR" "held""#)], [1; 2]);
            let stats = ask(session, "INFO everything");
            for line in ["cmdstat_incr:calls=2,", "cmdstat_get:calls=1,", "WRONGTYPE:count=1\r", "keyspace_misses:1\r"]
            {
                assert!(stats.contains(line), "no `{line}` in {stats}");
            }
            expect(session, "EXISTS own => 0\nSELECT 1 => OK\nMGET own held text => [1 1 nil]");
        });
        assert_eq!(sim.log.iter().filter(|line| line.contains("script: once")).count(), 1);
    }
}

#[test]
fn a_script_can_be_killed_inside_one_slow_command() {
    boot(&mut machine(1), &[("busy-reply-threshold", "1")], |server| {
        let session = &mut server.session();
        let members: Vec<_> =
            ["SADD".into(), "big".into()].into_iter().chain((0..30_000).map(|n| n.to_string())).collect();
        assert_eq!(show(&session.call(&members)), "30000");
        let script =
            "local keys = {} for i = 1, 200 do keys[i] = 'big' end return redis.call('SINTERCARD', 200, unpack(keys))";
        let slow = start(server, &[&["EVAL", script, "1", "big"]]);
        // Its first read may wait for the device.
        sleep_ms(5);
        expect(session, "PING => -BUSY*\nSCRIPT KILL => OK");
        assert!(slow.join().contains("killed by user"));
    });
}

#[test]
fn keys_expire_while_a_script_holds_one_that_is_due() {
    boot(&mut machine(1), &[("appendfsync", "no")], |server| {
        let session = &mut server.session();
        expect(session, "SET held x PX 2 => OK\nSET one x PX 2 => OK\nSET two x PX 2 => OK");
        let endless = start(server, &[&["EVAL", ENDLESS, "1", "held"]]);
        sleep_ms(10);
        expect(session, "DBSIZE => 1\nSCRIPT KILL => OK");
        endless.join();
        sleep_ms(20);
        expect(session, "DBSIZE => 0");
    });
}

#[test]
fn a_kill_spares_scripts_that_are_not_busy_or_have_written() {
    boot(&mut machine(1), &[], |server| {
        let session = &mut server.session();
        let until_shown = "redis.call('SET', KEYS[1], 1) repeat until redis.call('PUBSUB', 'NUMPAT') > 0 return 'done'";
        let [first, second] = [(); 2].map(|()| start(server, &[&["EVAL", ENDLESS, "0"]]));
        let writer = start(server, &[&["EVAL", until_shown, "1", "k"]]);
        for endless in [first, second] {
            expect(session, "SCRIPT KILL => OK");
            assert!(endless.join().contains("killed by user"));
        }
        expect(session, "SCRIPT KILL => -UNKILLABLE*\nPSUBSCRIBE * => [psubscribe * 1]");
        assert_eq!(writer.join(), "done");
    });
}

#[test]
fn scripts_that_each_fit_take_turns_and_little_is_kept() {
    boot(&mut machine(1), &[], |server| {
        let session = &mut server.session();
        let memory = info(session, "total_system_memory");
        // Each holds 6 MB, and then lingers.
        let hoard =
            "local t, s = {}, string.rep('x', 1e4) for i = 1, 600 do t[i] = s .. i end for i = 1, 1e6 do end return #t";
        let clients: Vec<_> = (0..24).map(|_| server.session()).collect();
        let left = std::rc::Rc::new(std::cell::Cell::new(clients.len()));
        for mut client in clients {
            let left = left.clone();
            spawn("client", move || {
                assert_eq!(show(&client.call(&["EVAL", hoard, "0"])), "600");
                left.set(left.get() - 1);
            });
        }
        let mut most = 0;
        while left.get() > 0 {
            most = most.max(info(session, "mem_clients_normal"));
            pavo_api::runtime().sleep(std::time::Duration::from_micros(100));
        }
        assert!((6_000_000..memory / 4).contains(&most), "the clients were charged {most} bytes");

        let keeper = "#!lua name=l\nlocal t = {} redis.register_function('f', function() t[#t + 1] = string.rep('x', 1e6) .. #t end)";
        session.call(&["FUNCTION", "LOAD", keeper]);
        for round in 0..24 {
            expect(session, "FCALL f 0 => nil");
            check(session, &format!("return #'{}' + {round}", "x".repeat(500_000)), "5000");
            let kept = info(session, "used_memory_lua") + info(session, "used_memory_scripts");
            assert!(kept <= memory / 16, "{kept} bytes are kept");
        }
    });
}

#[test]
fn each_interpreter_has_the_current_libraries_and_its_own_random_numbers() {
    boot(&mut machine(1), &[], |server| {
        let session = &mut server.session();
        let mut numbers = std::collections::BTreeSet::new();
        for version in ["one", "two"] {
            let body = format!("for i = 1, 1e5 do end return '{version} ' .. math.random(1e9)");
            let library = format!("#!lua name=l\nredis.register_function('f', function() {body} end)");
            assert_eq!(show(&session.call(&["FUNCTION", "LOAD", "REPLACE", &library])), "l");
            let calls =
                [(); 4].map(|()| server.session()).map(|mut own| spawn("call", move || ask(&mut own, "FCALL f 0")));
            numbers.extend(calls.map(|call| call.join().strip_prefix(version).unwrap().to_string()));
        }
        assert_eq!(numbers.len(), 8);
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
             EVAL return(redis.call('GET','other')) 0 => -ERR ACL failure in script: No permissions*
             FLUSHALL => -NOPERM*",
        );
    });
}
