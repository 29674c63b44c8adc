//! Pavo's store on a mapped file, with the options that the server gives it. Each operation is a transaction.

use super::Engine;
use crate::Result;
use pavo_api::{Mapping, runtime};
use pavo_hosted::FileVolume;
use pavo_store::{Direction, Lsn, Options, Record, Store, Txn};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const QUIESCE_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Pavo {
    store: Arc<Store>,
    last_written: Lsn,
    body: Vec<u8>,
}

impl Pavo {
    /// Call it, and all else, from a fiber.
    pub fn create(directory: &Path, memory_bytes: u64, volume_bytes: u64) -> Result<Self> {
        let volume = FileVolume::open_or_create(&directory.join("pavo.vol"), volume_bytes)?;
        let (mapping, options) = (Arc::new(Mapping::new(Arc::new(volume))), Options::for_memory(memory_bytes));
        pavo_store::format(&mapping, &options)?;
        Ok(Self { store: Store::open(mapping, options)?, last_written: Lsn(0), body: Vec::new() })
    }
}

#[inline]
fn body<'a>(txn: &Txn<'_>, record: &'a Record, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    if let Some(body) = record.inline_body() {
        return Ok(body);
    }
    buffer.clear();
    txn.read(record, 0..record.body_len(), buffer)?;
    Ok(buffer)
}

impl Engine for Pavo {
    fn begin_group(&mut self, _: bool) -> Result<()> {
        // As between a connection's pipelines, background work gets a turn.
        runtime().yield_now();
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        Ok(self.store.wait_durable(self.last_written)?)
    }

    fn get(&mut self, key: &[u8], visit: impl FnOnce(&[u8])) -> Result<()> {
        let mut txn = self.store.begin();
        if let Some(record) = txn.get(key)? {
            visit(body(&txn, &record, &mut self.body)?);
        }
        Ok(())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut txn = self.store.begin();
        txn.put(key, &[], value)?;
        self.last_written = txn.commit()?;
        Ok(())
    }

    fn scan(&mut self, start: &[u8], count: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut txn = self.store.begin();
        let mut cursor = txn.cursor(start, None, Direction::Forward);
        for _ in 0..count {
            if !txn.advance(&mut cursor)? {
                break;
            }
            visit(cursor.key(), body(&txn, cursor.record(), &mut self.body)?);
        }
        Ok(())
    }

    fn quiesce(&mut self) -> Result<()> {
        while self.store.stats().background_busy {
            runtime().sleep(QUIESCE_POLL);
        }
        self.store.stats().last_error.map_or(Ok(()), |error| Err(error.into()))
    }
}
