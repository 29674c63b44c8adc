//! Commands with very long or very many arguments.

use crate::common::grammar::{random_command, usages};
use crate::common::*;
use pavo_api::runtime;
use pavo_redis::{Session, Value};
use pavo_sim::{Config, Faults, Sim, set_faults};
use std::time::Duration;

const MEMORY_BYTES: usize = 16 << 20;

/// Hundreds of turns' work, so that only a loop which does not yield at all can reach it.
fn watched_machine(memory_bytes: usize) -> Sim {
    let (memory_bytes, turn_max) = (memory_bytes as u64, Some(Duration::from_millis(150)));
    Sim::new(1, Config { memory_bytes, turn_max, volume_pages: 128 << 10, cache_frames: 4096, ..Config::default() })
}

fn in_transaction(session: &mut Session, commands: Vec<Vec<&[u8]>>) -> Value {
    session.pipeline(&[vec![vec![&b"MULTI"[..]]], commands, vec![vec![b"EXEC"]]].concat()).pop().unwrap()
}

/// Gives every key that the grammar names the type that the command most likely wants.
fn make_keys_for(session: &mut Session, usage: &str) {
    let command = match usage.as_bytes() {
        [b'H', ..] => "HSET # a 1 b 2",
        [b'L' | b'R', ..] if !usage.starts_with("LCS") && !usage.starts_with("RE") => "RPUSH # a b",
        [b'S', b'E' | b'T', ..] => "SET # 1",
        [b'S', ..] => "SADD # 1 2",
        [b'Z', ..] | [b'G', b'E', b'O', ..] => "ZADD # 1 a 2 b",
        [b'X', ..] => "XGROUP CREATE # 1 0 MKSTREAM",
        _ => "SET # 1",
    };
    for key in ["a", "b", "c", "d", "e", "f"] {
        assert!(!ask(session, &command.replace('#', key)).starts_with('-'));
    }
}

#[test]
fn no_command_takes_a_long_block_that_it_has_been_refused() {
    boot(&mut watched_machine(MEMORY_BYTES), &[("appendfsync", "no")], |server| {
        // It is the delays that make the allocator charge each block at once.
        set_faults(Faults { allocation_delay: 1e-9, ..Faults::default() });
        // A client may have room for this once, but not twice.
        let long = vec![b'1'; MEMORY_BYTES / 7];
        let mut culprits = std::collections::BTreeSet::new();
        let blocks = |usage: &String| usage.starts_with('B') && usage.contains("timeout") || usage.contains("BLOCK");
        for usage in usages().iter().filter(|usage| !blocks(usage) && !usage.starts_with("WAIT")) {
            make_keys_for(&mut server.session(), usage);
            let words = (0..6).map(|_| random_command(usage)).max_by_key(Vec::len).unwrap();
            // A 1 is a valid count, score, id or name, so the command gets further before it is turned away.
            let is_kept = |word: &str| word.starts_with(|first: char| first.is_ascii_alphabetic());
            let plain = |word| if is_kept(word) { str::as_bytes(word) } else { b"1" };
            let words: Vec<&[u8]> = words.into_iter().map(plain).collect();
            let with_long = (1..words.len()).map(|place| [&words[..place], &[&long], &words[place + 1..]].concat());
            let repeated = [&words[..], &vec![words[words.len() - 1]; 150_000]].concat();
            for command in with_long.chain(usage.contains("...").then_some(repeated)) {
                let before = runtime().budget().stats().long_overdrafts;
                server.session().call(&command);
                if runtime().budget().stats().long_overdrafts > before {
                    culprits.insert(usage.clone());
                }
            }
            expect(&mut server.session(), "FLUSHALL => OK");
        }
        set_faults(Faults::default());
        assert!(culprits.is_empty(), "{culprits:#?}");
    });
}

#[test]
fn patterns_that_take_long_to_match_yield() {
    boot(&mut watched_machine(128 << 20), &[], |server| {
        let (mut session, mut subscriber, name) = (server.session(), server.session(), "a".repeat(16 << 10));
        expect(&mut session, &format!("SET {name} v => OK"));
        for pattern in [format!("*{}b", &name[..8 << 10]), format!("*?{}b*", &name[..8 << 10])] {
            subscriber.call(&["PSUBSCRIBE", &pattern]);
            assert_eq!(session.call(&["KEYS", &pattern]), Value::Array(Vec::new()));
        }
        assert_eq!(session.call(&["PUBLISH", &name, "m"]), Value::Integer(0));
    });
}

#[test]
fn replaced_writes_do_not_count_towards_a_batch() {
    boot(&mut watched_machine(128 << 20), &[], |server| {
        let session = &mut server.session();
        let offsets: Vec<String> = (0..10_000).map(|bit| (bit * 13).to_string()).collect();
        let each = |start: &[&'static str], end: &[&'static str]| -> Vec<Vec<&[u8]>> {
            let command = |offset| [start, &[offset], end].concat().into_iter().map(str::as_bytes).collect();
            offsets.iter().map(String::as_str).map(command).collect()
        };
        // The failures in between undo nothing but themselves.
        let mut commands = [each(&["SETBIT", "bits"], &["1"]), each(&["PFADD", "sketch"], &[])].concat();
        (0..20).for_each(|place| commands.insert(place * 1000, vec![b"INCR", b"bits"]));
        commands.remove(0);
        assert!(matches!(in_transaction(session, commands), Value::Array(replies) if replies.len() == 20_019));
        let fields = [vec![&b"BITFIELD"[..], b"fields"], each(&["SET", "u1"], &["1"]).concat()].concat();
        assert_eq!(session.call(&fields), Value::Array(vec![Value::Integer(0); 10_000]));
        session.call(&[vec![&b"PFADD"[..], b"whole"], each(&[], &[]).concat()].concat());
        expect(session, "BITCOUNT bits => 10000");
        assert_eq!(session.call(&["GET", "fields"]), session.call(&["GET", "bits"]));
        assert_eq!(session.call(&["GET", "sketch"]), session.call(&["GET", "whole"]));
    });
}
