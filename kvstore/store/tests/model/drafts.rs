//! Bodies that are edited as drafts, among plain writes, undone steps, the collector and restarts.

use crate::common::*;
use pavo_api::{Mapping, runtime};
use pavo_sim::{Config, Cut, Rng, Sim, for_seeds, random, spawn};
use pavo_store::{Draft, Options, Store, Txn, class};
use std::sync::Arc;
use std::time::Duration;

const KEYS_EACH: u32 = 24;

fn options() -> Options {
    Options { is_compressible: |_, _| false, ..tiny() }
}

fn draft(txn: &mut Txn, number: u32) -> Draft {
    let record = txn.get(&key(number)).unwrap();
    record.map(|record| txn.draft(&key(number), &record).unwrap()).unwrap_or_default()
}

/// Makes the same few edits, or none, to both.
fn edit(rng: &mut Rng, draft: &mut Draft, model: &mut Vec<u8>) {
    if rng.u8(..4) == 0 {
        draft.keep_base();
    }
    for _ in 0..rng.u8(..4) {
        let (at, most) = (rng.usize(..=model.len()), [2, 2, 2, 20, 20, 600][rng.usize(..6)]);
        let old = at..model.len().min(at + rng.usize(..most));
        let len = if rng.bool() && model.len() > 300 { old.len() } else { rng.usize(..most) };
        let new = Vec::from_iter((0..len).map(|_| rng.u8(..3)));
        model.splice(old.clone(), new.iter().copied());
        if rng.u8(..6) == 0 { draft.rewrite(|out| out.extend_from_slice(model)) } else { draft.splice(old, &new) }
    }
}

/// Commits one batch to the keys from `first` on.
fn step(store: &Store, first: u32, bodies: &mut Vec<Vec<u8>>) {
    let (rng, mut txn, mut undo) = (&mut random(), store.begin(), None);
    for _ in 0..[1, 3, 30][rng.usize(..3)] {
        let at = rng.u32(..KEYS_EACH);
        let (mut draft, model) = (draft(&mut txn, first + at), &mut bodies[at as usize]);
        assert!(*draft == **model);
        edit(rng, &mut draft, model);
        if rng.u8(..16) == 0 {
            runtime().sleep(Duration::from_micros(rng.u64(..2000)));
        }
        // Another lookup comes between, as it does in a tree.
        txn.get(b"other").unwrap();
        let head = vec![rng.u8(..); if rng.u8(..20) == 0 { 2 } else { 1 }];
        let key = key(first + at);
        if rng.u8(..4) == 0 { txn.put(&key, &head, &draft) } else { txn.put_draft(&key, &head, &draft) }.unwrap();
        match (rng.u8(..10), undo.take()) {
            (0, None) => undo = Some((txn.savepoint(), bodies.clone())),
            (0..3, Some((savepoint, before))) => (txn.restore(savepoint), *bodies = before).0,
            (_, kept) => undo = kept,
        }
    }
    txn.commit().unwrap();
}

#[test]
fn drafts_write_what_their_edits_have_made() {
    for_seeds(0..8, |seed| {
        let mut sim = Sim::new(seed, Config { switch_chance: 0.1, ..Config::varied(seed, 48 * 16) });
        sim.disk = formatted(seed, 48 * 16, &options()).disk;
        let (mut models, mut moved_bytes) = (vec![vec![Vec::new(); KEYS_EACH as usize]; 3], 0);
        for _ in 0..4 {
            sim.boot(Cut::Never, |volume| {
                let store = Store::open(Arc::new(Mapping::new(volume)), options()).unwrap();
                let start = |(client, mut bodies): (u32, Vec<Vec<u8>>)| {
                    let store = store.clone();
                    spawn("editor", move || {
                        for _ in 0..80 {
                            step(&store, client * KEYS_EACH, &mut bodies);
                            // So every segment has some bases among much garbage.
                            put(&store, 1000 + client, 6000).unwrap();
                        }
                        bodies
                    })
                };
                let tasks = Vec::from_iter((0..).zip(models.drain(..)).map(start));
                models.extend(tasks.into_iter().map(|task| task.join()));
                moved_bytes += store.stats().moved_bytes;
                store.wait_durable(store.last_lsn()).unwrap();
            });
        }
        assert!(moved_bytes > 0);
        assert_eq!(problems(&mut sim), [""; 0]);
    });
}

#[test]
fn edits_far_apart_log_only_themselves() {
    let mut sim = formatted(1, 4096, &options());
    let edit = |store: &Store| {
        put(store, 0, 1000).unwrap();
        for step in 0..1000 {
            let mut txn = store.begin();
            let mut body = draft(&mut txn, 0);
            body.splice(0..1, &[]);
            body.splice(999..999, &[step as u8]);
            txn.put_draft(&key(0), b"h", &body).and_then(|()| txn.commit()).unwrap();
        }
        store.wait_durable(store.last_lsn())
    };
    with_store(&mut sim, &options(), edit).unwrap().unwrap();
    // Whole bodies would take 250 blocks.
    assert!(blocks_of(&sim, |class| class == class::LOG).len() < 25);
    let last = Vec::from_iter((0..1000).map(|step| step as u8));
    assert_eq!(with_store(&mut sim, &options(), |store| get(store, 0)), Ok(Ok(Some(last))));
}
