//! Each type against a plain model, under random operations, failed batches, reclaiming and power cuts.

mod debris;
mod dictionaries;
mod expiring_fields;
mod keys;
mod lists;
mod sorted_sets;
mod streams;
mod strings;

use pavo_api::{Mapping, Volume};
use pavo_data::types::sample::Scan;
use pavo_data::{Dataset, Db, Error, Opened, Result, Role, Setting};
use pavo_sim::{Config, Cut, Rng, Sim, SimVolume, for_seeds};
use pavo_store::{Contents, Options};
use std::sync::Arc;

const KEY: &[u8] = b"key";

trait Model: Clone + Default {
    /// Does one operation to both, and compares its results.
    fn step(&mut self, db: &mut Db, rng: &mut Rng) -> Result;

    /// Compares all that is stored.
    fn compare(&self, db: &mut Db) -> Result;
}

fn open(volume: Arc<dyn Volume>) -> Arc<Dataset> {
    let mapping = Arc::new(Mapping::new(volume));
    let options = Opened::options(Options { l0_bytes: 64 << 10, ..Options::for_memory(0) });
    if pavo_store::probe(&mapping).unwrap() == Contents::Blank {
        pavo_store::format(&mapping, &options).unwrap();
    }
    let opened = Opened::new(mapping, options, false).unwrap();
    let dataset = opened.dataset.clone();
    // Low limits make collections outgrow their compact forms early.
    dataset.configure(|setting| match setting {
        Setting::ProtoMaxBulkLen => 512 << 20,
        Setting::ReadAhead | Setting::DumpListpackForm | Setting::MaxMemory | Setting::MaxMemoryPolicy => 0,
        Setting::StreamNodeMaxBytes | Setting::HllSparseMaxBytes => 3000,
        _ => 16,
    });
    opened.recover().unwrap();
    dataset
}

fn machine(seed: u64) -> Sim {
    Sim::new(seed, Config { volume_pages: 32 << 10, cache_frames: 256, ..Config::default() })
}

/// Runs one step as a batch, which now and then fails.
fn try_step<M: Model>(dataset: &Arc<Dataset>, model: &mut M, rng: &mut Rng) {
    dataset.read(0, Role::User, |db| model.compare(db)).unwrap();
    let (mut next, fails) = (model.clone(), rng.u8(..8) == 0);
    let outcome = dataset.write(0, Role::User, |db| {
        next.step(db, rng).unwrap();
        if fails { Err(Error::Memory) } else { Ok(()) }
    });
    assert_eq!(outcome.is_err(), fails);
    if !fails {
        *model = next;
    }
}

fn run<M: Model>() {
    for_seeds(0..6, |seed| {
        let (mut sim, mut model, mut rng) = (machine(seed), M::default(), Rng::with_seed(seed));
        for _ in 0..3 {
            let boot = |volume: Arc<SimVolume>| {
                let dataset = open(volume);
                (0..60).for_each(|_| try_step(&dataset, &mut model, &mut rng));
                dataset.store.wait_durable(dataset.store.last_lsn()).unwrap();
            };
            sim.boot(Cut::Never, boot).unwrap();
        }
    });
}

/// One of a few hundred, of which some are integers and some are long.
fn name(rng: &mut Rng) -> Vec<u8> {
    let number = rng.usize(..600);
    match number % 50 {
        0 => format!("{number:x>3000}").into(),
        1..25 => number.to_string().into(),
        _ => format!("name {number}").into(),
    }
}

fn names(rng: &mut Rng) -> Vec<Vec<u8>> {
    let most = if rng.u8(..6) == 0 { 300 } else { 6 };
    (0..rng.usize(1..most)).map(|_| name(rng)).collect()
}

/// Enough for a tree of three levels. They include those of [`name`].
fn many_names(rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut wide = |_| if rng.u8(..4) == 0 { name(rng) } else { format!("{:0100}", rng.usize(..2000)).into() };
    (0..1500).map(&mut wide).collect()
}

/// All that a scan finds in steps.
fn scan(db: &mut Db) -> Result<Vec<Vec<u8>>> {
    let (mut found, mut next) = (Vec::new(), Some(Vec::new()));
    while let Some((from, entry)) = next.zip(db.find(KEY)?) {
        let step = Scan { from: &from, prefix: b"", matches: &|_| true, count: 200, with_values: false };
        let scanned = step.run(db, &entry)?;
        found.extend(scanned.found);
        next = scanned.next;
    }
    found.sort();
    Ok(found)
}

fn slices(names: &[Vec<u8>]) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
    names.iter().map(Vec::as_slice)
}

/// Two inclusive indexes, which may be negative or out of range, and the places that they select among `len`.
fn indexes(rng: &mut Rng, len: usize) -> (i64, i64, Vec<usize>) {
    let [start, stop] = [(); 2].map(|()| rng.i64(-(len as i64) - 2..len as i64 + 2));
    let absolute = |index: i64| if index < 0 { index + len as i64 } else { index };
    (start, stop, (0..len).filter(|&place| (absolute(start)..=absolute(stop)).contains(&(place as i64))).collect())
}

fn bytes_of(items: Vec<(Vec<u8>, ())>) -> Vec<Vec<u8>> {
    items.into_iter().map(|item| item.0).collect()
}
