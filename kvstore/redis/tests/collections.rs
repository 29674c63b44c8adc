//! Collections against a plain model, with deep trees, changes that outgrow a batch, and power cuts.

#[path = "common/collections.rs"]
mod common;

use common::{call, element_records, flatten, machine, start};
use pavo_redis::{Session, Value};
use pavo_sim::{Cut, Rng, Task, for_seeds};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    list: Vec<String>,
    hash: BTreeMap<String, String>,
    set: BTreeSet<String>,
    sorted: BTreeSet<(u32, String)>,
    /// Each entry's value, by its id's first half.
    stream: BTreeMap<u64, String>,
}

/// Long names differ only at their ends, and few fit in a node.
fn name(rng: &mut Rng) -> String {
    let number = rng.u32(..3000);
    let width = if number == 0 { 70_000 } else { [4, 110, 110, 110, 400][number as usize % 5] };
    "0".repeat(width) + &format!("{number:04}")
}

impl Model {
    fn read(session: &mut Session) -> Self {
        let mut read = |line| flatten(call(session, line));
        let (hash, sorted, stream) =
            (read("HGETALL hash"), read("ZRANGE sorted 0 -1 WITHSCORES"), read("XRANGE stream - +"));
        let sorted: Vec<_> = sorted.chunks(2).map(|pair| (pair[1].parse().unwrap(), pair[0].clone())).collect();
        assert!(sorted.is_sorted());
        Self {
            list: read("LRANGE list 0 -1"),
            hash: hash.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
            set: read("SMEMBERS set").into_iter().collect(),
            sorted: sorted.into_iter().collect(),
            stream: stream.chunks(3).map(|it| (it[0].replace("-0", "").parse().unwrap(), it[2].clone())).collect(),
        }
    }

    /// Makes a random change, and gives the command that does the same.
    fn change(&mut self, rng: &mut Rng, clock: &mut u64) -> String {
        let count = [1, 1, 5, 60, 1200][rng.usize(..5)];
        let names: Vec<_> = (0..count).map(|_| name(rng)).collect();
        let (all, first, len) = (names.join(" "), names[0].clone(), self.list.len());
        match rng.u8(..15) {
            0 => {
                self.list.splice(0..0, names.into_iter().rev());
                format!("LPUSH list {all}")
            }
            1 => {
                self.list.extend(names);
                format!("RPUSH list {all}")
            }
            2 => {
                self.list.drain(..count.min(len));
                format!("LPOP list {count}")
            }
            3 => {
                self.list.truncate(len.saturating_sub(count));
                format!("LTRIM list 0 -{}", count + 1)
            }
            4 if len > 0 => {
                let pivot = self.list[rng.usize(..len)].clone();
                let place = self.list.iter().position(|element| *element == pivot).unwrap();
                self.list.insert(place, first.clone());
                format!("LINSERT list BEFORE {pivot} {first}")
            }
            4 | 5 => {
                self.list.retain(|element| *element != first);
                format!("LREM list 0 {first}")
            }
            6 => {
                let pairs: Vec<_> = names.into_iter().map(|field| (field, name(rng))).collect();
                let words: Vec<_> = pairs.iter().map(|(field, value)| format!("{field} {value}")).collect();
                self.hash.extend(pairs);
                format!("HSET hash {}", words.join(" "))
            }
            7 => {
                names.iter().for_each(|it| _ = self.hash.remove(it));
                format!("HDEL hash {all}")
            }
            8 => {
                self.set.extend(names);
                format!("SADD set {all}")
            }
            9 => {
                names.iter().for_each(|it| _ = self.set.remove(it));
                format!("SREM set {all}")
            }
            10 | 11 => {
                let (score, names) = (rng.u32(..4), BTreeSet::from_iter(names));
                self.sorted.retain(|(_, member)| !names.contains(member));
                self.sorted.extend(names.into_iter().map(|member| (score, member)));
                format!("ZADD sorted {score} {}", all.replace(' ', &format!(" {score} ")))
            }
            12 => {
                let start = rng.usize(..=self.sorted.len());
                let gone: Vec<_> = self.sorted.iter().skip(start).take(count).cloned().collect();
                gone.iter().for_each(|it| _ = self.sorted.remove(it));
                format!("ZREMRANGEBYRANK sorted {start} {}", start + count - 1)
            }
            _ => {
                let (most, value) = (rng.usize(..20), names.concat());
                *clock += 1;
                self.stream.insert(*clock, value.clone());
                (most..self.stream.len()).for_each(|_| _ = self.stream.pop_first());
                format!("XADD stream MAXLEN {most} {clock} field {value}")
            }
        }
    }

    fn check_lookups(&self, session: &mut Session, rng: &mut Rng) {
        let rank = rng.usize(..=self.list.len());
        assert_eq!(flatten(call(session, &format!("LINDEX list {rank}"))).first(), self.list.get(rank));
        let rank = rng.usize(..=self.sorted.len());
        if let Some((_, member)) = self.sorted.iter().nth(rank) {
            assert_eq!(call(session, &format!("ZRANK sorted {member}")), Value::Integer(rank as i64));
        }
        assert!(flatten(call(session, "SRANDMEMBER set -5")).iter().all(|member| self.set.contains(member)));
        assert!(flatten(call(session, "HRANDFIELD hash 2")).iter().all(|field| self.hash.contains_key(field)));
    }
}

#[test]
fn each_change_is_whole_after_a_power_cut_and_no_record_is_left_behind() {
    for_seeds(0..24, |seed| {
        let (mut sim, mut rng, mut clock) = (machine(seed), Rng::with_seed(seed), 0);
        let (mut acknowledged, mut attempted) = (Model::default(), Model::default());
        for _ in 0..5 {
            sim.boot(Cut::Never, |volume| {
                let mut session = start(volume).session();
                let found = Model::read(&mut session);
                assert!(found == acknowledged || found == attempted, "the data is in neither state");
                (acknowledged, attempted) = (found.clone(), found);
                pavo_sim::set_cut(Cut::AfterEvents(rng.u64(..3000)));
                for _ in 0..25 {
                    flatten(call(&mut session, &attempted.change(&mut rng, &mut clock)));
                    acknowledged = attempted.clone();
                    acknowledged.check_lookups(&mut session, &mut rng);
                }
            });
        }
        sim.boot(Cut::Never, |volume| {
            // Each keeps one short element, so nothing may be left to the sweeper by the deletion of a key.
            let server = start(volume);
            let mut session = server.session();
            let found = Model::read(&mut session);
            let names = |names: Vec<String>| names.join(" ") + " none";
            for line in ["RPUSH list x", "LTRIM list -1 -1", "ZADD sorted 9 x", "ZREMRANGEBYRANK sorted 0 -2"] {
                flatten(call(&mut session, line));
            }
            for line in [
                "XADD stream MAXLEN 1 * x x".into(),
                "HSET hash x x".into(),
                "SADD set x".into(),
                format!("HDEL hash {}", names(found.hash.into_keys().collect())),
                format!("SREM set {}", names(found.set.into_iter().collect())),
            ] {
                flatten(call(&mut session, &line));
            }
            assert!(element_records(&server) <= 5, "a change has leaked records");
            for line in ["DEL list hash set", "PEXPIRE sorted 1", "PEXPIRE stream 1"] {
                flatten(call(&mut session, line));
            }
            assert_eq!(element_records(&server), 0);
        });
    });
}

#[test]
fn concurrent_moves_lose_and_repeat_nothing_across_power_cuts() {
    for_seeds(0..30, |seed| {
        let (mut sim, all) = (machine(seed), Vec::from_iter((0..300).map(|number| format!("{number:0100}"))));
        sim.boot(Cut::Never, |volume| {
            let mut session = start(volume).session();
            ["RPUSH list0", "SADD set0"]
                .map(|command| flatten(call(&mut session, &format!("{command} {}", all.join(" ")))))
        });
        for _ in 0..4 {
            sim.boot(Cut::Never, |volume| {
                let server = start(volume);
                let mut session = server.session();
                for command in ["LRANGE list_ 0 -1", "SMEMBERS set_"] {
                    let read = |index| flatten(call(&mut session, &command.replace('_', index)));
                    let mut found: Vec<_> = ["0", "1", "2"].into_iter().flat_map(read).collect();
                    found.sort();
                    assert!(found == all);
                }
                pavo_sim::set_cut(Cut::AfterEvents(pavo_sim::random().u64(..600)));
                let mover = |_| {
                    let (mut session, mut rng) = (server.session(), pavo_sim::random());
                    pavo_sim::spawn("mover", move || {
                        for _ in 0..60 {
                            let (from, to, member) = (rng.u8(..3), rng.u8(..3), rng.u32(..300));
                            flatten(call(&mut session, &format!("LMOVE list{from} list{to} LEFT RIGHT")));
                            flatten(call(&mut session, &format!("SMOVE set{from} set{to} {member:0100}")));
                        }
                    })
                };
                [(); 5].map(mover).into_iter().for_each(Task::join);
            });
        }
    });
}

#[test]
fn a_group_leaves_no_record_behind() {
    machine(1).boot(Cut::Never, |volume| {
        let server = start(volume);
        let mut session = server.session();
        session.pipeline(&vec![["XADD", "stream", "*", "field", "value"]; 2000]);
        for line in [
            "XGROUP CREATE stream group 0",
            "XREADGROUP GROUP group ann STREAMS stream >",
            "XAUTOCLAIM stream group bob 0 - COUNT 1200 JUSTID",
            "XGROUP DELCONSUMER stream group ann",
        ] {
            flatten(call(&mut session, line));
        }
        assert_eq!(flatten(call(&mut session, "XPENDING stream group"))[3..], ["bob", "1200"]);
        call(&mut session, "XGROUP DESTROY stream group");
        // The entries, and each run of a hundred but the open one.
        assert_eq!(element_records(&server), 2000 + 19);
    });
}

#[test]
fn every_field_of_a_large_hash_can_be_drawn() {
    machine(2).boot(Cut::Never, |volume| {
        let mut session = start(volume).session();
        session.pipeline(&Vec::from_iter(
            (0..600).map(|field| ["HSET".into(), "hash".into(), format!("f{field}"), "v".into()]),
        ));
        let drawn = session.pipeline(&vec![["HRANDFIELD", "hash"]; 20_000]);
        assert_eq!(drawn.into_iter().flat_map(flatten).collect::<BTreeSet<_>>().len(), 600);
    });
}
