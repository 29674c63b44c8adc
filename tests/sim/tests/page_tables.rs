//! What page tables cost the cache when its pages lie far apart.

use pavo_api::block::{self, BLOCK_BYTES};
use pavo_api::{Class, Mapping, PageNo};
use pavo_sim::{Config, Cut, Sim, SimVolume, Task, for_seeds, spawn};
use std::sync::Arc;

const FRAMES: u64 = 1024;
/// So the tables of the three levels span 4, 16 and 64 pages.
const TABLE_ENTRIES: u64 = 4;
const READERS: usize = 8;

/// Pages at an even distance, of which there are twice as many as frames.
#[derive(Clone)]
struct Pages {
    mapping: Arc<Mapping>,
    volume: Arc<SimVolume>,
    stride: u64,
}

fn boot(seed: u64, cores: usize, stride: u64, test: impl FnOnce(Pages)) {
    let config = Config {
        cores,
        cache_frames: FRAMES as u32,
        table_entries: Some(TABLE_ENTRIES),
        ..Config::varied(seed, 2 * FRAMES * stride)
    };
    let mut sim = Sim::new(seed, config);
    for page in (0..2 * FRAMES).map(|index| PageNo(index * stride)) {
        let block = sim.disk.block_mut(page);
        block[..8].copy_from_slice(&page.0.to_le_bytes());
        block::seal(block, page, Class(0));
    }
    let pages = |volume: Arc<SimVolume>| Pages { mapping: Arc::new(Mapping::new(volume.clone())), volume, stride };
    sim.boot(Cut::Never, |volume| test(pages(volume))).unwrap();
}

impl Pages {
    fn read(&self, index: u64) {
        let page = PageNo(index * self.stride);
        assert_eq!(self.mapping.read(page, |bytes| bytes.starts_with(&page.0.to_le_bytes())), Ok(true), "page {page}");
    }

    fn assert_within_share(&self) {
        let stats = self.mapping.stats();
        assert!(stats.page_table_bytes * 20 <= stats.cache_size_bytes, "{stats:?}");
    }

    /// Reads each of the first pages once, in a random order and from several fibers.
    fn read_all(&self, count: u64, after_each: fn(&Self)) {
        let mut order: Vec<u64> = (0..count).collect();
        pavo_sim::random().shuffle(&mut order);
        let start = |part: &[u64]| {
            let (pages, part) = (self.clone(), part.to_vec());
            spawn("reader", move || {
                for index in part {
                    pages.read(index);
                    after_each(&pages);
                }
            })
        };
        order.chunks(order.len().div_ceil(READERS)).map(start).collect::<Vec<_>>().into_iter().for_each(Task::join);
    }
}

/// From pages that share the lowest tables to pages that each need three of their own.
fn for_each_scatter(test: fn(Pages)) {
    for_seeds(0..12, |seed| boot(seed, [1, 2, 4][seed as usize % 3], [2, 4, 16, 64][seed as usize % 4], test));
}

#[test]
fn tables_take_a_twentieth_at_most_and_pages_have_the_rest() {
    for_each_scatter(|pages| {
        pages.read_all(2 * FRAMES, Pages::assert_within_share);
        let stats = pages.mapping.stats();
        assert!(
            stats.page_table_bytes > 0 && stats.cache_used_bytes / BLOCK_BYTES as u64 > FRAMES * 9 / 10,
            "{stats:?}"
        );
    });
}

#[test]
fn scattered_pages_that_fit_are_read_once() {
    for_each_scatter(|pages| {
        let count = FRAMES * 9 / 10;
        (0..3).for_each(|_| pages.read_all(count, |_| {}));
        assert_eq!(pages.mapping.stats().reads, count);
    });
}

#[test]
fn tables_follow_a_cache_that_shrinks_and_the_smallest_still_serves() {
    for_each_scatter(|pages| {
        // So few pages are cached that the smaller cache evicts none.
        pages.read_all(FRAMES / 4, |_| {});
        pages.mapping.set_cache_size(FRAMES / 2 * BLOCK_BYTES as u64);
        pages.assert_within_share();
        assert_eq!(pages.mapping.stats().pages_evicted, 0);
        pages.mapping.set_cache_size(1);
        pages.read_all(FRAMES, |pages| {
            let stats = pages.mapping.stats();
            assert!(stats.page_table_bytes <= 6 * stats.queues * BLOCK_BYTES as u64, "{stats:?}");
        });
    });
}

#[test]
fn no_page_is_mapped_twice_while_the_tables_are_under_their_share() {
    boot(0, 2, 1, |pages| {
        // These need 32 + 8 + 2 tables.
        (0..3).for_each(|_| pages.read_all(128, |_| {}));
        assert_eq!(pages.mapping.stats().page_table_bytes, 42 * BLOCK_BYTES as u64);
        assert_eq!(pages.volume.pages_mapped(), 128);
    });
}

#[test]
fn a_table_in_use_outlasts_those_of_a_scan() {
    boot(0, 1, 64, |pages| {
        for index in (1..FRAMES / 2).rev() {
            pages.read(0);
            pages.read(index);
        }
        // It goes only when the hand finds every table new or used, and so comes round twice in one fault.
        assert!(pages.volume.pages_mapped() <= FRAMES / 2 + 8, "{}", pages.volume.pages_mapped());
    });
}

#[test]
fn a_page_that_lost_its_table_keeps_its_second_chance() {
    boot(0, 1, 64, |pages| {
        for index in (1..2 * FRAMES).rev() {
            if (index + 1) % (FRAMES / 2) == 0 {
                pages.read(0);
            }
            pages.read(index);
        }
        assert_eq!(pages.mapping.stats().reads, 2 * FRAMES);
    });
}

#[test]
fn a_held_page_keeps_its_tables_when_all_others_lose_theirs() {
    const COUNT: u64 = 12;
    for held in 0..COUNT {
        boot(0, 1, 64, |pages| {
            (0..COUNT).for_each(|index| pages.read(index));
            let shrink = || _ = pages.mapping.set_cache_size(1);
            pages.volume.while_holding(PageNo(held * pages.stride), shrink).unwrap();
            assert_eq!(pages.mapping.stats().page_table_bytes, 3 * BLOCK_BYTES as u64);
            pages.read(held);
            assert_eq!(pages.volume.pages_mapped(), COUNT);
        });
    }
}
