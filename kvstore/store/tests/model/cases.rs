//! Particular situations that random histories would not reach, or would not judge.

use crate::common::*;
use crate::workload::contents;
use pavo_api::{Mapping, PageNo, runtime};
use pavo_sim::{Config, Cut, Sim, random, with_disk};
use pavo_store::limits::{BODY_MAX_BYTES, KEY_MAX_BYTES};
use pavo_store::{Contents, Error, Growth, OpenError, Options, Store, class};
use std::time::Duration;

fn delete(store: &Store, number: u32) {
    let mut txn = store.begin();
    assert_eq!(txn.delete(&key(number)), Ok(true));
    assert!(txn.commit().is_ok(), "a delete was refused: {:?}", store.stats());
}

fn fill(store: &Store, from: u32, len: usize) -> u32 {
    (from..)
        .find(|&number| put(store, number, len).inspect_err(|error| assert_eq!(*error, Error::Full)).is_err())
        .unwrap()
}

fn settle(store: &Store) {
    while store.stats().background_busy {
        runtime().sleep(Duration::from_millis(300));
    }
}

#[test]
fn a_full_volume_can_be_emptied_and_filled_again() {
    for len in [100, 1000, 15_000] {
        with_store(&mut formatted(1, 4096, &tiny()), &tiny(), |store| {
            let first = fill(store, 0, len);
            assert!(store.stats().full && first as usize * len > (16 << 20) / 2, "{first} of {len}");
            (0..first).for_each(|number| delete(store, number));
            let second = fill(store, first, len) - first;
            assert!(first.abs_diff(second) < first / 20, "{first} values of {len} bytes, then {second}");
        })
        .unwrap();
    }
}

#[test]
fn a_full_volume_takes_an_amendment_of_every_key_and_keeps_room_for_removals() {
    let rewrite = |store: &Store, number: u32, len: usize, growth, added: &[u8]| {
        let mut txn = store.begin();
        txn.set_growth(growth);
        txn.put(&key(number), b"amended", &vec![number as u8; len])?;
        if !added.is_empty() {
            txn.put(&[added, &key(number)].concat(), b"", b"")?;
        }
        txn.commit().map(drop)
    };
    for len in [1000, 5000] {
        with_store(&mut formatted(1, 4096, &tiny()), &tiny(), |store| {
            // In this order, garbage falls evenly on every segment.
            let mut numbers = Vec::from_iter(0..fill(store, 0, len));
            random().shuffle(&mut numbers);
            for &number in &numbers {
                assert_eq!(rewrite(store, number, len, Growth::Amends, b"a deadline"), Ok(()), "{:?}", store.stats());
            }
            let refusal = (numbers.len() as u32..).find_map(|new| rewrite(store, new, len, Growth::Amends, b"").err());
            assert_eq!(refusal, Some(Error::Full));
            for &number in &numbers {
                assert_eq!(rewrite(store, number, len - 1, Growth::Frees, b""), Ok(()), "{:?}", store.stats());
            }
            numbers.into_iter().for_each(|number| delete(store, number));
            settle(store);
            assert!(put(store, 0, len).is_ok());
        })
        .unwrap();
    }
}

#[test]
fn a_grown_device_is_used_without_a_restart() {
    with_store(&mut formatted(2, 1024, &tiny()), &tiny(), |store| {
        let first = fill(store, 0, 3000);
        with_disk(|disk| disk.grow(2048));
        runtime().sleep(Duration::from_secs(2));
        assert!(fill(store, first, 3000) > 2 * first);
    })
    .unwrap();
}

#[test]
fn a_snapshot_holds_its_space_until_it_is_dropped() {
    with_store(&mut formatted(3, 4096, &tiny()), &tiny(), |store| {
        (0..2000).for_each(|number| assert!(put(store, number, 2000).is_ok()));
        store.create_snapshot(b"s").unwrap();
        (0..2000).for_each(|number| delete(store, number));
        settle(store);
        assert!(store.snapshots()[0].held_bytes > 3_900_000 && store.stats().volume_used_bytes > 4_000_000);
        assert_eq!(contents(&mut store.begin_snapshot(b"s").unwrap()).unwrap().pairs.len(), 2000);
        store.drop_snapshot(b"s").unwrap();
        settle(store);
        let stats = store.stats();
        assert!(
            stats.volume_used_bytes < 650_000 && stats.levels.iter().all(|level| level.tombstones < 64),
            "{stats:?}"
        );
    })
    .unwrap();
}

#[test]
fn the_largest_keys_and_bodies_work_and_larger_ones_are_refused() {
    let options = Options::for_memory(0);
    let mut sim = formatted(4, 32 << 10, &options);
    let long = |last: u8| [vec![7; KEY_MAX_BYTES - 1], vec![last]].concat();
    with_store(&mut sim, &options, |store| {
        let mut txn = store.begin();
        assert_eq!(txn.put(&vec![0; KEY_MAX_BYTES + 1], b"", b""), Err(Error::KeyTooLong(KEY_MAX_BYTES + 1)));
        assert_eq!(txn.put(b"k", &[0; 64], b""), Err(Error::ValueTooLong(64)));
        [3, 1, 2].into_iter().for_each(|last| txn.put(&long(last), &[last; 63], &vec![last; BODY_MAX_BYTES]).unwrap());
        assert_eq!(txn.put(&long(4), b"", b""), Err(Error::BatchTooLarge(4 << 20)));
        store.wait_durable(txn.commit().unwrap()).unwrap();
    })
    .unwrap();
    for _ in 0..2 {
        with_store(&mut sim, &options, |store| {
            let found = contents(&mut store.begin()).unwrap().pairs;
            assert!(found.keys().cloned().eq([1, 2, 3].map(long)) && found[&long(2)].1 == vec![2; BODY_MAX_BYTES]);
            store.close().unwrap();
        })
        .unwrap();
    }
    assert_eq!(problems(&mut sim), [""; 0]);
}

#[test]
fn any_three_superblocks_and_either_copy_of_the_manifest_can_be_lost() {
    let mut whole = formatted(7, 1024, &tiny());
    with_store(&mut whole, &tiny(), |store| (put(store, 1, 500), store.set_note("n", Some(b"v")), store.close()))
        .unwrap()
        .2
        .unwrap();
    let meta = blocks_of(&whole, |class| class == class::META);
    for spared in 0..4 {
        let mut sim = formatted(7, 1024, &tiny());
        sim.disk = whole.disk.clone();
        let lost =
            (0..4).filter(|&page| page != spared).map(PageNo).chain([meta[meta.len() / (1 + spared as usize % 2) - 1]]);
        lost.for_each(|page| sim.disk.flip_bit(page, 3));
        assert_eq!(problems(&mut sim).len(), 4);
        let found = with_store(&mut sim, &tiny(), |store| (get(store, 1), store.note("n"), store.close()));
        assert_eq!(found, Ok((Ok(Some(vec![1; 500])), Some(b"v".to_vec()), Ok(()))));
        assert_eq!(problems(&mut sim), [""; 0]);
    }
}

#[test]
fn only_a_blank_device_is_called_blank() {
    let probe =
        |sim: &mut Sim| sim.boot(Cut::Never, |volume| pavo_store::probe(&Mapping::new(volume))).unwrap().unwrap();
    for (page, expected) in
        [(0, Contents::Foreign), (255, Contents::Foreign), (256, Contents::Blank), (2047, Contents::Foreign)]
    {
        let mut sim = Sim::new(8, Config::default());
        sim.disk.flip_bit(PageNo(page), 5);
        assert_eq!(probe(&mut sim), expected);
    }
    let mut sim = formatted(8, 1024, &tiny());
    assert_eq!(probe(&mut sim), Contents::Pavo);
    (0..4).for_each(|page| sim.disk.block_mut(PageNo(page))[8] = 9);
    assert_eq!(
        (probe(&mut sim), with_store(&mut sim, &tiny(), |_| ())),
        (Contents::Newer(9), Err(OpenError::Newer(9)))
    );

    // Somebody has put a partition table over an old volume.
    let mut sim = formatted(8, 1024, &tiny());
    sim.disk.block_mut(PageNo(0))[510..512].copy_from_slice(&[0x55, 0xaa]);
    assert_eq!(
        (probe(&mut sim), with_store(&mut sim, &tiny(), |_| ())),
        (Contents::Foreign, Err(OpenError::NotAVolume))
    );
}

#[test]
fn a_volume_with_an_unknown_feature_is_refused_by_name_and_not_written() {
    let (mut sim, newer) = (formatted(9, 1024, &tiny()), Options { features: &["teleportation"], ..tiny() });
    with_store(&mut sim, &newer, |store| store.close().unwrap()).unwrap();
    assert_eq!(with_store(&mut sim, &tiny(), |store| store.close()), Ok(Ok(())));
    with_store(&mut sim, &newer, |store| store.use_feature("teleportation").unwrap()).unwrap();
    let refusal = OpenError::UnknownFeatures("teleportation".into());
    assert_eq!(with_store(&mut sim, &tiny(), |_| ()), Err(refusal.clone()));
    assert_eq!(sim.progress.events, 0);
    let checked = sim.boot(Cut::Never, |volume| pavo_store::check(&Mapping::new(volume), &[], &mut |_, _| {}));
    assert_eq!(checked.unwrap().unwrap_err(), refusal);
    assert_eq!(with_store(&mut sim, &newer, |_| ()), Ok(()));
}
