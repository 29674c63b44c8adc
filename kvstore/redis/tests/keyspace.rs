//! Strings, deadlines, databases and snapshots, over power cuts.

mod common;

use common::*;
use pavo_redis::Value;
use std::cell::Cell;
use std::rc::Rc;

#[test]
fn acknowledged_writes_outlive_the_power() {
    let mut sim = machine(1);
    boot(&mut sim, &[], |server| {
        expect(
            &mut server.session(),
            "MSET a 1 b 2 c 3 => OK
             INCRBY a 41 => 42
             SET lease x PX 100000 => OK
             RENAME b d => OK
             MOVE c 3 => 1
             SWAPDB 3 4 => OK
             CONFIG SET slowlog-max-len 7 => OK
             CONFIG REWRITE => OK
             PAVO.PRIORITY SET hot: 10 => OK",
        );
    });
    boot(&mut sim, &[], |server| {
        expect(
            &mut server.session(),
            "KEYS * => [a d lease]
             GET a => 42
             TTL lease => 100
             PAVO.RANGE (a + REV LIMIT 5 => [lease d]
             CONFIG GET slowlog-max-len => [slowlog-max-len 7]
             PAVO.PRIORITY LIST => [[hot: 10 0 0]]
             SELECT 4 => OK
             DBSIZE => 1
             GET c => 3",
        );
    });
}

#[test]
fn large_strings_match_a_model_under_edits() {
    boot(&mut machine(2), &[], |server| {
        let (session, mut rng) = (&mut server.session(), pavo_sim::random());
        let mut model = Vec::new();
        for round in 0..120 {
            let most = [10, 20_000, 70_000, 300_000][rng.usize(..4)];
            let bytes = if round % 7 == 0 { vec![0; most] } else { pattern(rng.usize(1..most), round) };
            let offset = match rng.usize(..6) {
                0 => {
                    assert_eq!(show(&session.call(&[b"SET", &b"k"[..], &bytes])), "OK");
                    model.clear();
                    0
                }
                1 => {
                    session.call(&[b"APPEND", &b"k"[..], &bytes]);
                    model.len()
                }
                _ => {
                    let offset = rng.usize(..model.len() + 3 * most);
                    session.call(&[b"SETRANGE", &b"k"[..], offset.to_string().as_bytes(), &bytes]);
                    offset
                }
            };
            model.resize(model.len().max(offset + bytes.len()), 0);
            model[offset..][..bytes.len()].copy_from_slice(&bytes);
            let (start, end) = (rng.usize(..model.len()), rng.usize(..model.len()));
            let part = session.call(&["GETRANGE", "k", &start.to_string(), &end.to_string()]);
            assert!(part == Value::Bulk(model.get(start..=end).unwrap_or_default().into()), "round {round}");
            assert!(session.call(&["GET", "k"]) == Value::Bulk(model.clone()), "round {round}");
        }
        expect(session, "COPY k l => 1\nDEL k => 1");
        assert!(session.call(&["GETDEL", "l"]) == Value::Bulk(model));
        assert_eq!(records(server), 0);
    });
}

#[test]
fn expired_flushed_and_abandoned_values_leave_no_records() {
    let mut sim = machine(3);
    boot(&mut sim, &[], |server| {
        let session = &mut server.session();
        let large = pattern(400_000, 0);
        for index in 0..700 {
            expect(session, &format!("SET {index} x PX {} => OK", 500 + index));
        }
        assert_eq!(show(&session.call(&[b"PSETEX", &b"large"[..], b"500", &large])), "OK");
        assert_eq!(session.call(&[b"SETNX", &b"699"[..], &large]), Value::Integer(0));
        sleep_ms(3000);
        assert_eq!((ask(session, "DBSIZE"), info(session, "expired_keys"), records(server)), ("0".into(), 701, 0));

        assert_eq!(show(&session.call(&[b"SETEX", &b"large"[..], b"500", &large])), "OK");
        expect(session, "SET small x => OK\nFLUSHALL => OK");
        // Half of a value arrives, and then the power goes.
        session.exchange([&b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$800000\r\n"[..], &large].concat());
        expect(&mut server.session(), "SAVE => OK");
    });
    assert_eq!(boot(&mut sim, &[], records), 0);
}

#[test]
fn a_snapshot_reads_the_same_and_can_be_returned_to() {
    boot(&mut machine(4), &[], |server| {
        let session = &mut server.session();
        expect(
            session,
            "SET a 1 => OK\nSET b 2 PX 900 => OK\nPAVO.SNAPSHOT CREATE s => OK\nFLUSHALL => OK\nSET c 3 => OK",
        );
        sleep_ms(2000);
        expect(
            session,
            "PAVO.SNAPSHOT READ s => OK
             KEYS * => [a b]
             DBSIZE => 2
             SET a 2 => -READONLY*
             PAVO.SNAPSHOT LIVE => OK
             KEYS * => [c]
             WATCH c => OK
             PAVO.SNAPSHOT ROLLBACK s => OK
             MULTI => OK
             EXEC => nil
             KEYS * => [a]
             PAVO.SNAPSHOT DROP s => OK
             PAVO.SNAPSHOT READ s => -ERR no such snapshot",
        );
    });
}

#[test]
fn a_scan_for_a_prefix_reads_only_that_prefix() {
    let mut sim = machine(5);
    boot(&mut sim, &[("appendfsync", "no")], |server| {
        let session = &mut server.session();
        (0..10_000).for_each(|index| expect(session, &format!("SET {}:{index} {index:0100} => OK", index % 100)));
        expect(session, "SAVE => OK");
    });
    let mut blocks_read = |pattern: &str| {
        boot(&mut sim, &[], |server| {
            let session = &mut server.session();
            let before = info(session, "device_read_bytes");
            assert_eq!(ask(session, &format!("SCAN 0 MATCH {pattern} COUNT 20000")).matches("42:").count(), 100);
            (info(session, "device_read_bytes") - before) / 4096
        })
    };
    let (prefixed, unprefixed) = (blocks_read("42:*"), blocks_read("[4]2:*"));
    assert!(prefixed * 10 < unprefixed, "{prefixed} blocks against {unprefixed}");
}

#[test]
fn no_rule_or_setting_starves_the_index() {
    let mut sim = machine(6);
    sim.config.cache_frames = 64;
    boot(&mut sim, &[("appendfsync", "no")], |server| {
        let session = &mut server.session();
        (0..20_000).for_each(|index| expect(session, &format!("SET {index} {index:0100} => OK")));
        expect(session, "SAVE => OK");
        let mut reads_after = |change: &str| {
            ask(session, change);
            let before = info(session, "device_reads");
            (0..3000).for_each(|_| _ = ask(session, &format!("GET {}", pavo_sim::random().usize(..20_000))));
            info(session, "device_reads") - before
        };
        let usual = reads_after("PING");
        for change in
            ["PAVO.PRIORITY SET  0", "PAVO.PRIORITY DEL ", "CONFIG SET priority-index-1 255 priority-index-2 255"]
        {
            let reads = reads_after(change);
            assert!(reads < usual * 5 / 4, "{reads} reads after `{change}`, against {usual}");
        }
        ask(session, "PAVO.PRIORITY SET  0");
        ask(session, "GET 1");
        let holdings = server.store().mapping().holdings();
        let is_index = |class| pavo_store::class::name(class).starts_with("index");
        assert_eq!(holdings.iter().filter(|held| is_index(held.class)).map(|held| held.priority.0).max(), Some(0));
    });
}

#[test]
fn no_write_is_refused_for_space_that_a_large_result_pins() {
    for commands in ["COPY large copy => 1", "MULTI => OK\nCOPY large copy => QUEUED\nEXEC => [1]"] {
        let config = pavo_sim::Config { volume_pages: 32 << 10, ..machine(0).config };
        boot(&mut pavo_sim::Sim::new(3, config), &[], |server| {
            let session = &mut server.session();
            let large = pattern(22 * MIB, 0);
            assert_eq!(show(&session.call(&[b"SET", &b"large"[..], &large])), "OK");
            // Garbage that is spread over every segment, so that only the collector can free it.
            let mut count = 0;
            while show(&session.call(&[b"SET", format!("{count}").as_bytes(), &pattern(10_000, 0)])) == "OK" {
                count += 1;
            }
            (0..count).filter(|it| it % 9 < 4).for_each(|it| expect(session, &format!("DEL {it} => 1")));
            let (is_copied, mut other) = (Rc::new(Cell::new(false)), server.session());
            let stop = is_copied.clone();
            let bystander = pavo_sim::spawn("bystander", move || {
                while !stop.get() {
                    expect(&mut other, "SET small 1 => OK");
                    sleep_ms(1);
                }
            });
            expect(session, commands);
            is_copied.set(true);
            bystander.join();
            assert!(session.call(&[b"GET", &b"copy"[..]]) == session.call(&[b"GET", &b"large"[..]]));
            assert!(ask(session, "COPY large third").starts_with("-OOM the volume is full"));
        });
    }
}

#[test]
fn a_deadline_that_is_renewed_writes_one_record_and_is_kept() {
    boot(&mut machine(3), &[], |server| {
        let (session, empty) = (&mut server.session(), records(server));
        expect(session, "SET a 0 PX 10000 => OK\nSET b 0 PX 10000 => OK\nSET c 0 PX 10000 => OK");
        let written = server.store().stats().user_bytes;
        sleep_ms(500);
        expect(session, "SET a 1 PX 10000 => OK");
        let renewal = server.store().stats().user_bytes - written;
        assert!(renewal < 30, "{renewal}");
        expect(session, "PEXPIRE b 10000 => 1\nPEXPIRE c 10000 => 1\nINCR b => 1\nRENAME b d => OK\nDEL c => 1");
        assert_eq!(records(server), empty + 4);
        sleep_ms(9750);
        expect(session, "MGET a d => [1 1]");
        assert_eq!(records(server), empty + 4);
        sleep_ms(1000);
        assert_eq!((records(server), info(session, "expired_keys")), (empty, 2));
    });
}
