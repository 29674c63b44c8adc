//! What the page cache keeps, merges and waits for.

use pavo_api::block::{self, BLOCK_BYTES};
use pavo_api::volume::{CacheAdvice, Priority};
use pavo_api::{Class, DeviceError, Mapping, PageNo, ReadError, runtime};
use pavo_sim::{Config, Cut, Faults, Sim, SimVolume, Task, spawn};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

const FRAMES: u32 = 128;
const FILLED_PAGES: u64 = 1000;

/// Boots on a disk whose first pages are filled, the first 40 in class 1 and the rest in class 2.
fn boot(test: impl FnOnce(Arc<Mapping>, Arc<SimVolume>)) {
    boot_on(1, test);
}

fn boot_on(cores: usize, test: impl FnOnce(Arc<Mapping>, Arc<SimVolume>)) {
    let config = Config {
        cores,
        cache_frames: FRAMES * cores as u32,
        switch_chance: 0.0,
        transfer_max_pages: 16,
        ..Config::default()
    };
    let mut sim = Sim::new(1, config);
    for page in (0..FILLED_PAGES).map(PageNo) {
        let block = sim.disk.block_mut(page);
        block.fill(page.0 as u8);
        block::seal(block, page, Class(if page.0 < 40 { 1 } else { 2 }));
    }
    sim.boot(Cut::Never, |volume| test(Arc::new(Mapping::new(volume.clone())), volume)).unwrap();
}

fn read(mapping: &Mapping, pages: Range<u64>) {
    pages.for_each(|page| assert_eq!(mapping.read(PageNo(page), |bytes| bytes[9]), Ok(page as u8)));
}

fn resident(mapping: &Mapping, pages: Range<u64>) -> usize {
    pages.filter(|&page| mapping.is_resident(PageNo(page))).count()
}

#[test]
fn a_scan_of_worse_pages_leaves_better_ones_cached() {
    boot(|mapping, _| {
        mapping.set_priority(Class(2), Priority(9));
        read(&mapping, 0..FILLED_PAGES);
        assert_eq!(resident(&mapping, 0..40), 40);
        mapping.set_priority(Class(1), Priority(10));
        read(&mapping, 40..FILLED_PAGES);
        assert_eq!(resident(&mapping, 0..40), 0);
    });
}

#[test]
fn the_lowest_advice_holds_until_it_is_revised() {
    boot(|mapping, _| {
        mapping.set_priority(Class(2), Priority(9));
        read(&mapping, 50..51);
        mapping.advise(PageNo(50), CacheAdvice { priority: Priority(3), owner: 7 });
        mapping.advise(PageNo(50), CacheAdvice { priority: Priority(200), owner: 8 });
        read(&mapping, 100..FILLED_PAGES);
        assert!(mapping.holdings().iter().any(|it| (it.priority, it.owner, it.pages) == (Priority(3), Some(7), 1)));
        mapping.revise_advice(&|_| None);
        read(&mapping, 100..FILLED_PAGES);
        assert_eq!(resident(&mapping, 50..51), 0);
    });
}

#[test]
fn a_page_in_use_gets_a_second_chance_and_a_released_one_goes_first() {
    boot(|mapping, _| {
        for page in 100..FILLED_PAGES {
            read(&mapping, 50..51);
            read(&mapping, page..page + 1);
        }
        assert_eq!(mapping.stats().faults_major, 901);
        mapping.release(PageNo(990));
        read(&mapping, 0..4);
        assert_eq!(resident(&mapping, 950..FILLED_PAGES), 49);
    });
}

#[test]
fn fibers_that_miss_on_one_page_share_a_read_and_others_overlap() {
    boot(|mapping, _| {
        let start = |page| {
            let mapping = mapping.clone();
            spawn("reader", move || read(&mapping, page..page + 1))
        };
        [7; 20].map(start).into_iter().for_each(Task::join);
        assert_eq!(mapping.stats().reads, 1);
        (100..130).map(start).collect::<Vec<_>>().into_iter().for_each(Task::join);
        assert!(mapping.stats().queue_depth_peak >= 16);
    });
}

#[test]
fn neighbours_merge_into_one_command_and_fresh_pages_are_not_read() {
    boot(|mapping, _| {
        (1500..1516).rev().for_each(|page| mapping.put(PageNo(page), Class(0), &[page as u8; _]).unwrap());
        read(&mapping, 1500..1516);
        mapping.sync().unwrap();
        mapping.prefetch(PageNo(100), 16);
        runtime().sleep(Duration::from_secs(1));
        read(&mapping, 100..116);
        let stats = mapping.stats();
        assert_eq!((stats.writes, stats.flushes, stats.reads, stats.faults_major), (1, 1, 1, 0));
    });
}

#[test]
fn a_sync_ends_while_a_writer_keeps_writing() {
    boot(|mapping, _| {
        let writer = mapping.clone();
        spawn("writer", move || (1000..2000).for_each(|page| writer.put(PageNo(page), Class(0), &[0; _]).unwrap()));
        runtime().sleep(Duration::from_micros(50));
        mapping.sync().unwrap();
        assert!((1..500 * BLOCK_BYTES as u64).contains(&mapping.stats().written_bytes));
    });
}

#[test]
fn a_failed_fault_maps_zeros_until_it_is_settled_and_the_next_tries_again() {
    boot(|mapping, volume| {
        pavo_sim::with_disk(|disk| disk.flip_bit(PageNo(5), 77));
        volume.fault(PageNo(5));
        assert_eq!(mapping.read(PageNo(5), |bytes| bytes[9]), Ok(0));
        let other = mapping.clone();
        assert_eq!(spawn("other", move || other.settle()).join(), Ok(()));
        assert_eq!(mapping.settle(), Err(ReadError::Checksum(PageNo(5))));
        pavo_sim::with_disk(|disk| disk.flip_bit(PageNo(5), 77));
        read(&mapping, 5..6);
    });
}

#[test]
fn a_bad_sector_fails_no_neighbour_that_was_read_with_it() {
    boot(|mapping, _| {
        pavo_sim::with_disk(|disk| disk.make_unreadable(PageNo(108)));
        mapping.prefetch(PageNo(100), 16);
        read(&mapping, 100..108);
        assert!(matches!(mapping.read(PageNo(108), |_| ()), Err(ReadError::Device(PageNo(108), _))));
    });
}

#[test]
fn after_a_failed_write_or_flush_nothing_is_written_and_all_stays_readable() {
    let none = Faults::default();
    for faults in [Faults { write_error: 1.0, ..none }, Faults { flush_error: 1.0, ..none }] {
        boot(|mapping, _| {
            pavo_sim::set_faults(faults);
            (1500..1530).for_each(|page| mapping.put(PageNo(page), Class(0), &[page as u8; _]).unwrap());
            let failed = Err(DeviceError::Status(0x280));
            assert_eq!(mapping.sync(), failed);
            pavo_sim::set_faults(none);
            assert_eq!([mapping.put(PageNo(1600), Class(0), &[0; _]), mapping.sync()], [failed; 2]);
            mapping.set_cache_size(1);
            read(&mapping, 0..FILLED_PAGES);
            read(&mapping, 1500..1530);
        });
    }
}

#[test]
fn the_cache_shrinks_gives_frames_back_and_follows_a_device_that_grows() {
    boot(|mapping, volume| {
        let used = || mapping.stats().cache_used_bytes / BLOCK_BYTES as u64;
        read(&mapping, 0..FRAMES.into());
        assert_eq!((volume.reclaim(50), used()), (50, 78));
        assert_eq!(mapping.set_cache_size(20 * BLOCK_BYTES as u64), 20 * BLOCK_BYTES as u64);
        read(&mapping, 0..FILLED_PAGES);
        assert_eq!(used(), 20);
        assert_eq!(mapping.read(PageNo(3000), |_| ()), Err(ReadError::OutOfRange(PageNo(3000))));
        pavo_sim::with_disk(|disk| disk.grow(4000));
        mapping.refresh_size();
        mapping.put(PageNo(3000), Class(0), &[3000_u64 as u8; _]).unwrap();
        read(&mapping, 3000..3001);
    });
}

/// Runs `work` in a fiber on that core, to its end.
fn on_core(core: usize, mapping: &Arc<Mapping>, work: impl FnOnce(&Mapping) + Send + 'static) {
    assert_eq!(mapping.stats().queues, runtime().cores() as u64);
    let (mapping, done) = (mapping.clone(), Arc::new(AtomicBool::new(false)));
    let flag = done.clone();
    let body = move || {
        work(&mapping);
        flag.store(true, SeqCst);
    };
    runtime().spawn_on(core, "worker", Box::new(body)).unwrap();
    while !done.load(SeqCst) {
        runtime().sleep(Duration::from_micros(1));
    }
}

#[test]
fn a_core_evicts_the_worse_pages_of_another_before_its_own_better_ones() {
    boot_on(2, |mapping, _| {
        mapping.set_priority(Class(2), Priority(9));
        on_core(1, &mapping, |mapping| read(mapping, 40..FILLED_PAGES));
        on_core(0, &mapping, |mapping| read(mapping, 0..40));
        assert_eq!(resident(&mapping, 0..40), 40);
        on_core(1, &mapping, |mapping| read(mapping, 40..FILLED_PAGES));
        assert_eq!(resident(&mapping, 0..40), 40);
    });
}

#[test]
fn a_busy_core_takes_the_cache_from_an_idle_one() {
    boot_on(2, |mapping, _| {
        on_core(1, &mapping, |mapping| read(mapping, 40..400));
        on_core(0, &mapping, |mapping| read(mapping, 400..FILLED_PAGES));
        // Only what has just arrived stays with the idle core: a quarter of its share at most.
        assert!(resident(&mapping, 40..400) <= FRAMES as usize / 4);
        assert_eq!(resident(&mapping, 800..FILLED_PAGES), 200);
    });
}

#[test]
fn cores_that_miss_on_one_page_share_a_read() {
    boot_on(4, |mapping, _| {
        let start = |mapping: Arc<Mapping>| spawn("reader", move || read(&mapping, 0..100));
        [(); 8].map(|()| start(mapping.clone())).into_iter().for_each(Task::join);
        assert_eq!(mapping.stats().reads, 100);
    });
}
