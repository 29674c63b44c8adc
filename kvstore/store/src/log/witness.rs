//! Says, from outside the log, how much of the log is durable.
//!
//! ```text
//! blocks 4 and 5:  zeros | volume id u64 | LSN u64
//! ```
//!
//! A log block says only what was durable before it, so the loss of a log's last blocks leaves no trace in the log. The
//! two blocks are written in turn, with a flush in between, so a power cut tears at most one. All that changes in
//! them is in the sector of the checksum, so most devices tear neither.

use crate::address::Lsn;
use crate::class;
use crate::codec::Reader;
use crate::raw::read_patiently;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::block::{self, BLOCK_BYTES, PAYLOAD_BYTES};
use pavo_api::{DeviceError, Mapping, PageNo};

const START: usize = PAYLOAD_BYTES - 16;
const PAGES: [PageNo; 2] = [PageNo(4), PageNo(5)];

pub(crate) struct Witness {
    volume_id: u64,
    writes: usize,
    block: Vec<u8>,
}

impl Witness {
    pub fn new(volume_id: u64) -> Self {
        Self { volume_id, writes: 0, block: vec![0; BLOCK_BYTES] }
    }

    /// Each block's number, and what it says if it is whole.
    pub fn read(mapping: &Mapping, volume_id: u64) -> [(PageNo, Option<Lsn>); 2] {
        let mut bytes = vec![0; BLOCK_BYTES];
        PAGES.map(|page| {
            let mut said = || {
                read_patiently(mapping, page, &mut bytes).ok()?;
                block::verify(bytes.first_chunk()?, page).filter(|&class| class == class::WITNESS)?;
                let mut from = Reader(&bytes[START..]);
                from.u64().filter(|&id| id == volume_id).and(from.u64().map(Lsn))
            };
            (page, said())
        })
    }

    /// Writes both blocks, for a log that has no batch to lose.
    pub fn start(mapping: &Mapping, volume_id: u64, durable: Lsn) -> Result<(), DeviceError> {
        let mut witness = Self::new(volume_id);
        PAGES.iter().try_for_each(|_| witness.write(mapping, durable))
    }

    /// The batch must be durable already.
    pub fn write(&mut self, mapping: &Mapping, durable: Lsn) -> Result<(), DeviceError> {
        let page = PAGES[self.writes % 2];
        self.writes += 1;
        self.block[START..][..8].copy_from_slice(&self.volume_id.to_le_bytes());
        self.block[START + 8..][..8].copy_from_slice(&durable.0.to_le_bytes());
        block::seal(self.block.first_chunk_mut().expect("it is a block long"), page, class::WITNESS);
        mapping.write_raw(page, &self.block)
    }

    pub fn flush(&self, mapping: &Mapping) -> Result<(), DeviceError> {
        mapping.sync()
    }
}
