//! Random work on a store whose blocks keep being damaged. No read is wrong, no write fails, and a repair makes it whole.

use crate::common::*;
use pavo_api::{PageNo, block, runtime};
use pavo_sim::{Config, Cut, Disk, Rng, Sim, for_seeds, random, with_disk};
use pavo_store::{Direction, Error, Options, Store, Txn, class};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const KEYS: u32 = 2500;
const SEGMENT_PAGES: u64 = 16;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn options() -> Options {
    Options { l0_bytes: 8 << 10, family_bytes: |_| 3, is_compressible: |_, _| false, ..tiny() }
}

/// In 100 families. Some are long, and tie with others in all that a node holds.
fn some_key() -> Vec<u8> {
    let number = random().u32(..KEYS);
    let padding = vec![7; if number.is_multiple_of(97) || number % 1000 == 3 { 1000 } else { 0 }];
    [&[1, 1, (number % 100) as u8][..], &padding, &key(number)].concat()
}

fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Read(_) | Error::Damaged { .. } | Error::Lost(_))
}

fn read(txn: &mut Txn, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let (Some(record), mut body) = (txn.get(key)?, Vec::new()) else { return Ok(None) };
    txn.read(&record, 0..record.body_len(), &mut body).map(|()| Some(body))
}

fn write(store: &Store, model: &mut Model) {
    let (key, mut txn) = (some_key(), store.begin());
    if random().u8(..4) == 0 {
        txn.delete(&key).unwrap();
        model.remove(&key);
    } else {
        let body = random().u32(..).to_le_bytes().repeat([5, 5, 20, 200, 1200][random().usize(..5)]);
        // Half of the overwrites change only the start, and so can be patches.
        let old = model.get(&key).filter(|_| body[0].is_multiple_of(2));
        let body = old.map_or(body.clone(), |old| [&body[..4], &old[4..]].concat());
        txn.put(&key, &body[..4], &body).unwrap();
        model.insert(key.clone(), body);
    }
    assert!(txn.commit().is_ok(), "a write was refused: {:?}", store.stats());
    assert_eq!(read(&mut store.begin(), &key).unwrap().as_ref(), model.get(&key));
}

fn scan(store: &Store, model: &Model) {
    let (family, direction) = (random().u8(..100), [Direction::Forward, Direction::Backward][random().usize(..2)]);
    let (lower, upper, mut txn) = (vec![1, 1, family], vec![1, 1, family + random().u8(1..3)], store.begin());
    let (mut cursor, mut gaps, mut found) = (txn.cursor(&lower, Some(&upper), direction), Vec::new(), Vec::new());
    while let Some(record) = txn.next_past_damage(&mut cursor, &mut |gap| gaps.push(gap.clone())).unwrap() {
        assert_eq!(Some(record.head()), model.get(cursor.key()).map(|body| &body[..4]));
        found.push(cursor.key().to_vec());
    }
    let wanted = || model.range(lower.clone()..upper.clone()).map(|(key, _)| &key[..]);
    for key in wanted().filter(|&key| !found.iter().any(|it| it == key)) {
        assert!(gaps.iter().any(|gap| gap.lower() <= key && gap.upper().is_none_or(|upper| key < upper)));
    }
    let mut cursor = txn.cursor(&lower, Some(&upper), direction);
    match std::iter::from_fn(|| txn.next(&mut cursor).transpose()).try_fold(0, |count, next| next.map(|_| count + 1)) {
        Ok(count) => assert_eq!(count, wanted().count()),
        Err(error) => assert!(is_damage(&error), "{error}"),
    }
}

/// Gives the keys that cannot be read.
fn verify(store: &Store, model: &Model, keys: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let is_lost = |key: &Vec<u8>| match read(&mut store.begin(), key) {
        Ok(found) => (assert_eq!(found.as_ref(), model.get(key), "{key:?}"), false).1,
        Err(error) => (assert!(is_damage(&error), "{error}"), true).1,
    };
    keys.filter(is_lost).collect()
}

fn harm(disk: &mut Disk, earlier: &Disk, rng: &mut Rng) {
    let kind = [class::LOG.0, class::LONG_KEY.0, 0x10, 0x20, 0x20][rng.usize(..5)];
    let is_target =
        |&page: &PageNo| block::verify(disk.block(page), page).is_some_and(|it| it.0 == kind || it.0 & 0xf0 == kind);
    for page in
        rng.choose_multiple(disk.written_pages().into_iter().filter(is_target), if kind == 0x10 { 2 } else { 4 })
    {
        match rng.u8(..16) {
            0 => (0..SEGMENT_PAGES)
                .for_each(|at| disk.block_mut(PageNo(page.0 / SEGMENT_PAGES * SEGMENT_PAGES + at)).fill(0)),
            1..5 => disk.make_unreadable(page),
            5..9 => *disk.block_mut(page) = *earlier.block(page),
            _ => disk.flip_bit(page, rng.usize(..8 * 4096)),
        }
    }
}

fn repair(store: &Store) {
    store.give_up_damage(&store.isolate_damage(&mut |_, _| {}).unwrap(), &mut |_| {}).unwrap();
}

#[test]
fn damage_gives_errors_for_few_keys_and_stops_no_write() {
    // With seed 116, an old leaf whose stamp is the same takes the place of a long key.
    let (seeds, lost_keys) = (std::env::var("PAVO_SIM_CUTS").map_or(112..120, |_| 0..400), AtomicUsize::new(0));
    for_seeds(seeds.clone(), |seed| {
        let mut sim = Sim::new(seed, Config { switch_chance: 0.02, ..Config::varied(seed, 100 * SEGMENT_PAGES) });
        sim.disk = formatted(seed, 100 * SEGMENT_PAGES, &options()).disk;
        let (mut model, mut earlier) = (Model::new(), sim.disk.clone());
        for round in 0..6 {
            let work = |store: &Store| {
                store.set_scrub_rate(1 << 20);
                for step in 0..if round == 0 { 3000 } else { 1000 } {
                    write(store, &mut model);
                    verify(store, &model, [some_key()].into_iter());
                    match step % 500 {
                        250 if round == 2 => store.start_scrub(),
                        300 => runtime().sleep(Duration::from_millis(random().u64(..2000))),
                        step if step % 20 == 0 => scan(store, &model),
                        _ => {}
                    }
                }
                store.checkpoint().unwrap();
                // The cache still has some of these.
                let rng = &mut random();
                with_disk(|disk| harm(disk, &earlier, rng));
                store.close().unwrap();
            };
            with_store(&mut sim, &options(), work).unwrap();
            earlier = if round % 2 == 0 { sim.disk.clone() } else { earlier };
        }
        let found = problems(&mut sim);
        let lost = with_store(&mut sim, &options(), |store| verify(store, &model, model.keys().cloned())).unwrap();
        assert!(lost.is_empty() || !found.is_empty());
        for _ in 0..3 {
            let cut = Cut::AfterEvents(sim.rng.u64(..300));
            sim.boot(cut, |volume| repair(&Store::open(pavo_api::Mapping::new(volume).into(), options()).unwrap()));
        }
        let finish = |store: &Store| {
            repair(store);
            for key in lost.iter().filter(|key| read(&mut store.begin(), key) == Ok(None)) {
                model.remove(key);
            }
            assert_eq!(verify(store, &model, model.keys().cloned().chain((0..2000).map(|_| some_key()))).len(), 0);
            for _ in 0..1000 {
                write(store, &mut model);
            }
            store.close().unwrap();
        };
        with_store(&mut sim, &options(), finish).unwrap();
        assert_eq!(problems(&mut sim), [""; 0]);
        lost_keys.fetch_add(lost.len(), Relaxed);
    });
    let lost_per_seed = lost_keys.into_inner() / seeds.count();
    assert!(std::env::var("PAVO_SEED").is_ok() || (5..KEYS as usize / 8).contains(&lost_per_seed), "{lost_per_seed}");
}

#[test]
fn damaged_bodies_do_not_keep_their_segments() {
    let mut sim = formatted(1, 2048, &tiny());
    let fill = |store: &Store| {
        (0..1200).try_for_each(|number| put(store, number, 4000).map(drop)).and_then(|()| store.close())
    };
    with_store(&mut sim, &tiny(), fill).unwrap().unwrap();
    for page in blocks_of(&sim, |class| class == class::LOG).into_iter().step_by(SEGMENT_PAGES as usize) {
        sim.disk.flip_bit(page, 9999);
    }
    with_store(&mut sim, &tiny(), |store| {
        let (lost, whole): (Vec<u32>, Vec<u32>) = (0..1200).partition(|&number| get(store, number).is_err());
        for &number in &whole {
            let mut txn = store.begin();
            txn.delete(&key(number)).and_then(|_| txn.commit()).unwrap();
        }
        assert_eq!((2000..3100).try_for_each(|number| put(store, number, 4000).map(drop)), Ok(()));
        store.start_scrub();
        runtime().sleep(Duration::from_secs(5));
        assert!(store.stats().scrub.completed == 1 && store.stats().damaged_blocks > 70);
        assert!(lost.len() > 70 && lost.iter().all(|&number| get(store, number).is_err_and(|it| is_damage(&it))));
    })
    .unwrap();
}

#[test]
fn the_scrub_starts_by_itself_reports_what_is_lost_and_heals_what_has_a_copy() {
    let mut sim = formatted(2, 4096, &tiny());
    let fill =
        |store: &Store| (0..300).try_for_each(|number| put(store, number, 4000).map(drop)).and_then(|()| store.close());
    with_store(&mut sim, &Options { log_span_bytes: 8 << 20, ..tiny() }, fill).unwrap().unwrap();
    let (body, index) = (blocks_of(&sim, |it| it == class::LOG)[100], blocks_of(&sim, |it| it == class::index(1))[0]);
    [body, index].into_iter().for_each(|page| sim.disk.flip_bit(page, 9999));
    with_store(&mut sim, &tiny(), |store| {
        store.set_scrub_rate(100 << 10);
        runtime().sleep(Duration::from_secs(65));
        assert!(store.stats().scrub.percent_done.is_some_and(|percent| percent < 50));
        runtime().sleep(Duration::from_secs(30));
        let stats = store.stats();
        assert_eq!((stats.scrub.completed, stats.damaged_blocks, stats.healed_blocks), (1, 1, 1));
        assert!(store.damage()[0].contains(&format!("block {body} ")));
        store.close().unwrap();
    })
    .unwrap();
    assert!(problems(&mut sim).iter().all(|problem| problem.starts_with("the value of")));
}
