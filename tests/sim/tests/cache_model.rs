//! The page cache against a plain model, under concurrent use, read faults and power cuts.

use pavo_api::block::{self, BLOCK_BYTES, Payload};
use pavo_api::volume::{CacheAdvice, Priority};
use pavo_api::{Class, Mapping, PageNo, ReadError};
use pavo_sim::{Config, Cut, Faults, Rng, Sim, SimVolume, for_seeds};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

const WORKERS: u64 = 6;
const PAGES_EACH: u64 = 40;
const PAGES: u64 = WORKERS * PAGES_EACH;

/// What each page must read as, and whether a sync has covered it. `None` promises nothing.
type Model = Rc<RefCell<Vec<Option<(u64, bool)>>>>;

fn payload(version: u64) -> Payload {
    let mut payload = [0; _];
    payload.as_chunks_mut().0.fill(version.to_le_bytes());
    payload
}

struct Worker {
    volume: Arc<SimVolume>,
    mapping: Mapping,
    model: Model,
    rng: Rng,
    /// Only this worker writes the pages from here. It reads everybody's.
    base: u64,
    faulty: bool,
}

impl Worker {
    fn read(&self, page: u64) {
        let version = || self.model.borrow()[page as usize].map(|(version, _)| version);
        let before = version();
        let read = self.mapping.read(PageNo(page), |bytes| before.is_none_or(|version| *bytes == payload(version)));
        if before.is_some() && before == version() {
            let excused = self.faulty && matches!(read, Err(ReadError::Device(..) | ReadError::Checksum(_)));
            assert!(read == Ok(true) || excused, "page {page}: {read:?}");
        }
    }

    fn rewrite(&mut self) {
        let first = self.base + self.rng.u64(..PAGES_EACH);
        let count = self.rng.u64(1..=12).min(self.base + PAGES_EACH - first);
        self.model.borrow_mut()[first as usize..][..count as usize].fill(None);
        self.mapping.discard(PageNo(first), count).unwrap();
        for page in first..first + count {
            let version = self.rng.u64(..);
            self.mapping.put(PageNo(page), Class(self.rng.u8(..3)), &payload(version)).unwrap();
            self.model.borrow_mut()[page as usize] = Some((version, false));
        }
    }

    fn sync(&self) {
        let before = self.model.borrow().clone();
        self.mapping.sync().unwrap();
        for (now, before) in self.model.borrow_mut().iter_mut().zip(before) {
            if let (Some(now), Some(before)) = (now, before) {
                now.1 |= now.0 == before.0;
            }
        }
    }

    fn raw_round_trip(&mut self) {
        let first = PageNo(PAGES + self.base / PAGES_EACH * 5);
        let written = vec![self.rng.u8(..); 5 * BLOCK_BYTES];
        let mut read = vec![0; written.len()];
        self.mapping.write_raw(first, &written).unwrap();
        let result = self.mapping.read_raw(first, &mut read);
        assert!(self.faulty || (result.is_ok() && read == written));
    }

    fn step(&mut self) {
        let page = self.rng.u64(..PAGES);
        let priority = Priority(self.rng.u8(..));
        match self.rng.u8(..32) {
            0..5 => self.rewrite(),
            5..7 => self.sync(),
            7..10 => self.mapping.prefetch(PageNo(page), self.rng.u64(..20)),
            10 => self.mapping.release(PageNo(page)),
            11 => self.mapping.advise(PageNo(page), CacheAdvice { priority, owner: 1 }),
            12 => self.mapping.set_priority(Class(self.rng.u8(..3)), priority),
            13 => self.mapping.revise_advice(&|advice| (advice.priority < priority).then_some(advice)),
            14 => _ = self.mapping.set_cache_size(self.rng.u64(..64) * BLOCK_BYTES as u64),
            15 => _ = self.volume.reclaim(self.rng.u32(..20)),
            16 => self.raw_round_trip(),
            17 => self.volume.vacate(self.rng.u32(..40)..self.rng.u32(20..200)),
            _ => self.read(page),
        }
    }
}

fn work(volume: Arc<SimVolume>, model: &Model, faulty: bool) {
    if faulty {
        pavo_sim::set_faults(Faults { read_error: 0.05, read_flip: 0.05, ..Faults::default() });
    }
    let start = |index| {
        let (mapping, rng) = (Mapping::new(volume.clone()), pavo_sim::random());
        let (volume, model) = (volume.clone(), model.clone());
        let mut worker = Worker { volume, mapping, model, rng, base: index * PAGES_EACH, faulty };
        pavo_sim::spawn("worker", move || (0..60).for_each(|_| worker.step()))
    };
    (0..WORKERS).map(start).collect::<Vec<_>>().into_iter().for_each(pavo_sim::Task::join);

    // A frame that leaked would stay in use.
    let mapping = Mapping::new(volume);
    mapping.sync().unwrap();
    pavo_api::runtime().sleep(std::time::Duration::from_secs(1));
    let held: u64 = mapping.holdings().iter().map(|holding| holding.pages).sum();
    let stats = mapping.stats();
    assert_eq!((held * BLOCK_BYTES as u64, 0, 0), (stats.cache_used_bytes, stats.cache_dirty_bytes, stats.queue_depth));
}

#[test]
fn reads_give_what_was_put_and_synced_pages_survive_power_cuts() {
    for_seeds(0..400, |seed| {
        let table_entries = [None, Some(2), Some(8)][seed as usize % 3];
        let mut sim = Sim::new(seed, Config { table_entries, ..Config::varied(seed, PAGES + WORKERS * 5) });
        let model: Model = Rc::new(RefCell::new(vec![None; PAGES as usize]));
        for boot in 0..4 {
            let cut = [Cut::Never, Cut::AfterSteps(sim.rng.u64(..800)), Cut::AfterEvents(sim.rng.u64(..400))];
            let (cut, faulty) = (cut[sim.rng.usize(..3)], sim.rng.bool());
            sim.boot(cut, |volume| work(volume, &model, faulty));
            for (page, entry) in (0..).map(PageNo).zip(model.borrow_mut().iter_mut()) {
                entry.take_if(|(_, synced)| !*synced);
                if let Some((version, _)) = *entry {
                    let block = sim.disk.block(page);
                    let whole = block::verify(block, page).is_some() && *block::payload(block) == payload(version);
                    assert!(whole, "boot {boot} lost page {page}");
                }
            }
        }
    });
}

#[test]
fn a_seed_decides_everything() {
    let run = |seed| {
        let mut sim = Sim::new(seed, Config::varied(1, PAGES + WORKERS * 5));
        let model: Model = Rc::new(RefCell::new(vec![None; PAGES as usize]));
        sim.boot(Cut::AfterEvents(200), |volume| work(volume, &model, true));
        (sim.progress, (0..PAGES).map(|page| *sim.disk.block(PageNo(page))).collect::<Vec<_>>())
    };
    assert!(run(5) == run(5));
    assert!(run(5) != run(6));
}
