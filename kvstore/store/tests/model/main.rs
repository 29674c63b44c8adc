//! The store against a plain model, on the simulator: concurrent batches, cursors, snapshots, device faults and power
//! cuts, with everything so small that spills, compactions, collection and a full volume all happen within a few
//! batches.
//!
//! It tries a quarter of `PAVO_SIM_CUTS` cuts, and `PAVO_SEED` repeats one seed.

mod cases;
mod common;
mod damaged_levels;
mod damaged_log;
mod drafts;
mod history;
mod patches;
mod workload;

use history::History;
use pavo_api::{Mapping, PageNo, block, runtime};
use pavo_sim::{Config, Cut, Faults, Rng, Sim, for_seeds, random, set_faults, spawn};
use pavo_store::{Error, Options, Store, StoreStats};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use workload::{Shape, World, contents};

const CUTS_PER_SEED: u64 = 25;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// How often each kind of background work was seen, over all seeds.
#[derive(Debug, Default)]
struct Coverage {
    compactions: u64,
    moved_bytes: u64,
    collected_segments: u64,
    deepest_level: usize,
    tallest_tree: u8,
}

impl Coverage {
    fn add(&mut self, stats: &StoreStats) {
        self.compactions += stats.compactions;
        self.moved_bytes += stats.moved_bytes;
        self.collected_segments += stats.collected_segments;
        self.deepest_level =
            self.deepest_level.max(stats.levels.iter().rposition(|l| l.entries > 0).map_or(0, |l| l + 1));
        self.tallest_tree = stats.levels.iter().map(|level| level.height).fold(self.tallest_tree, u8::max);
    }
}

fn assert_whole(mapping: &Mapping) {
    let report = pavo_store::check(mapping, &[], &mut |_, _| {}).unwrap();
    // A cut can tear a slot, which the next boot repairs.
    let problems: Vec<_> = report.problems.iter().filter(|problem| !problem.starts_with("superblock")).collect();
    assert!(problems.is_empty(), "{problems:#?}");
}

fn recover(mapping: Mapping, options: &Options, history: &Rc<RefCell<History>>) -> Arc<Store> {
    if random().u8(..8) == 0 {
        assert_whole(&mapping);
    }
    let store = Store::open(Arc::new(mapping), options.clone()).unwrap();
    store.set_compression(random().u8(..4) == 0);
    history.borrow_mut().recovered(store.last_lsn(), &store.snapshots());
    let found = contents(&mut store.begin()).unwrap();
    history.borrow_mut().expect_contents(found);
    if let Some(snapshot) = random().choice(store.snapshots()) {
        let found = contents(&mut store.begin_snapshot(&snapshot.name).unwrap()).unwrap();
        assert!(found == history.borrow().snapshots[&snapshot.name], "a snapshot has changed");
    }
    store
}

fn work(world: &Rc<World>) {
    let rng = &mut random();
    let faults = match rng.u8(..12) {
        0 => Faults { read_error: 0.02, read_flip: 0.02, deallocate_error: 0.3, ..Faults::default() },
        1 => Faults { write_error: 0.01, flush_error: 0.02, ..Faults::default() },
        _ => Faults::default(),
    };
    world.reads_may_fail.set(faults.read_error > 0.0);
    world.writes_may_fail.set(faults.write_error > 0.0);
    set_faults(faults);
    for _ in 0..rng.u8(1..4) {
        let start = |_| {
            let (world, steps) = (world.clone(), rng.usize(..40));
            spawn("client", move || (0..steps).for_each(|_| world.step()))
        };
        (0..random().u8(1..5)).map(start).collect::<Vec<_>>().into_iter().for_each(|task| task.join());
        match rng.u8(..12) {
            0 => world.roll_back(),
            1 => runtime().sleep(Duration::from_millis(1500)),
            _ => {}
        }
    }
    if world.store.stats().read_only.is_some() {
        runtime().sleep(Duration::from_millis(500));
        world.expect_only_durable_batches();
    }
}

/// With its snapshots dropped, any volume can be emptied, and gives its space back.
fn empty(store: &Store, segment_bytes: u64) {
    store.snapshots().iter().for_each(|snapshot| store.drop_snapshot(&snapshot.name).unwrap());
    let all = contents(&mut store.begin()).unwrap();
    for key in all.pairs.keys() {
        let mut txn = store.begin();
        assert_eq!(txn.delete(key), Ok(true));
        assert!(txn.commit().is_ok(), "a delete was refused: {:?}", store.stats());
    }
    store.checkpoint().unwrap();
    while store.stats().background_busy {
        runtime().sleep(Duration::from_millis(300));
    }
    let stats = store.stats();
    assert_eq!(stats.log_live_bytes, 0);
    // What is left is open segments, and too few tombstones to be worth a compaction, with the entries under them.
    assert!(stats.volume_used_bytes <= 14 * segment_bytes + 2 * stats.live_bytes, "{stats:#?}");
    assert!(stats.levels.iter().all(|level| level.tombstones < 64), "{stats:#?}");
    store.close().unwrap();
    assert_eq!(store.set_note("late", None), Err(Error::Closed));
    assert_whole(store.mapping());
}

fn is_slot_whole(sim: &Sim, slot: u64) -> bool {
    [2 * slot, 2 * slot + 1].map(PageNo).iter().all(|&page| block::verify(sim.disk.block(page), page).is_some())
}

/// The first slot is written first, so losing it shows whether the second ever lags behind a reuse of segments.
fn lose_first_slot(sim: &mut Sim) {
    if is_slot_whole(sim, 1) {
        [0, 1].into_iter().for_each(|page| sim.disk.block_mut(PageNo(page)).fill(0));
    }
}

fn run_seed(seed: u64, coverage: &Mutex<Coverage>, recovery_cuts: &AtomicU64) {
    let rng = &mut Rng::with_seed(seed);
    let segment_pages = pick(rng, &[8, 8, 16]);
    let options = Options {
        l0_bytes: pick(rng, &[4 << 10, 8 << 10, 32 << 10]),
        log_span_bytes: pick(rng, &[48 << 10, 256 << 10]),
        segment_pages,
        batch_max_bytes: 256 << 10,
        table_page_segments: pick(rng, &[8, 16, 512]),
        table_pages_kept: pick(rng, &[0, 0, 100]),
        is_compressible: |key, _| key[0] < 2,
        ..Options::for_memory(0)
    };
    let shape = Shape::varied(rng);
    let segments = if options.table_page_segments < 512 { 256 } else { pick(rng, &[36, 48, 64, 128]) };
    let mut sim = Sim::new(seed, Config::varied(seed, u64::from(segment_pages) * segments));
    sim.boot(Cut::Never, |volume| pavo_store::format(&Mapping::new(volume), &options).unwrap());
    let history = Rc::new(RefCell::new(History::default()));
    let mut cuts = 0;
    while cuts < CUTS_PER_SEED {
        let cut = match rng.u8(..8) {
            0 | 1 => Cut::AfterEvents(rng.u64(..30)),
            2 => Cut::AfterSteps(rng.u64(..3000)),
            _ => Cut::AfterEvents(rng.u64(..1500)),
        };
        sim.config.device_stays_powered = rng.u8(..5) == 0;
        let commits = std::cell::Cell::new(0);
        sim.boot(cut, |volume| {
            let store = recover(Mapping::new(volume), &options, &history);
            let _at_the_end = OnDrop(|| {
                // The power can go during this call, which would poison a mutex that is held across it.
                let stats = store.stats();
                commits.set(stats.commits);
                coverage.lock().unwrap().add(&stats);
            });
            work(&Rc::new(World::new(store.clone(), history.clone(), shape)));
        });
        if !sim.config.device_stays_powered {
            cuts += 1;
            assert!(is_slot_whole(&sim, 0) || is_slot_whole(&sim, 1), "seed {seed}: a cut has torn both slots");
            recovery_cuts.fetch_add(u64::from(commits.get() == 0), Relaxed);
            if rng.u8(..4) == 0 && history.borrow().was_opened_this_boot {
                lose_first_slot(&mut sim);
            }
        }
        history.borrow_mut().was_opened_this_boot = false;
    }
    sim.boot(Cut::Never, |volume| {
        empty(&recover(Mapping::new(volume), &options, &history), u64::from(segment_pages) * 4096);
    });
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn the_store_matches_its_model_through_power_cuts() {
    let cuts: u64 = std::env::var("PAVO_SIM_CUTS").map_or(4000, |cuts| cuts.parse().unwrap()) / 4;
    let (coverage, recovery_cuts) = (Mutex::default(), AtomicU64::new(0));
    for_seeds(0..cuts.div_ceil(CUTS_PER_SEED), |seed| run_seed(seed, &coverage, &recovery_cuts));
    let (coverage, recovery_cuts) = (coverage.into_inner().unwrap(), recovery_cuts.into_inner());
    println!("{cuts} power cuts, {recovery_cuts} of them during recovery: {coverage:?}");
    if std::env::var("PAVO_SEED").is_err() {
        assert!(
            recovery_cuts > 0
                && coverage.compactions > 0
                && coverage.moved_bytes > 0
                && coverage.collected_segments > 0
        );
        assert!(coverage.deepest_level >= 3 && coverage.tallest_tree >= 3);
    }
}
