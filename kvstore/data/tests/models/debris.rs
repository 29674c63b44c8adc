//! Runs a model's steps on a collection that has debris, between the batches of the reclaimer.

use crate::*;
use pavo_api::{PageNo, block};
use pavo_data::rdb::{Dialect, payload};
use pavo_data::repair;
use pavo_data::types::keys;
use pavo_store::Direction;
use std::cell::RefCell;
use std::collections::BTreeSet;

pub trait Cuts: Model {
    /// How many records one element has, beside the chunks of a long one.
    const RECORDS_EACH: usize;

    /// Adds many elements, and removes so many that they become debris.
    fn grow_and_cut(&mut self, db: &mut Db, rng: &mut Rng) -> Result;

    /// Leaves no more than one element, whatever the model has.
    fn keep_one(&mut self, db: &mut Db) -> Result;

    /// All that is stored, in any order.
    fn elements(db: &mut Db) -> Result<Vec<Vec<u8>>>;
}

fn has_debris(dataset: &Arc<Dataset>) -> bool {
    dataset.read(0, Role::User, |db| db.find(KEY).map(|it| it.is_some_and(|it| it.head().has_debris()))).unwrap()
}

/// Gives the value another id or another name, and then its own name again.
fn pass_on(db: &mut Db, rng: &mut Rng) -> Result {
    let Some(entry) = db.find(KEY)? else { return Ok(()) };
    match rng.u8(..5) {
        0 => payload::of_value(db, &entry, Dialect::default())
            .and_then(|it| payload::restore(db, b"other", None, &it))
            .map(drop),
        1..3 => keys::copy(db, &entry, 0, b"other"),
        _ => keys::rename(db, KEY, &entry, 0, b"other"),
    }?;
    db.find(b"other")?.map_or(Ok(()), |entry| keys::rename(db, b"other", &entry, 0, KEY))
}

fn records(dataset: &Dataset) -> usize {
    let mut txn = dataset.store.begin();
    let mut cursor = txn.cursor(b"", None, Direction::Forward);
    std::iter::from_fn(|| txn.next(&mut cursor).unwrap()).count()
}

/// Damages one block at a time, of a collection of which nothing has been reclaimed.
fn a_repair_brings_back_no_debris<M: Cuts>() {
    let (mut whole, mut rng) = (machine(0), Rng::with_seed(0));
    let fill = |volume: Arc<SimVolume>| {
        let dataset = open(volume);
        while !has_debris(&dataset) || dataset.read(0, Role::User, M::elements).unwrap().is_empty() {
            dataset
                .write(0, Role::User, |db| db.remove(KEY).and_then(|_| M::default().grow_and_cut(db, &mut rng)))
                .unwrap();
        }
        dataset.store.checkpoint().unwrap();
        BTreeSet::from_iter(dataset.read(0, Role::User, M::elements).unwrap())
    };
    let (before, mut salvaged) = (whole.boot(Cut::Never, fill).unwrap(), 0);
    // The log and the leaves.
    let has_data =
        |&page: &PageNo| block::verify(whole.disk.block(page), page).is_some_and(|it| it.0 == 3 || it.0 > 0x20);
    let mut pages = Vec::from_iter(whole.disk.written_pages().into_iter().filter(has_data));
    rng.shuffle(&mut pages);
    for &page in pages.iter().take(40) {
        let mut sim = machine(page.0);
        sim.disk = whole.disk.clone();
        sim.disk.flip_bit(page, 77);
        let repair = |volume: Arc<SimVolume>| {
            let dataset = open(volume);
            let is_listed = repair::run(&dataset, &mut |_, _| {}).unwrap().lines().next().is_some();
            let after = BTreeSet::from_iter(dataset.read(0, Role::User, M::elements).unwrap());
            assert!(after.is_subset(&before) && (is_listed || after == before));
            let is_salvaged = !after.is_empty() && !has_debris(&dataset);
            check_nothing_is_left::<M>(&dataset);
            is_salvaged
        };
        salvaged += usize::from(sim.boot(Cut::Never, repair).unwrap());
    }
    assert!(salvaged >= 3, "only {salvaged} repairs built it anew");
}

fn additions_keep_debris_from_piling_up<M: Cuts>() {
    let rounds = |volume: Arc<SimVolume>| {
        let (dataset, mut rng) = (open(volume), Rng::with_seed(1));
        let mut model = M::default();
        let mut round = |_| {
            dataset
                .write(0, Role::User, |db| model.grow_and_cut(db, &mut rng).and_then(|()| model.keep_one(db)))
                .unwrap();
            records(&dataset)
        };
        Vec::from_iter((0..8).map(&mut round))
    };
    let counts = machine(1).boot(Cut::Never, rounds).unwrap();
    assert!(counts.iter().all(|&count| count < 2 * counts[0]), "{counts:?}");
}

fn check_nothing_is_left<M: Cuts>(dataset: &Arc<Dataset>) {
    dataset.write(0, Role::User, |db| M::default().keep_one(db)).unwrap();
    dataset.reclaim(&|_, work| work()).and_then(|()| dataset.sweep(|| ())).unwrap();
    assert!(records(dataset) <= 1 + M::RECORDS_EACH, "{} records are left", records(dataset));
}

pub fn run<M: Cuts>() {
    a_repair_brings_back_no_debris::<M>();
    additions_keep_debris_from_piling_up::<M>();
    for_seeds(0..6, |seed| {
        let (mut sim, state) = (machine(seed), RefCell::new((M::default(), Rng::with_seed(seed), 0)));
        let cut = |dataset: &Arc<Dataset>| {
            let (model, rng, _) = &mut *state.borrow_mut();
            dataset.write(0, Role::User, |db| model.grow_and_cut(db, rng)).unwrap();
        };
        let step = |dataset: &Arc<Dataset>| {
            let (model, rng, steps_with_debris) = &mut *state.borrow_mut();
            *steps_with_debris += usize::from(has_debris(dataset));
            if rng.u8(..10) == 0 {
                dataset.write(0, Role::User, |db| pass_on(db, rng)).unwrap();
            }
            try_step(dataset, model, rng);
        };
        for _ in 0..4 {
            let boot = |volume: Arc<SimVolume>| {
                // It starts on the debris of the last boot, and leaves some to the next.
                let dataset = open(volume);
                cut(&dataset);
                let between = |_: Option<&[u8]>, work: &mut dyn FnMut()| {
                    work();
                    step(&dataset);
                };
                dataset.reclaim(&between).unwrap();
                assert!(!has_debris(&dataset) && dataset.reclaimer.is_idle());
                cut(&dataset);
                (0..8).for_each(|_| step(&dataset));
                dataset.store.wait_durable(dataset.store.last_lsn()).unwrap();
            };
            sim.boot(Cut::Never, boot).unwrap();
        }
        let (model, _, steps_with_debris) = state.into_inner();
        assert!(steps_with_debris >= 10, "only {steps_with_debris} steps met debris");
        let end = |volume: Arc<SimVolume>| {
            let dataset = open(volume);
            dataset.reclaim(&|_, work| work()).unwrap();
            dataset.read(0, Role::User, |db| model.compare(db)).unwrap();
            check_nothing_is_left::<M>(&dataset);
        };
        sim.boot(Cut::Never, end).unwrap();
    });
}
