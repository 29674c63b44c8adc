//! A small store on the simulator, with numbered keys.

use pavo_api::{Mapping, PageNo, block};
use pavo_sim::{Config, Cut, Sim};
use pavo_store::{Error, OpenError, Options, Store};
use std::sync::Arc;

pub fn tiny() -> Options {
    Options { l0_bytes: 32 << 10, log_span_bytes: 512 << 10, segment_pages: 16, ..Options::for_memory(0) }
}

pub fn formatted(seed: u64, pages: u64, options: &Options) -> Sim {
    let mut sim = Sim::new(seed, Config { volume_pages: pages, cache_frames: 128, ..Config::default() });
    sim.boot(Cut::Never, |volume| pavo_store::format(&Mapping::new(volume), options).unwrap());
    sim
}

pub fn with_store<T>(sim: &mut Sim, options: &Options, work: impl FnOnce(&Store) -> T) -> Result<T, OpenError> {
    sim.boot(Cut::Never, |volume| {
        Store::open(Arc::new(Mapping::new(volume)), options.clone()).map(|store| work(&store))
    })
    .unwrap()
}

pub fn problems(sim: &mut Sim) -> Vec<String> {
    sim.boot(Cut::Never, |volume| pavo_store::check(&Mapping::new(volume), &[], &mut |_, _| {}).unwrap().problems)
        .unwrap()
}

/// Spreads consecutive numbers over the key space.
pub fn key(number: u32) -> [u8; 4] {
    number.wrapping_mul(0x9e37_79b1).to_be_bytes()
}

pub fn put(store: &Store, number: u32, len: usize) -> Result<pavo_store::Lsn, Error> {
    let mut txn = store.begin();
    txn.put(&key(number), b"h", &vec![number as u8; len])?;
    txn.commit()
}

pub fn get(store: &Store, number: u32) -> Result<Option<Vec<u8>>, Error> {
    let (mut txn, mut body) = (store.begin(), Vec::new());
    let Some(record) = txn.get(&key(number))? else { return Ok(None) };
    txn.read(&record, 0..record.body_len(), &mut body).map(|()| Some(body))
}

pub fn blocks_of(sim: &Sim, wanted: impl Fn(pavo_api::Class) -> bool) -> Vec<PageNo> {
    let pages = sim.disk.written_pages().into_iter();
    pages.filter(|&page| block::verify(sim.disk.block(page), page).is_some_and(&wanted)).collect()
}
