//! Removals that take many steps or leave debris: whole after a power cut, unseen by others, and leaving nothing behind.

#[path = "common/collections.rs"]
mod common;

use common::{call, element_records, flatten, machine, start};
use pavo_api::runtime;
use pavo_redis::{Server, Session, Value};
use pavo_sim::{Cut, Rng, for_seeds};
use pavo_store::Direction;
use std::collections::BTreeSet;
use std::time::Duration;

const ELEMENTS: usize = 2400;
const KINDS: u64 = 14;
/// Those that name their elements take steps under the key's lock. The others leave debris.
const KINDS_WITH_DEBRIS: [u64; 8] = [0, 1, 2, 5, 9, 10, 11, 12];

/// Long enough that the list's are in chunks, and short enough that those are few.
fn name(number: usize) -> String {
    format!("{number:0width$}", width = [6, 90, 200][number % 3])
}

/// A collection at `k`, and a large removal from it.
#[derive(Clone)]
struct Case {
    fill: Vec<String>,
    removal: String,
    /// With the key as `_`. The elements are the first of every `stride` strings in the reply.
    read: &'static str,
    stride: usize,
    length: &'static str,
    before: Vec<String>,
    /// `None` if the removal is random.
    after: Option<Vec<String>>,
    left: usize,
    /// How many records each element that is left may keep. A stream's runs have a few more.
    records: usize,
    runs: usize,
}

impl Case {
    fn new(kind: u64, rng: &mut Rng) -> Self {
        let mut before = Vec::from_iter((0..ELEMENTS).map(name));
        let (count, start) = (rng.usize(1900..2200), rng.usize(..200));
        let mut numbers = Vec::from_iter(0..ELEMENTS);
        rng.shuffle(&mut numbers);
        let chosen = BTreeSet::from_iter(numbers[..count].iter().copied());
        if matches!(kind, 3 | 4) {
            chosen.iter().for_each(|&number| before[number] = name(ELEMENTS + 2));
        }
        if kind >= 10 {
            before = Vec::from_iter((1..=ELEMENTS).map(|id| format!("{id}-0")));
        }
        // Some are named twice, and one is not there.
        let listed = numbers[..count].iter().chain(&numbers[count - 99..count]).map(|&number| &before[number][..]);
        let listed = Vec::from_iter(listed.chain(["99999"])).join(" ");
        let outside = |gone: std::ops::Range<usize>| Vec::from_iter((0..ELEMENTS).filter(|rank| !gone.contains(rank)));
        let unchosen = Vec::from_iter((0..ELEMENTS).filter(|rank| !chosen.contains(rank)));
        let (removal, kept) = match kind {
            0 => {
                (format!("LTRIM k {} {}", count / 2, count / 2 + start), Vec::from_iter(count / 2..=count / 2 + start))
            }
            1 => (format!("LPOP k {count}"), outside(0..count)),
            2 => (format!("RPOP k {count}"), outside(ELEMENTS - count..ELEMENTS)),
            3 => (format!("LREM k 0 {}", name(ELEMENTS + 2)), unchosen),
            4 => {
                let kept = BTreeSet::from_iter(unchosen.iter().chain(chosen.iter().take(50)).copied());
                (format!("LREM k -{} {}", count - 50, name(ELEMENTS + 2)), Vec::from_iter(kept))
            }
            5 => (format!("ZREMRANGEBYSCORE k {start} ({}", start + count), outside(start..start + count)),
            6 => (format!("ZREM k {listed}"), unchosen),
            7 => (format!("HDEL k {listed}"), unchosen),
            8 => (format!("SREM k {listed}"), unchosen),
            9 => (format!("SPOP k {count}"), unchosen),
            10 => (format!("XTRIM k MINID {}", count + 1), outside(0..count)),
            11 => ("XTRIM k MAXLEN ~ 250 LIMIT 0".into(), outside(0..2100)),
            12 => ("XTRIM k MAXLEN 0".into(), Vec::new()),
            _ => (format!("XDEL k {listed}"), unchosen),
        };
        let (add, read, stride, length, records) = match kind {
            0..5 => ("RPUSH k $", "LRANGE _ 0 -1", 1, "LLEN k", 2),
            5 | 6 => ("ZADD k # $", "ZRANGE _ 0 -1", 1, "ZCARD k", 3),
            7 => ("HSET k $ v", "HKEYS _", 1, "HLEN k", 1),
            8 | 9 => ("SADD k $", "SMEMBERS _", 1, "SCARD k", 2),
            _ => ("XADD k $ f v", "XRANGE _ - +", 3, "XLEN k", 1),
        };
        let add = |(number, name): (usize, &String)| add.replace('#', &number.to_string()).replace('$', name);
        let mut fill = Vec::from_iter(before.iter().enumerate().map(add));
        fill.extend((kind == 12).then(|| "XGROUP CREATE k g 0".into()));
        let mut after = Vec::from_iter(kept.iter().map(|&rank| before[rank].clone()));
        if (7..10).contains(&kind) {
            before.sort();
            after.sort();
        }
        let runs = if kind >= 10 { BTreeSet::from_iter(kept.iter().map(|rank| rank / 100)).len() } else { 0 };
        Self {
            fill,
            removal,
            read,
            stride,
            length,
            before,
            left: after.len(),
            after: (kind != 9).then_some(after),
            records,
            runs,
        }
    }

    fn fill(&self, session: &mut Session) {
        let commands = Vec::from_iter(self.fill.iter().map(|line| Vec::from_iter(line.split(' '))));
        session.pipeline(&commands).into_iter().for_each(|reply| _ = flatten(reply));
    }

    fn elements(&self, reply: Value) -> Vec<String> {
        let mut elements = Vec::from_iter(flatten(reply).into_iter().step_by(self.stride));
        if self.read.starts_with(['H', 'S']) {
            elements.sort();
        }
        elements
    }

    fn read(&self, session: &mut Session, key: &str) -> Vec<String> {
        self.elements(call(session, &self.read.replace('_', key)))
    }

    fn is_after(&self, found: &[String]) -> bool {
        let is_part = || found.len() == self.left && found.iter().all(|name| self.before.binary_search(name).is_ok());
        self.after.as_ref().map_or_else(is_part, |after| after == found)
    }

    /// The reply must count or give exactly what went.
    fn check_reply(&self, reply: Value, found: &[String]) {
        match reply {
            Value::Integer(count) => assert_eq!(count as usize, ELEMENTS - self.left),
            Value::Array(_) => {
                let (mut all, mut before) = ([flatten(reply), found.to_vec()].concat(), self.before.clone());
                all.sort();
                before.sort();
                assert!(all == before, "the reply and what is left are not what there was");
            }
            other => assert_eq!(flatten(other), ["OK"]),
        }
    }

    fn check_nothing_is_left_behind(&self, server: &Server, keys: usize) {
        assert!(
            element_records(server) <= keys * (self.left * self.records + self.runs + 2),
            "a removal has leaked records"
        );
        assert_eq!(notes(server), 0);
    }
}

fn count_records(server: &Server, lower: &[u8], upper: &[u8]) -> usize {
    let mut txn = server.store().begin();
    let mut cursor = txn.cursor(lower, Some(upper), Direction::Forward);
    std::iter::from_fn(|| txn.next(&mut cursor).unwrap()).count()
}

/// With the keys that are listed as having debris.
fn notes(server: &Server) -> usize {
    count_records(server, b"s", b"v") + count_records(server, b"y", b"z")
}

#[test]
fn a_power_cut_at_any_step_leaves_all_or_none() {
    let resumed = std::sync::Mutex::new(BTreeSet::new());
    for_seeds(0..2 * KINDS, |seed| {
        let (mut filled, mut rng) = (machine(seed), Rng::with_seed(seed));
        let case = Case::new(seed % KINDS, &mut rng);
        filled.boot(Cut::Never, |volume| case.fill(&mut start(volume).session()));
        for round in 0..6 {
            let mut sim = machine(seed);
            sim.disk = filled.disk.clone();
            let mut answer = None;
            sim.boot(Cut::Never, |volume| {
                let server = start(volume);
                let mut session = server.session();
                flatten(call(&mut session, "SET other 1"));
                let (store, first) = (server.store().clone(), server.store().last_lsn().0);
                // It makes each batch durable, and lets the power go a little after one of the first.
                pavo_sim::spawn("cutter", move || {
                    while store.last_lsn().0 < first + round / 2 {
                        runtime().sleep(Duration::from_micros(1));
                    }
                    store.wait_durable(store.last_lsn()).unwrap();
                    pavo_sim::set_cut(Cut::AfterEvents(pavo_sim::random().u64(..1 + 40 * (round % 2))));
                });
                answer = Some(call(&mut session, &case.removal));
                // The reclaimer goes on after the reply.
                runtime().sleep(Duration::from_secs(1));
            });
            let reply = answer;
            sim.boot(Cut::AfterEvents(rng.u64(..200)), |volume| _ = case.read(&mut start(volume).session(), "k"));
            sim.boot(Cut::Never, |volume| {
                let server = start(volume);
                if notes(&server) > 0 {
                    resumed.lock().unwrap().insert(seed % KINDS);
                }
                let found = case.read(&mut server.session(), "k");
                assert_eq!(call(&mut server.session(), case.length), Value::Integer(found.len() as i64));
                if reply.is_some() || found != case.before {
                    assert!(case.is_after(&found), "{} elements are neither all nor what is to stay", found.len());
                    reply.into_iter().for_each(|reply| case.check_reply(reply, &found));
                    case.check_nothing_is_left_behind(&server, 1);
                }
            });
        }
    });
    let resumed = resumed.into_inner().unwrap();
    assert!(resumed.len() as u64 > KINDS / 2, "too few cuts fell inside a removal: {resumed:?}");
}

#[test]
fn the_rest_of_a_transaction_sees_the_whole_removal() {
    for_seeds(0..5 * KINDS, |seed| {
        let case = Case::new(seed % KINDS, &mut Rng::with_seed(seed));
        machine(seed).boot(Cut::Never, |volume| {
            let server = start(volume);
            let mut session = server.session();
            case.fill(&mut session);
            let read = case.read.replace('_', "k");
            let (then, keys): (&[&str], &[&str]) = match seed / KINDS {
                0 => (&["PEXPIRE k 100000"], &["k"]),
                1 => (&[&read], &["k"]),
                2 => (&["RENAME k n", "MOVE n 1", "SWAPDB 0 1"], &["n"]),
                3 => (&["COPY k n"], &["k", "n"]),
                _ => ([&["DEL k"][..], &["FLUSHALL"], &["SET k v"]][seed as usize % 3], &[]),
            };
            ["MULTI", &case.removal, case.length].iter().chain(then).for_each(|line| _ = call(&mut session, line));
            let Value::Array(replies) = call(&mut session, "EXEC") else { panic!("EXEC failed") };
            assert_eq!(replies[1], Value::Integer(case.left as i64));
            assert!(then[0] != read || case.is_after(&case.elements(replies[2].clone())));
            case.check_nothing_is_left_behind(&server, keys.len());
            for key in keys {
                let found = case.read(&mut session, key);
                assert!(case.is_after(&found));
                case.check_reply(replies[0].clone(), &found);
            }
        });
    });
}

#[test]
fn no_reader_and_no_snapshot_sees_a_part() {
    for_seeds(0..KINDS, |seed| {
        let case = Case::new(seed, &mut Rng::with_seed(seed));
        machine(seed).boot(Cut::Never, |volume| {
            let server = start(volume);
            let mut session = server.session();
            case.fill(&mut session);
            let (first, mut remover, removal) = (server.store().last_lsn(), server.session(), case.removal.clone());
            let remover = pavo_sim::spawn("remover", move || call(&mut remover, &removal));
            while server.store().last_lsn() == first {
                runtime().sleep(Duration::from_micros(1));
            }
            if seed % 2 == 0 {
                assert!(case.is_after(&case.read(&mut session, "k")));
            }
            _ = ["PAVO.SNAPSHOT CREATE s", "PAVO.SNAPSHOT READ s"].map(|line| flatten(call(&mut session, line)));
            let found = case.read(&mut session, "k");
            assert!(case.is_after(&found));
            case.check_reply(remover.join(), &found);
        });
    });
}

#[test]
fn commands_do_not_wait_for_debris_and_never_see_it() {
    for_seeds(0..3 * KINDS_WITH_DEBRIS.len() as u64, |seed| {
        let (kind, mut sim, mut rng) = (KINDS_WITH_DEBRIS[seed as usize % 8], machine(seed), Rng::with_seed(seed));
        let (case, mut wanted) = (Case::new(kind, &mut rng), Vec::new());
        sim.boot(Cut::Never, |volume| {
            let mut session = start(volume).session();
            case.fill(&mut session);
            // In one transaction, all of this comes before the reclaimer's first step.
            let (read, new) = (case.read.replace('_', "k"), format!("{}-0", ELEMENTS + 1));
            let addition = match kind {
                0..5 => format!("RPUSH k {new}"),
                5 => format!("ZADD k {ELEMENTS} {new}"),
                9 => format!("SADD k {new}"),
                _ => format!("XADD k {new} f v"),
            };
            let Value::Integer(full_bytes) = call(&mut session, "MEMORY USAGE k") else { panic!("it has no size") };
            ["MULTI", &case.removal, &read, &addition, &read, "DUMP k", "MEMORY USAGE k"]
                .iter()
                .for_each(|it| _ = call(&mut session, it));
            let Value::Array(replies) = call(&mut session, "EXEC") else { panic!("EXEC failed") };
            let [removed, left, _, more, Value::Bulk(dump), Value::Integer(bytes)] = &replies[..] else {
                panic!("{replies:?}")
            };
            assert!(*bytes > full_bytes * 9 / 10, "the records were deleted in the transaction's batch");
            let left = case.elements(left.clone());
            assert!(case.is_after(&left));
            case.check_reply(removed.clone(), &left);
            wanted = case.elements(more.clone());
            assert!(wanted.contains(&new) && wanted.iter().filter(|&it| *it != new).eq(&left));
            flatten(session.call(&[&b"RESTORE"[..], b"restored", b"0", dump]));
            assert_eq!(case.read(&mut session, "restored"), wanted);
            flatten(call(&mut session, "DEL restored"));
        });
        // Each boot moves the key, and loses the power while the reclaimer follows it.
        for _ in 0..4 {
            sim.boot(Cut::Never, |volume| {
                let mut session = start(volume).session();
                assert_eq!(case.read(&mut session, "k"), wanted);
                pavo_sim::set_cut(Cut::AfterEvents(rng.u64(..150)));
                let moves: &[&str] = match rng.u8(..3) {
                    0 => &["RENAME k n", "RENAME n k"],
                    1 => &["COPY k n", "DEL k", "RENAME n k"],
                    _ => &["MOVE k 1", "SWAPDB 0 1"],
                };
                ["MULTI"].iter().chain(moves).chain(&["EXEC"]).for_each(|it| _ = flatten(call(&mut session, it)));
                assert_eq!(case.read(&mut session, "k"), wanted);
            });
        }
        sim.boot(Cut::Never, |volume| {
            let server = start(volume);
            Case { left: case.left + 1, ..case.clone() }.check_nothing_is_left_behind(&server, 1);
            assert_eq!(case.read(&mut server.session(), "k"), wanted);
        });
    });
}

#[test]
fn a_rollback_brings_back_debris_and_it_is_reclaimed_again() {
    for_seeds(0..KINDS_WITH_DEBRIS.len() as u64, |seed| {
        let case = Case::new(KINDS_WITH_DEBRIS[seed as usize], &mut Rng::with_seed(seed));
        machine(seed).boot(Cut::Never, |volume| {
            let server = start(volume);
            let mut session = server.session();
            case.fill(&mut session);
            let (watcher, reply) = (&mut server.session(), call(&mut session, &case.removal));
            _ = ["WATCH k", "PAVO.SNAPSHOT CREATE s"].map(|line| flatten(call(watcher, line)));
            case.check_nothing_is_left_behind(&server, 1);
            let replies = ["MULTI", "PING", "EXEC"].map(|line| flatten(call(watcher, line)));
            assert_eq!(replies[2], ["PONG"], "reclaiming is no change to a key");
            flatten(call(&mut session, "PAVO.SNAPSHOT ROLLBACK s"));
            let found = case.read(&mut session, "k");
            assert!(case.is_after(&found));
            case.check_reply(reply, &found);
            case.check_nothing_is_left_behind(&server, 1);
        });
    });
}

#[test]
fn members_that_join_debris_are_popped_as_often_as_others() {
    machine(1).boot(Cut::Never, |volume| {
        let mut session = start(volume).session();
        let add =
            |prefix: &str, count| (0..count).fold("SADD k".into(), |line: String, n| format!("{line} {prefix}{n}"));
        call(&mut session, &add("old", 3000));
        ["MULTI", "SPOP k 2500", &add("new", 500), "SPOP k 500"].iter().for_each(|it| _ = call(&mut session, it));
        let Value::Array(replies) = call(&mut session, "EXEC") else { panic!("EXEC failed") };
        let new = flatten(replies[2].clone()).iter().filter(|member| member.starts_with("new")).count();
        assert!((215..285).contains(&new), "{new} of 500");
    });
}

#[test]
fn a_large_pop_is_uniform() {
    machine(1).boot(Cut::Never, |volume| {
        let mut session = start(volume).session();
        let members = Vec::from_iter((0..20_000).map(|number| format!("m{number}")));
        members.chunks(500).for_each(|some| _ = call(&mut session, &format!("SADD k {}", some.join(" "))));
        let mut tenths = [0; 10];
        for member in flatten(call(&mut session, "SPOP k 10000")) {
            tenths[member[1..].parse::<usize>().unwrap() / 2000] += 1;
        }
        assert!(tenths.iter().all(|count| (900..1100).contains(count)), "{tenths:?}");
    });
}
