use super::*;
use crate::{Options, Store};
use alloc::vec;
use pavo_api::runtime;
use pavo_sim::{Config, Cut, Sim};

const LOG: Part = Part::Log { parity: 0 };

/// Segments 1 and 2 are of the log, with 1000 live bytes each.
fn stored() -> Space {
    let (geometry, table) = (Geometry::new(16).unwrap(), StoredTable::Whole(SegmentTable(vec![0, 1000, 1000])));
    let read = |volume| Space::read(&Mapping::new(volume), geometry, &table, 8).unwrap();
    Sim::new(0, Config::default()).boot(Cut::Never, |volume| read(volume)).unwrap()
}

fn charge(segment: u32, bytes: u32) -> Charge {
    Charge { segment: SegmentId(segment), bytes }
}

#[test]
fn a_count_that_is_too_low_gives_an_error_and_keeps_its_segment() {
    let mut space = stored();
    let dead = [charge(1, 1000), charge(2, 600), charge(2, 600)];
    assert!(matches!(space.take_dead(LOG, dead.into_iter()), Err(Error::Damaged { .. })));
    assert_eq!(space.live_now(SegmentId(1)), 1000);
    assert_eq!(space.take_dead(LOG, dead.into_iter()), Ok(()));
    space.table.fold(0);
    space.retire_dead();
    assert_eq!(space.take_unreachable(), [SegmentId(1)]);
}

#[test]
fn no_stored_number_trips_the_assertion() {
    for segment in [0, 1, 3, 99, u32::MAX] {
        for bytes in [1001, 100_000, u32::MAX] {
            let mut space = stored();
            let _ = space.add_replayed(1, SegmentId(segment), -i64::from(bytes));
            for part in [LOG, Part::Levels] {
                let _ = space.take_dead(part, [charge(segment, bytes); 3].into_iter());
            }
            [1, 0].into_iter().for_each(|parity| space.table.fold(parity));
            assert!(space.survey().of(Usage::Log).live_bytes >= 2000);
        }
    }
}

#[test]
#[should_panic = "more live bytes than it had"]
fn a_count_that_goes_negative_unchecked_is_a_bug() {
    let mut space = stored();
    space.table.edit(SegmentId(1), |segment| segment.changes[0] -= 1001);
}

#[test]
fn a_collected_segment_is_not_offered_again_once_its_page_is_away() {
    let mut space = stored();
    for (id, live) in [(8, 10), (9, 20), (16, 30)] {
        space.adopt(SegmentId(id), Usage::Log, |segment| segment.live = live);
    }
    let entries = space.table.entries_of(1);
    space.table.set_written(1, &entries, Blob::default());
    assert_eq!(space.take_dead(LOG, [charge(8, 10)].into_iter()), Ok(()));
    assert!(space.table.evict(1));
    assert_eq!(space.table.emptiest()[0].map(|victim| victim.segment), Some(SegmentId(9)));
}

/// The simulated time of a start until it takes writes, the bytes of a commit, and the pages of the table in memory.
fn costs_when_nearly_full(segments: u32) -> [u64; 3] {
    let options = Options { table_pages_kept: 4, ..Options::for_memory(0) };
    let mut sim = Sim::new(1, Config { volume_pages: 64 * 512, cache_frames: 1024, ..Config::default() });
    let open = |volume| Store::open(Arc::new(Mapping::new(volume)), options.clone()).unwrap();
    let write = |store: &Store, key: u8| {
        let mut txn = store.begin();
        txn.put(&[key], b"", &[0; 1000]).and_then(|()| txn.commit()).and_then(|_| store.checkpoint()).unwrap();
    };
    sim.boot(Cut::Never, |volume| crate::format(&Mapping::new(volume), &options).unwrap());
    sim.disk.grow(u64::from(segments) * 512);
    sim.boot(Cut::Never, |volume| {
        let store = open(volume);
        write(&store, 0);
        // Nothing points into these, and they are too full to be collected.
        let mut state = store.state.lock();
        for id in (400..segments / 10 * 9).map(SegmentId) {
            state.space.adopt(id, Usage::Log, |segment| segment.live = 2_000_000);
        }
        drop(state);
        write(&store, 1);
        store.close().unwrap();
    });
    let measure = |volume| {
        let began = runtime().now();
        let store = open(volume);
        store.checkpoint().unwrap();
        let (start, before) = (runtime().now().since(began), store.mapping.stats().written_bytes);
        (0..8).for_each(|key| write(&store, key));
        let stats = store.stats();
        assert!(stats.live_bytes > u64::from(segments / 10 * 8) * 2_000_000);
        let (written, state) = (store.mapping.stats().written_bytes - before, store.state.lock());
        [start.as_micros() as u64, written / 8, state.space.table.segments().count() as u64 / 512]
    };
    sim.boot(Cut::Never, |volume| measure(volume)).unwrap()
}

#[test]
fn ten_terabytes_in_use_cost_little_more_than_ten_gigabytes() {
    let (small, large) = (costs_when_nearly_full(5_000), costs_when_nearly_full(5_000_000));
    assert!(small.iter().zip(large).all(|(small, large)| large <= 2 * small), "{small:?} and {large:?}");
}
