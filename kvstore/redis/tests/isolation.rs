//! Many clients at once, with a fiber switch possible at every page.

mod common;

use common::*;
use pavo_redis::{Session, Value};
use pavo_sim::{Config, Faults, Sim, for_seeds, spawn};

const ACCOUNTS: usize = 8;

/// It lets other fibers run between its reads and its writes.
const MOVE_ONE: &str = "local from, to = KEYS[1], KEYS[2] or ARGV[1]
    local one = redis.call('GET', from) for i = 1, 20000 do end
    redis.call('SET', from, one - 1)
    local other = redis.call('GET', to) for i = 1, 20000 do end
    redis.call('SET', to, other + 1)";

fn account(index: usize) -> String {
    format!("account:{index}")
}

fn words(commands: &[String]) -> Vec<Vec<&str>> {
    commands.iter().map(|command| command.split(' ').collect()).collect()
}

fn transfer(session: &mut Session, way: usize, from: &str, to: &str) {
    match way {
        0 => {
            _ = session.pipeline(&words(&["MULTI".into(), format!("DECR {from}"), format!("INCR {to}"), "EXEC".into()]))
        }
        1 => _ = session.call(&["EVAL", "redis.call('DECR', ARGV[1]) redis.call('INCR', ARGV[2])", "0", from, to]),
        2 => _ = session.call(&["EVAL", MOVE_ONE, "2", from, to]),
        3 => _ = session.call(&["EVAL", MOVE_ONE, "1", from, to]),
        4 => _ = session.call(&["FCALL", "move_one", "1", from, to]),
        5 => {
            let script = "redis.call('DECR', KEYS[1]) redis.call('DBSIZE')";
            session.pipeline(&[&["MULTI"][..], &["INCR", to], &["EVAL", script, "1", from], &["EXEC"]]);
        }
        _ => {
            ask(session, &format!("WATCH {from} {to}"));
            let [one, other] = [from, to].map(|key| ask(session, &format!("GET {key}")).parse::<i64>().unwrap());
            session.pipeline(&words(&[
                "MULTI".into(),
                format!("MSET {from} {} {to} {}", one - 1, other + 1),
                "EXEC".into(),
            ]));
        }
    }
}

#[test]
fn nobody_sees_half_of_a_transfer_or_of_a_rename() {
    for_seeds(0..12, |seed| {
        let mut sim = Sim::new(seed, Config::varied(seed, 16 << 10));
        boot(&mut sim, &[("l0-size", "64kb")], |server| {
            let session = &mut server.session();
            (0..ACCOUNTS).for_each(|index| expect(session, &format!("SET {} 0 => OK", account(index))));
            (0..300).for_each(|index| expect(session, &format!("SET m:{index:0200} x => OK")));
            expect(session, "SET a-token x => OK\nSAVE => OK");
            let library =
                format!("#!lua name=bank\nredis.register_function('move_one', function(KEYS, ARGV) {MOVE_ONE} end)");
            assert_eq!(show(&session.call(&["FUNCTION", "LOAD", &library])), "bank");
            let clients = (0..6).map(|_| {
                let mut session = server.session();
                spawn("client", move || {
                    let mut rng = pavo_sim::random();
                    for _ in 0..30 {
                        let from = rng.usize(..ACCOUNTS);
                        let to = (from + rng.usize(1..ACCOUNTS)) % ACCOUNTS;
                        transfer(&mut session, rng.usize(..7), &account(from), &account(to));
                        ask(&mut session, if rng.bool() { "RENAME a-token z-token" } else { "RENAME z-token a-token" });
                        ask(&mut session, "INCR rounds");

                        let all: Vec<_> = ["MGET".into()].into_iter().chain((0..ACCOUNTS).map(account)).collect();
                        let Value::Array(balances) = session.call(&all) else { panic!("MGET failed") };
                        assert_eq!(
                            balances.iter().map(|balance| show(balance).parse::<i64>().unwrap()).sum::<i64>(),
                            0
                        );
                        assert_eq!(ask(&mut session, "KEYS *-token").matches("token").count(), 1);
                    }
                })
            });
            clients.collect::<Vec<_>>().into_iter().for_each(|client| client.join());
            expect(session, "GET rounds => 180");
        });
    });
}

#[test]
fn a_scan_returns_every_lasting_key_once_and_outlives_faster_scans() {
    boot(&mut machine(1), &[("appendfsync", "no")], |server| {
        let (session, other) = (&mut server.session(), &mut server.session());
        (0..200).for_each(|index| expect(session, &format!("SET key:{index} x => OK")));
        let step = |session: &mut Session, cursor: &str, count: &str| {
            let reply =
                show(&session.call(&["SCAN", cursor, "MATCH", "key:*", "COUNT", count])).replace(['[', ']'], "");
            let mut words = reply.split_whitespace().map(String::from);
            (words.next().unwrap(), words.collect::<Vec<_>>())
        };
        let (mut cursor, mut seen) = step(session, "0", "20");
        let oldest = cursor.clone();
        while cursor != "0" {
            ask(other, &format!("SET key:{cursor}:passing x"));
            for _ in 0..12 {
                let mut fast = step(other, "0", "1").0;
                while fast != "0" {
                    fast = step(other, &fast, "1").0;
                }
            }
            let (next, keys) = step(session, &cursor, "20");
            cursor = next;
            seen.extend(keys);
        }
        assert!(seen.is_sorted_by(|one, next| one < next));
        assert_eq!(seen.iter().filter(|key| !key.ends_with("passing")).count(), 200);
        expect(session, &format!("SCAN {oldest} => -ERR invalid cursor*"));
    });
}

#[test]
fn a_write_that_cannot_be_flushed_is_neither_acknowledged_nor_announced() {
    boot(&mut machine(1), &[("notify-keyspace-events", "KA")], |server| {
        let (session, listener) = (&mut server.session(), &mut server.session());
        expect(listener, "PSUBSCRIBE * => [psubscribe * 1]");
        expect(session, "SET old 1 => OK");
        assert!(listener.exchange(Vec::new()).ends_with(b"old\r\n$3\r\nset\r\n"));

        pavo_sim::set_faults(Faults { flush_error: 1.0, ..Faults::default() });
        let replies = session.pipeline(&[&["PING"][..], &["SET", "new", "1"], &["GET", "new"], &["ECHO", "end"]]);
        let replies: Vec<_> = replies.iter().map(|reply| show(reply).split(' ').next().unwrap().to_string()).collect();
        assert_eq!(replies, ["PONG", "-MISCONF", "-MISCONF", "end"]);
        assert_eq!(listener.exchange(Vec::new()), b"");
        expect(session, "GET old => 1\nSET old 2 => -MISCONF*\nPING => -MISCONF*");
        assert_eq!(info(session, "read_only"), 1);
    });
}

#[test]
fn other_hosts_need_the_generated_password_until_one_is_set() {
    let mut sim = machine(1);
    let remote = "192.0.2.7:5000".parse().unwrap();
    let password =
        |sim: &Sim| sim.log.iter().find_map(|line| line.split_once("this password: ")).map(|parts| parts.1.to_string());
    let show_password =
        |server: &pavo_redis::Server| expect(&mut server.session(), "CONFIG SET protected-mode yes => OK");
    boot(&mut sim, &[], show_password);
    let generated = password(&sim).unwrap();
    boot(&mut sim, &[], |server| {
        show_password(server);
        expect(&mut server.session_for("127.0.0.1:5000".parse().unwrap()), "PING => PONG");
        let guesses =
            "PING => -NOAUTH*\nAUTH guess => -WRONGPASS*\nAUTH default guess => -WRONGPASS*\nHELLO 3 => -NOAUTH*";
        expect(
            &mut server.session_for(remote),
            &format!("{guesses}\nAUTH {generated} => OK\nPING => PONG\nRESET => RESET\n{guesses}"),
        );
        expect(&mut server.session(), "CONFIG SET requirepass chosen => OK");
        expect(&mut server.session_for(remote), &format!("AUTH {generated} => -WRONGPASS*\nAUTH chosen => OK"));
        expect(&mut server.session(), "CONFIG SET requirepass  => OK");
    });
    boot(&mut sim, &[("protected-mode", "no")], |server| {
        expect(&mut server.session_for(remote), "CONFIG REWRITE => OK");
    });
    boot(&mut sim, &[], |server| expect(&mut server.session_for(remote), "PING => -NOAUTH*"));
}

#[test]
fn a_caching_client_hears_of_every_way_in_which_its_key_can_change() {
    boot(&mut machine(1), &[], |server| {
        let (reader, writer) = (&mut server.session(), &mut server.session());
        expect(reader, "HELLO 3 => [server*\nCLIENT TRACKING ON => OK");
        let changes =
            ["APPEND k x", "RENAME k l", "PEXPIRE k 50", "FLUSHALL", "SWAPDB 0 1", "PAVO.SNAPSHOT ROLLBACK s"];
        expect(writer, "PAVO.SNAPSHOT CREATE s => OK");
        for change in changes {
            expect(writer, "SET k old => OK");
            reader.exchange(Vec::new());
            expect(reader, "GET k => old");
            expect(writer, "SET unread x => OK");
            assert_eq!(reader.exchange(Vec::new()), b"");
            ask(writer, change);
            assert!(reader.exchange(Vec::new()).starts_with(b">2\r\n$10\r\ninvalidate\r\n"), "{change}");
        }
        expect(writer, "SET k brief PX 500 => OK");
        expect(reader, "GET k => brief");
        sleep_ms(1000);
        assert_eq!(reader.exchange(Vec::new()), b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n");
    });
}
