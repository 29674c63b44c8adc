//! Small edits of large bodies: what they cost, and what becomes of them when the log is damaged or collected.

use crate::common::*;
use pavo_api::{Mapping, runtime};
use pavo_sim::{Config, Cut, Sim, for_seeds, random, spawn};
use pavo_store::{Options, Store, Stranded, class};
use std::sync::Arc;
use std::time::Duration;

fn options() -> Options {
    Options { is_compressible: |_, _| false, ..tiny() }
}

/// Puts `byte` in the middle of the key's body, and gives the new body.
fn insert(store: &Store, number: u32, byte: u8) -> Vec<u8> {
    let (mut body, mut txn) = (get(store, number).unwrap().unwrap(), store.begin());
    body.insert(body.len() / 2, byte);
    txn.put(&key(number), &[byte], &body).unwrap();
    if random().u8(..8) == 0 {
        runtime().sleep(Duration::from_micros(random().u64(..2000)));
    }
    txn.commit().unwrap();
    body
}

#[test]
fn an_edit_logs_little_more_than_its_change() {
    let mut sim = formatted(1, 4096, &options());
    let edit = |store: &Store| {
        put(store, 0, 1000).unwrap();
        let last = (0..1000).map(|step| insert(store, 0, step as u8)).last();
        store.wait_durable(store.last_lsn()).map(|()| last)
    };
    let last = with_store(&mut sim, &options(), edit).unwrap().unwrap();
    // Whole bodies would take 370 blocks.
    assert!(blocks_of(&sim, |class| class == class::LOG).len() < 20);
    assert_eq!(with_store(&mut sim, &options(), |store| get(store, 0)), Ok(Ok(last)));
    assert_eq!(problems(&mut sim), [""; 0]);
}

#[test]
fn edits_and_the_collector_lose_nothing_of_each_other() {
    for_seeds(0..8, |seed| {
        let mut sim = Sim::new(seed, Config { switch_chance: 0.1, ..Config::varied(seed, 36 * 16) });
        sim.disk = formatted(seed, 36 * 16, &options()).disk;
        sim.boot(Cut::Never, |volume| {
            let store = Store::open(Arc::new(Mapping::new(volume)), options()).unwrap();
            let start = |client: u32| {
                let store = store.clone();
                spawn("editor", move || {
                    let mut bodies = Vec::from_iter((0..40).map(|at| vec![(client * 40 + at) as u8; 2000]));
                    (0..40).for_each(|at| _ = put(&store, client * 40 + at, 2000).unwrap());
                    for _ in 0..1000 {
                        let at = random().u32(..40);
                        assert!(get(&store, client * 40 + at).unwrap().unwrap() == bodies[at as usize]);
                        bodies[at as usize] = insert(&store, client * 40 + at, random().u8(..));
                        // So every segment has some bases among much garbage.
                        put(&store, 1000 + client, 3000).unwrap();
                        if random().u8(..8) == 0 {
                            bodies[at as usize] = vec![(client * 40 + at) as u8; 1000 + random().usize(..1000)];
                            put(&store, client * 40 + at, bodies[at as usize].len()).unwrap();
                        }
                    }
                })
            };
            (0..3).map(start).collect::<Vec<_>>().into_iter().for_each(|task| task.join());
            assert!(store.stats().moved_bytes > 0);
            store.close().unwrap();
        });
        assert_eq!(problems(&mut sim), [""; 0]);
    });
}

#[test]
fn a_salvage_keeps_the_patches_of_what_it_has_and_no_others() {
    let mut sim = formatted(5, 4096, &options());
    let durable = |store: &Store| store.wait_durable(store.last_lsn()).unwrap();
    let write = |store: &Store| {
        // 0 and 1 are in a run, and 2 and 3 in the log. The odd ones also change in the block that is lost.
        (0..2).for_each(|number| _ = put(store, number, 500).unwrap());
        store.checkpoint().unwrap();
        (2..4).for_each(|number| _ = put(store, number, 500).unwrap());
        durable(store);
        put(store, 1, 900).unwrap();
        insert(store, 3, b'x');
        durable(store);
        (0..4).for_each(|number| _ = insert(store, number, b'y'));
        durable(store);
        runtime().sleep(Duration::from_millis(100));
    };
    with_store(&mut sim, &options(), write).unwrap();
    let blocks = blocks_of(&sim, |class| class == class::LOG);
    sim.disk.block_mut(blocks[blocks.len() - 2]).fill(0);

    sim.boot(Cut::Never, |volume| {
        let mut lacking = Vec::new();
        let keep_all = &mut |batch: &Stranded| (lacking.push(batch.lacks_base), vec![true]).1;
        let (store, _) = Store::open_with(Arc::new(Mapping::new(volume)), options(), Some(keep_all)).unwrap();
        assert_eq!(lacking, [false, true, false, true]);
        store.give_up_damage(&store.isolate_damage(&mut |_, _| {}).unwrap(), &mut |_| {}).unwrap();
        for number in 0..4 {
            let (half, middle) = (vec![number; 250], if number % 2 == 0 { &b"y"[..] } else { b"" });
            assert_eq!(get(&store, number.into()), Ok(Some([&half, middle, &half].concat())));
        }
    });
    assert!(problems(&mut sim).iter().all(|problem| problem.starts_with("superblock")));
}
