//! Reads a segment from the device, past the cache.
//!
//! Recovery and the collector pass over blocks that are dead or were never written. Those must neither push live
//! pages out of the cache nor count as damage.

use crate::address::{Geometry, Link, SegmentId, stamp_of};
use crate::error::Error;
use alloc::vec;
use alloc::vec::Vec;
use pavo_api::block::{self, BLOCK_BYTES, Block, Payload};
use pavo_api::{Class, Mapping, PageNo, ReadError};

const CHUNK_PAGES: u32 = 128;
const ATTEMPTS: usize = 3;

pub(crate) struct RawReader<'a> {
    mapping: &'a Mapping,
    geometry: Geometry,
    first: PageNo,
    buffer: Vec<u8>,
}

impl<'a> RawReader<'a> {
    pub fn new(mapping: &'a Mapping, geometry: Geometry) -> Self {
        Self { mapping, geometry, first: PageNo(0), buffer: Vec::new() }
    }

    /// The block, or `None` if it does not verify. Reads ahead within the segment.
    pub fn block(&mut self, segment: SegmentId, index: u32) -> Result<Option<(Class, &Payload)>, ReadError> {
        let page = self.geometry.page(segment, index);
        if page.0 >= self.mapping.pages() {
            return Err(ReadError::OutOfRange(page));
        }
        if !(self.first..self.first.plus((self.buffer.len() / BLOCK_BYTES) as u64)).contains(&page) {
            self.fill(page, CHUNK_PAGES.min(self.geometry.segment_pages() - index))?;
        }
        let at = (page.0 - self.first.0) as usize * BLOCK_BYTES;
        let block: &Block = self.buffer[at..].first_chunk().expect("the buffer holds the page");
        Ok(block::verify(block, page).map(|class| (class, block::payload(block))))
    }

    fn fill(&mut self, page: PageNo, pages: u32) -> Result<(), ReadError> {
        self.first = page;
        self.buffer.resize(pages as usize * BLOCK_BYTES, 0);
        if self.mapping.read_raw(page, &mut self.buffer).is_ok() {
            return Ok(());
        }
        // The failure may belong to another block of the chunk.
        self.buffer.truncate(BLOCK_BYTES);
        read_patiently(self.mapping, page, &mut self.buffer).map_err(|error| {
            self.buffer.clear();
            ReadError::Device(page, error)
        })
    }
}

/// [`pavo_api::Volume::read_raw`], tried a few times.
pub(crate) fn read_patiently(mapping: &Mapping, page: PageNo, blocks: &mut [u8]) -> Result<(), pavo_api::DeviceError> {
    (1..ATTEMPTS).fold(mapping.read_raw(page, blocks), |result, _| result.or_else(|_| mapping.read_raw(page, blocks)))
}

/// One block, which must be the one that `link` means.
pub(crate) fn read_linked(mapping: &Mapping, link: Link, class: Class) -> Result<Vec<u8>, Error> {
    let page = link.page();
    if page.0 >= mapping.pages() {
        return Err(ReadError::OutOfRange(page).into());
    }
    let mut bytes = vec![0; BLOCK_BYTES];
    read_patiently(mapping, page, &mut bytes).map_err(|error| ReadError::Device(page, error))?;
    let block = bytes.first_chunk().expect("it is a block long");
    match block::verify(block, page) {
        Some(found) if found == class && stamp_of(block::payload(block)) == link.stamp() => Ok(bytes),
        Some(_) => Err(link.damaged("it is not the block that was written there")),
        None => Err(ReadError::Checksum(page).into()),
    }
}
